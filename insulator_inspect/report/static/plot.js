// The plot of the positions of images and towers, with north up.
import { images, report, towers } from "./data.js";
import { createElement, formatCount, formatNumber, getElement } from "./elements.js";
import { FILTERED_STATUS } from "./selection.js";

const METERS_PER_DEGREE = 111195, PLOT_MARGIN_PX = 35, MIN_PLOT_SPAN_M = 100, MAX_LABELED_TOWERS = 100, PLOT_HIT_RADIUS_PX = 15;
const MIN_OUTLIER_DISTANCE_M = 3000, OUTLIER_DISTANCE_RATIO = 4, EDGE_INSET_PX = 9;
const HIDDEN_STYLE = { title: "Hidden by the filters", color: "#8d96a3" };
const locatedImages = images.filter(image => "latitude" in image), locatedTowers = towers.filter(tower => "latitude" in tower);

// Returns the meters east and south of `origin`.
const convertToMeters = ({ latitude, longitude }, origin) => [
  ((longitude - origin.longitude + 540) % 360 - 180) * METERS_PER_DEGREE * Math.cos(origin.latitude * Math.PI / 180),
  (origin.latitude - latitude) * METERS_PER_DEGREE,
];

// Splits positions into regions that are far apart, the largest first. A region has the half of the positions that is nearest
// to their median, and ends where the distance from that median grows by OUTLIER_DISTANCE_RATIO in one step.
function findRegions(positions) {
  if (!positions.length) return [];
  const getMedian = key => Float64Array.from(positions, position => position[key]).sort()[positions.length >> 1];
  const sortByDistance = origin => positions
    .map(position => ({ position, distance: Math.hypot(...convertToMeters(position, origin)) }))
    .sort((first, second) => first.distance - second.distance);
  const origin = sortByDistance({ latitude: getMedian("latitude"), longitude: getMedian("longitude") })[0].position;
  const sorted = sortByDistance(origin), sortedPositions = sorted.map(({ position }) => position);
  const gapIndex = sorted.findIndex(({ distance }, index) =>
    index >= sorted.length / 2 && distance > Math.max(OUTLIER_DISTANCE_RATIO * sorted[index - 1].distance, MIN_OUTLIER_DISTANCE_M));
  const members = gapIndex < 0 ? sortedPositions : sortedPositions.slice(0, gapIndex), points = members.map(member => convertToMeters(member, origin));
  const [low, high] = [Math.min, Math.max].map(select => [0, 1].map(axis => points.reduce((extreme, point) => select(extreme, point[axis]), 0)));
  return [{ origin, low, high, towers: new Set(members.map(member => member.tower ?? member)) }, ...findRegions(sortedPositions.slice(members.length))];
}

const regions = findRegions(locatedImages.length ? locatedImages : locatedTowers);
let markers = []; // of the last drawing, each with its `point` in CSS pixels and its `tower`

// Returns `project`, from a position to CSS pixels, and its `scale` in pixels per meter.
function createProjection({ origin, low, high }, size) {
  const scale = Math.min(...size.map((side, axis) => (side - 2 * PLOT_MARGIN_PX) / Math.max(high[axis] - low[axis], MIN_PLOT_SPAN_M)));
  const project = position => convertToMeters(position, origin).map((meters, axis) => size[axis] / 2 + (meters - (low[axis] + high[axis]) / 2) * scale);
  return { project, scale };
}

// A point outside the plot moves toward the center until it is inside, and gets the `bearing` in radians in which it lay.
function clampToPlot(point, size) {
  if (point.every((value, axis) => value >= 0 && value <= size[axis])) return { point };
  const offset = point.map((value, axis) => value - size[axis] / 2);
  const factor = Math.min(...offset.map((value, axis) => (size[axis] / 2 - EDGE_INSET_PX) / Math.abs(value)));
  return { point: offset.map((value, axis) => size[axis] / 2 + value * factor), bearing: Math.atan2(offset[1], offset[0]) };
}

function drawMarker(context, { point: [x, y], bearing }) {
  context.beginPath();
  if (bearing === undefined) context.arc(x, y, 3.5, 0, 2 * Math.PI);
  else for (const angle of [bearing, bearing + 2.5, bearing - 2.5]) context.lineTo(x + 8 * Math.cos(angle), y + 8 * Math.sin(angle));
  context.fill();
}

// Labels towers in the given order, and skips one whose label fits on no side without covering a label or a marker.
function drawTowerLabels(context, towers, project, size, occupiedBoxes) {
  const [width, height] = size;
  const overlaps = (first, second) => first[0] < second[2] && second[0] < first[2] && first[1] < second[3] && second[1] < first[3];
  Object.assign(context, { strokeStyle: "#fff", lineWidth: 3, lineJoin: "round" });
  const markers = towers.map(tower => ({ tower, point: project(tower) })).filter(({ point: [x, y] }) => x >= 0 && y >= 0 && x <= width && y <= height);
  for (const { point: [x, y] } of markers) occupiedBoxes.push([x - 4, y - 4, x + 4, y + 4]);
  for (const { tower, point: [x, y] } of markers.slice(0, MAX_LABELED_TOWERS)) {
    const labelWidth = Math.min(context.measureText(tower.name).width, 120);
    const box = [y - 7, y - 20, y + 6].flatMap(top => [[x + 9, top], [x - 13 - labelWidth, top]])
      .map(([left, top]) => [left, top, left + labelWidth + 4, top + 14])
      .find(box => box[0] >= 0 && box[1] >= 0 && box[2] <= width && box[3] <= height && !occupiedBoxes.some(other => overlaps(box, other)));
    if (!box) continue;
    context.strokeText(tower.name, box[0], box[3] - 3, labelWidth);
    context.fillText(tower.name, box[0], box[3] - 3, labelWidth);
    occupiedBoxes.push(box);
  }
}

function createLegendItem(symbol, { title, color }) {
  return [createElement("span", { style: `color: ${color}` }, `${symbol} ${title}`), " "];
}

export function drawPlot({ rows, statusesByImage, tower: selectedTower }) {
  getElement("positions").hidden = !regions.length;
  const canvas = getElement("plot"), { clientWidth: width, clientHeight: height } = canvas, pixelRatio = Math.max(devicePixelRatio, 2);
  if (!width) return;
  Object.assign(canvas, { width: width * pixelRatio, height: height * pixelRatio });
  const size = [width, height], context = canvas.getContext("2d");
  const { project, scale } = createProjection(regions.find(region => region.towers.has(selectedTower)) ?? regions[0], size);
  const imageMarkers = locatedImages.map(image =>
    ({ ...clampToPlot(project(image), size), tower: image.tower, status: statusesByImage.get(image) ?? FILTERED_STATUS }));
  const markersByStatus = Map.groupBy(imageMarkers, marker => marker.status);
  const styles = Object.entries({ ...report.statuses, [FILTERED_STATUS]: HIDDEN_STYLE }).filter(([status]) => markersByStatus.has(status));
  context.scale(pixelRatio, pixelRatio);
  for (const [status, { color }] of styles.toReversed()) {
    const markersByPixel = new Map(markersByStatus.get(status).map(marker => [Math.round(marker.point[0]) * height + Math.round(marker.point[1]), marker]));
    context.fillStyle = color;
    for (const marker of markersByPixel.values()) drawMarker(context, marker);
  }
  Object.assign(context, { fillStyle: "#1c2430", strokeStyle: "#1c2430", font: "12px system-ui, sans-serif" });
  const towerMarkers = locatedTowers.map(tower => ({ point: project(tower), tower }));
  for (const { point: [x, y], tower } of towerMarkers) {
    if (tower.listed) context.strokeRect(x - 4, y - 4, 8, 8);
    if (tower === selectedTower) context.strokeRect(x - 7, y - 7, 14, 14);
  }
  markers = [...imageMarkers, ...towerMarkers];

  const barMeters = 10 ** Math.floor(Math.log10(width / 3 / scale)), barText = `${formatNumber(barMeters)} m · north is up`;
  context.fillRect(10, height - 9, barMeters * scale, 2);
  context.fillText(barText, 10, height - 14);
  const barBox = [0, height - 28, 10 + Math.max(barMeters * scale, context.measureText(barText).width), height];
  const labeledTowers = new Set([selectedTower, ...rows.map(row => row.tower)]).values().filter(tower => tower && "latitude" in tower);
  drawTowerLabels(context, labeledTowers.toArray(), project, size, [barBox]);

  const outsideCount = imageMarkers.filter(marker => "bearing" in marker).length;
  getElement("legend").replaceChildren(
    ...styles.flatMap(([, style]) => createLegendItem("●", style)),
    ...locatedTowers.some(tower => tower.listed) ? createLegendItem("□", { title: "Listed tower", color: "inherit" }) : [],
    ...outsideCount ? createLegendItem("▲", { title: `${formatCount(outsideCount, "image")} far outside the plot`, color: "inherit" }) : []);
}

// Returns the tower of the image or the tower under a click, or undefined.
export function findClickedTower({ offsetX, offsetY }) {
  let nearest, nearestDistance = PLOT_HIT_RADIUS_PX;
  for (const { point: [x, y], tower } of markers) {
    const distance = Math.hypot(x - offsetX, y - offsetY);
    if (distance < nearestDistance) [nearest, nearestDistance] = [tower, distance];
  }
  return nearest;
}
