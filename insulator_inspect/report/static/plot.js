// The plot of positions, in meters east and south of the first one.
import { createElement, getElement, images, report, setStatusColor, summary } from "./page_elements.js";

const METERS_PER_DEGREE = 111195, PLOT_MARGIN_PX = 35, MIN_PLOT_SPAN_M = 100, MAX_LABELED_TOWERS = 100, PLOT_HIT_RADIUS_PX = 15;
const locatedImages = images.filter(image => "latitude" in image);

// Returns `project`, from a position to CSS pixels, and its `scale`. The plot fits the images, or else the towers.
function createProjection(width, height) {
  const positions = locatedImages.length ? locatedImages : summary.towers, [origin] = positions;
  const convertToMeters = ({ latitude, longitude }) => [
    ((longitude - origin.longitude + 540) % 360 - 180) * METERS_PER_DEGREE * Math.cos(origin.latitude * Math.PI / 180),
    (origin.latitude - latitude) * METERS_PER_DEGREE,
  ];
  const points = positions.map(convertToMeters), size = [width, height];
  const [low, high] = [Math.min, Math.max].map(select =>
    [0, 1].map(axis => points.reduce((extreme, point) => select(extreme, point[axis]), 0)));
  const scale = Math.min(...size.map((side, axis) => (side - 2 * PLOT_MARGIN_PX) / Math.max(high[axis] - low[axis], MIN_PLOT_SPAN_M)));
  const project = position => convertToMeters(position).map((meters, axis) => size[axis] / 2 + (meters - (low[axis] + high[axis]) / 2) * scale);
  return { project, scale };
}

// Labels towers in the given order, and skips one whose label fits on no side without covering a label or a marker.
function drawTowerLabels(context, towers, project, [width, height], occupiedBoxes) {
  const overlaps = (first, second) => first[0] < second[2] && second[0] < first[2] && first[1] < second[3] && second[1] < first[3];
  Object.assign(context, { strokeStyle: "#fff", lineWidth: 3, lineJoin: "round" });
  const markers = towers.map(tower => ({ tower, point: project(tower) })).filter(({ point: [x, y] }) => x >= 0 && y >= 0 && x <= width && y <= height);
  for (const { point: [x, y] } of markers) occupiedBoxes.push([x - 4, y - 4, x + 4, y + 4]);
  for (const { tower, point: [x, y] } of markers.slice(0, MAX_LABELED_TOWERS)) {
    const labelWidth = Math.min(context.measureText(tower.name).width, 120);
    const box = [[x + 7, y - 20], [x + 7, y + 6], [x - 7 - labelWidth, y - 20], [x - 7 - labelWidth, y + 6]]
      .map(([left, top]) => [left, top, left + labelWidth + 4, top + 14])
      .find(box => box[0] >= 0 && box[1] >= 0 && box[2] <= width && box[3] <= height && !occupiedBoxes.some(other => overlaps(box, other)));
    if (!box) continue;
    context.strokeText(tower.name, box[0], box[3] - 3, labelWidth);
    context.fillText(tower.name, box[0], box[3] - 3, labelWidth);
    occupiedBoxes.push(box);
  }
}

export function drawPlot(matchingImages, selectedTower) {
  const canvas = getElement("plot"), { clientWidth: width, clientHeight: height } = canvas, pixelRatio = Math.max(devicePixelRatio, 2);
  if (!width) return;
  Object.assign(canvas, { width: width * pixelRatio, height: height * pixelRatio });
  const context = canvas.getContext("2d"), { project, scale } = createProjection(width, height), matches = new Set(matchingImages);
  const imagesByStatus = Map.groupBy(locatedImages, image => image.status);
  const statuses = Object.keys(report.statuses).filter(status => imagesByStatus.has(status));
  context.scale(pixelRatio, pixelRatio);
  for (const status of statuses.toReversed()) {
    context.fillStyle = report.statuses[status].color;
    for (const image of imagesByStatus.get(status)) {
      context.globalAlpha = matches.has(image) ? 1 : 0.25;
      context.beginPath();
      context.arc(...project(image), 3.5, 0, 2 * Math.PI);
      context.fill();
    }
  }
  Object.assign(context, { globalAlpha: 1, fillStyle: "#1c2430", strokeStyle: "#1c2430", font: "12px system-ui, sans-serif" });
  const listedTowers = summary.towers.filter(tower => tower.listed);
  for (const [x, y] of listedTowers.map(project)) context.strokeRect(x - 4, y - 4, 8, 8);

  const barMeters = 10 ** Math.floor(Math.log10(width / 3 / scale)), barText = `${barMeters.toLocaleString("en")} m · north is up`;
  context.fillRect(10, height - 9, barMeters * scale, 2);
  context.fillText(barText, 10, height - 14);
  const barBox = [0, height - 28, 10 + Math.max(barMeters * scale, context.measureText(barText).width), height];
  const towers = summary.towers.toSorted((first, second) => Number(second.name === selectedTower) - Number(first.name === selectedTower));
  drawTowerLabels(context, towers, project, [width, height], [barBox]);
  getElement("legend").replaceChildren(
    ...statuses.flatMap(status => [setStatusColor(createElement("span", {}, `● ${report.statuses[status].title}`), status), " "]),
    listedTowers.length ? "□ Listed tower" : "");
}

// Returns the name of the tower of the image or the tower under a click, or undefined.
export function findClickedTower({ offsetX, offsetY, target }) {
  const { project } = createProjection(target.clientWidth, target.clientHeight);
  let nearest, nearestDistance = PLOT_HIT_RADIUS_PX;
  for (const item of [...locatedImages, ...summary.towers]) {
    const [x, y] = project(item), distance = Math.hypot(x - offsetX, y - offsetY);
    if (distance < nearestDistance) [nearest, nearestDistance] = [item.tower ?? item.name, distance];
  }
  return nearest;
}
