// Selecting a box with the pointer, and the two tools that change boxes by dragging: draw and adjust.
import { report } from "./api.js";
import { decideBox } from "./decisions.js";
import { createElement, getElement, setOptionalText, updateChildren } from "./dom.js";
import { attachGestures } from "./gestures.js";
import { saveOperation } from "./operations.js";
import { addSelectionListener, enqueueForSelection, invalidateSelection, selectionId, updateSelection } from "./selection.js";
import { describeItem, showNotice } from "./status.js";
import { viewer } from "./viewer.js";
import { computeDistance } from "./viewport.js";
import { setGalleryEnabled } from "./views.js";

const CORNERS = [[0, 1], [2, 1], [0, 3], [2, 3]]; // as indices in xyxy
const INSULATOR_EDGE_PX = 6;
let drawnLabel = null, lastDefectLabel = null, toolSelectionId = 0;

const computeArea = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);
const containsPoint = ([left, top, right, bottom], [x, y], margin = 0) =>
  left - margin <= x && x <= right + margin && top - margin <= y && y <= bottom + margin;
const sortCorners = ([x1, y1, x2, y2]) => [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
const getDrawnLabel = () => drawnLabel ?? lastDefectLabel ?? report.classes[0].label;

/** One row of buttons chooses the class to draw while that tool is on, and otherwise that of the selected box. */
function renderTools() {
  const { tool, selectedBox } = viewer, pressedLabel = tool === "draw" ? getDrawnLabel() : selectedBox?.label;
  for (const name of ["draw", "adjust"]) getElement(`${name}-tool`).ariaPressed = String(tool === name);
  getElement("adjust-tool").disabled = !selectedBox;
  getElement("hide-boxes").ariaPressed = String(viewer.hidesBoxes);
  viewer.canvas.dataset.tool = tool ?? "";
  setOptionalText("tool-hint", { draw: `Drag to draw a box of the class ${pressedLabel}.`, adjust: "Drag the box to move it, or a corner to resize it." }[tool]);
  getElement("class-section").hidden = !pressedLabel;
  getElement("class-title").textContent = tool === "draw" ? "Class to draw" : "Confirm as";
  updateChildren(getElement("classes"), [report.classes, pressedLabel], () => report.classes.map(({ label }, index) =>
    createElement("button", { value: label, ariaPressed: String(label === pressedLabel), onclick: () => chooseClass(label) },
      label, index < 9 && createElement("kbd", {}, `${index + 1}`))));
  viewer.requestRender();
}

/** Turn on "draw" or "adjust", or neither with null. A tool also ends when the selection changes. */
export function setTool(tool) {
  if (tool && !viewer.image?.is_current) return showNotice("Only the boxes of this flight's images can change.");
  if (tool === "adjust" && !viewer.selectedBox) return showNotice("Select a box first.");
  Object.assign(viewer, { tool, draftXyxy: null, hidesBoxes: viewer.hidesBoxes && !tool });
  toolSelectionId = selectionId;
  if (tool) setGalleryEnabled(false);
  renderTools();
}

export const toggleTool = tool => setTool(viewer.tool === tool ? null : tool);

export function toggleBoxes() {
  viewer.hidesBoxes = !viewer.hidesBoxes;
  setTool(null);
}

export function chooseClass(label) {
  if (viewer.tool !== "draw") return decideBox("confirmed", label);
  drawnLabel = label;
  renderTools();
}

/** The tool ends at once, so that a class that is chosen before the server answers goes to the new box. */
function saveDrawnBox(xyxy) {
  const label = getDrawnLabel();
  setTool(null);
  updateSelection(viewer.image, null);
  enqueueForSelection(image => saveOperation(image, null, { type: "draw", label, xyxy }, `drew ${label} in ${image.name}`));
}

function saveAdjustedBox(xyxy) {
  enqueueForSelection((image, box) => saveOperation(image, box, { type: "move", box_id: box.id, xyxy }, `adjusted ${describeItem(image, box)}`))
    .then(() => viewer.draftXyxy === xyxy && setDraft(null));
}

function setDraft(xyxy) {
  viewer.draftXyxy = xyxy;
  viewer.requestRender();
}

/** Return the indices in xyxy that a drag from `point` adjusts: two for a corner, four to move the box, or none. */
function findAdjustedIndices(point, radius) {
  const frame = viewer.getFrame(viewer.selectedBox.xyxy);
  const measureCorner = indices => computeDistance(indices.map(index => frame[index]), point);
  const [corner] = CORNERS.toSorted((first, second) => measureCorner(first) - measureCorner(second));
  if (measureCorner(corner) <= radius) return corner;
  const coversViewport = computeArea(frame) > viewer.size[0] * viewer.size[1];
  return containsPoint(frame, point) && !coversViewport ? [0, 1, 2, 3] : [];
}

function startDrag(startPoint, radius) {
  const { tool } = viewer, start = viewer.convertToContent(startPoint), startId = selectionId;
  const indices = tool === "draw" ? [2, 3] : tool === "adjust" ? findAdjustedIndices(startPoint, radius) : [];
  if (!indices.length) return null;
  const xyxy = tool === "draw" ? [...start, ...start] : viewer.selectedBox.xyxy;
  const isActive = () => viewer.tool === tool && selectionId === startId; // a key may have ended it
  return {
    move(point) {
      const shift = viewer.convertToContent(point).map((value, axis) => value - start[axis]);
      if (isActive()) setDraft(sortCorners(xyxy.map((value, index) => indices.includes(index) ? value + shift[index % 2] : value)));
    },
    end: () => isActive() && viewer.draftXyxy && (tool === "draw" ? saveDrawnBox : saveAdjustedBox)(viewer.draftXyxy),
    cancel: () => setDraft(null),
  };
}

/** An insulator is selected only at its frame, because a click that misses a defect lands inside it. */
function selectBoxAt(point, radius) {
  const isHit = box => {
    const frame = viewer.getFrame(box.xyxy);
    if (box.role !== "insulator") return containsPoint(frame, point, radius / 2);
    return containsPoint(frame, point, INSULATOR_EDGE_PX) && !containsPoint(frame, point, -INSULATOR_EDGE_PX);
  };
  const [box] = viewer.listVisibleBoxes().filter(isHit).sort((first, second) => computeArea(first.xyxy) - computeArea(second.xyxy));
  if (viewer.tool === "draw" || !box || box.id === viewer.selectedBoxId) return;
  enqueueForSelection(image => {
    invalidateSelection();
    updateSelection(image, box.id);
  });
}

attachGestures(viewer, selectBoxAt, startDrag);
addSelectionListener((_image, box) => {
  if (box?.role === "defect") lastDefectLabel = box.label;
  if (toolSelectionId === selectionId && (box || viewer.tool !== "adjust")) renderTools();
  else setTool(null);
});
