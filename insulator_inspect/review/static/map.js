// The map of the line, drawn from the report's own positions. Its units are meters east and south of the first tower.
import { formatNumber } from "./dom.js";
import { computeDistance, haveOverlap, Viewport } from "./viewport.js";

const METERS_PER_DEGREE = 111195;
const MIN_MARGIN_M = 30, MARGIN_RATIO = 0.14;
const MAX_SCALE = 40; // CSS pixels per meter
const MAX_LABEL_COUNT = 80, MAX_LABEL_WIDTH_PX = 120;
const MIN_FOCUS_SCALE = 0.06; // a span of 400 m is as long as two markers
const MIN_DETAIL_SCALE = 0.5; // below this, a tower's images and defects would hide its marker
const STYLES = {
  pending: { color: "#f0a000", radius: 6 }, open: { color: "#c62828", radius: 6 }, done: { color: "#2e7d4f", radius: 5 },
  unknown: { color: "#6b7686", radius: 5 }, unused: { color: "#b4bcc8", radius: 3 }, image: { color: "#3b7dd8", radius: 2.5 },
  unreviewed: { color: "#f0a000", radius: 3.5 }, confirmed: { color: "#c62828", radius: 3.5 }, closed: { color: "#2e7d4f", radius: 3.5 },
};

/** A marker is `{ point, style, name, onClick }`. `style` is a key of STYLES, and only a tower has a `name`. */
export class LineMap extends Viewport {
  towerMarkers = [];
  detailMarkers = [];
  highlightedName = null;
  #origin = [0, 0];
  #bounds = null;
  #usedBounds = null;

  get bounds() {
    return this.#bounds;
  }

  get scaleRange() {
    return [this.fitScale, MAX_SCALE];
  }

  projectPosition([latitude, longitude]) {
    const eastDegrees = (longitude - this.#origin[1] + 540) % 360 - 180;
    return [eastDegrees * METERS_PER_DEGREE * Math.cos(this.#origin[0] * Math.PI / 180), (this.#origin[0] - latitude) * METERS_PER_DEGREE];
  }

  static #computeBounds(markers) {
    const [low, high] = [Math.min, Math.max].map(select =>
      [0, 1].map(axis => markers.reduce((extreme, { point }) => select(extreme, point[axis]), markers[0].point[axis])));
    const margin = Math.max(MIN_MARGIN_M, MARGIN_RATIO * Math.max(high[0] - low[0], high[1] - low[1]));
    return [...low.map(value => value - margin), ...high.map(value => value + margin)];
  }

  /** Each of `towers` is a marker with a `position` of [latitude, longitude], to which this adds the `point`. */
  setTowers(towers) {
    const usedTowers = towers.filter(tower => tower.style !== "unused");
    this.#origin = (usedTowers[0] ?? towers[0])?.position;
    for (const tower of towers) tower.point = this.projectPosition(tower.position);
    this.towerMarkers = towers;
    this.#bounds = towers.length ? LineMap.#computeBounds(towers) : null;
    this.#usedBounds = usedTowers.length ? LineMap.#computeBounds(usedTowers) : this.#bounds;
    this.fitContent();
  }

  /** Show the towers that have images or defects, since the tower list may cover a whole grid. */
  fitContent() {
    if (this.#usedBounds) {
      const [x1, y1, x2, y2] = this.#usedBounds;
      this.setView([(x1 + x2) / 2, (y1 + y2) / 2], Math.min(this.size[0] / (x2 - x1), this.size[1] / (y2 - y1)));
    }
    this.isFitted = true;
  }

  /** Pan to a marker, unless it is in view. */
  revealMarker({ point }) {
    const [x, y] = this.convertToScreen(point);
    if (!haveOverlap([x, y, x, y], [0, 0, ...this.size])) this.setView(point, this.scale);
  }

  /** On a line that is too long to tell its towers apart, zoom in on a marker. */
  focusMarker({ point }) {
    if (this.scale < MIN_FOCUS_SCALE) this.setView(point, MIN_FOCUS_SCALE);
  }

  #listVisibleMarkers() {
    const { size } = this, markers = [...this.towerMarkers, ...this.scale >= MIN_DETAIL_SCALE ? this.detailMarkers : []];
    return markers.map(marker => ({ marker, point: this.convertToScreen(marker.point, size) }))
      .filter(({ point: [x, y] }) => haveOverlap([x, y, x, y], [-8, -8, size[0] + 8, size[1] + 8]));
  }

  clickMarker(clickPoint, radius) {
    let nearest, nearestDistance = 1.5 * radius;
    for (const { marker, point } of this.#listVisibleMarkers()) {
      const distance = computeDistance(point, clickPoint);
      if (marker.style !== "unused" && distance < nearestDistance) [nearest, nearestDistance] = [marker, distance];
    }
    nearest?.onClick();
  }

  /** Label towers in the given order, and skip one whose label fits on no side of it. */
  #drawLabels(context, towers, occupiedBoxes) {
    const [width, height] = this.size;
    Object.assign(context, { fillStyle: "#1c2430", strokeStyle: "#f3f5f8", lineWidth: 3, lineJoin: "round" });
    for (const { point: [x, y] } of towers) occupiedBoxes.push([x - 6, y - 6, x + 6, y + 6]);
    for (const { marker: { name }, point: [x, y] } of towers) {
      const labelWidth = Math.min(context.measureText(name).width, MAX_LABEL_WIDTH_PX);
      const box = [[x + 12, y - 7], [x - 14 - labelWidth, y - 7], [x - labelWidth / 2, y - 25], [x - labelWidth / 2, y + 11]]
        .map(([left, top]) => [left, top, left + labelWidth + 2, top + 14])
        .find(box => box[0] >= 0 && box[1] >= 0 && box[2] <= width && box[3] <= height && !occupiedBoxes.some(other => haveOverlap(box, other)));
      if (!box) continue;
      context.strokeText(name, box[0], box[3] - 3, labelWidth);
      context.fillText(name, box[0], box[3] - 3, labelWidth);
      occupiedBoxes.push(box);
    }
  }

  /** Return the xyxy that the bar and its text cover. */
  #drawScaleBar(context) {
    const meters = 10 ** Math.floor(Math.log10(this.size[0] / 3 / this.scale)), bottom = this.size[1];
    const text = meters >= 1000 ? `${formatNumber(meters / 1000)} km` : `${formatNumber(meters)} m`;
    context.fillStyle = "#4a5565";
    context.fillRect(8, bottom - 8, meters * this.scale, 2);
    context.fillText(text, 8, bottom - 12);
    context.fillText("↑ N", 8, 16);
    return [0, bottom - 26, 8 + Math.max(meters * this.scale, context.measureText(text).width), bottom];
  }

  drawContent(context) {
    if (!this.bounds || !this.canvas.clientWidth) return;
    const visible = this.#listVisibleMarkers(), groups = Map.groupBy(visible, ({ marker }) => marker.style);
    for (const style of ["unused", "image", "unknown", "done", "open", "pending", "closed", "confirmed", "unreviewed"]) {
      const { color, radius } = STYLES[style];
      Object.assign(context, { fillStyle: color, strokeStyle: "#fff", lineWidth: 1 });
      for (const { marker, point: [x, y] } of groups.get(style) ?? []) {
        if (marker.name) {
          context.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
          if (visible.length < MAX_LABEL_COUNT) context.strokeRect(x - radius, y - radius, 2 * radius, 2 * radius);
          continue;
        }
        context.beginPath();
        context.arc(x, y, radius, 0, 2 * Math.PI);
        context.fill();
        context.stroke();
      }
    }
    const rank = ({ marker }) => marker.name === this.highlightedName ? 0 : marker.style === "unused" ? 2 : 1;
    const towers = visible.filter(({ marker }) => marker.name).sort((first, second) => rank(first) - rank(second));
    if (towers.length && rank(towers[0]) === 0) {
      Object.assign(context, { strokeStyle: "#14539a", lineWidth: 2 });
      context.strokeRect(towers[0].point[0] - 9, towers[0].point[1] - 9, 18, 18);
    }
    const step = Math.ceil(towers.length / MAX_LABEL_COUNT); // so that the labels are spread along a long line
    this.#drawLabels(context, towers.filter((_, index) => index % step === 0), [this.#drawScaleBar(context)]);
  }
}
