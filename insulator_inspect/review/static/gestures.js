// Pointer input on the viewer: panning, zooming, and selecting, drawing, moving and resizing boxes.

const CLICK_TOLERANCE_PX = 4;
const HANDLE_RADIUS_PX = { mouse: 8, pen: 10, touch: 18 };
const WHEEL_LINE_PX = 30;

const computeDistance = (first, second) => Math.hypot(first[0] - second[0], first[1] - second[1]);
const computeMidpoint = (first, second) => first.map((value, axis) => (value + second[axis]) / 2);
const computeArea = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);
const containsPoint = ([left, top, right, bottom], [x, y]) => left <= x && x <= right && top <= y && y <= bottom;
const sortCorners = ([x1, y1, x2, y2]) => [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];

/** Return the indices in xyxy that a drag from `point` changes: two for a corner, four to move the box, or none to pan. */
function findDraggedIndices(viewer, point, pointerType) {
  if (!viewer.image.is_current) return [];
  if (viewer.isDrawing) return [2, 3];
  if (!viewer.selectedBox || viewer.hidesBoxes) return [];
  const frame = viewer.getFrame(viewer.selectedBox.xyxy), radius = HANDLE_RADIUS_PX[pointerType] ?? HANDLE_RADIUS_PX.mouse;
  const measureCorner = indices => computeDistance(indices.map(index => frame[index]), point);
  const [corner] = [[0, 1], [2, 1], [0, 3], [2, 3]].sort((first, second) => measureCorner(first) - measureCorner(second));
  if (measureCorner(corner) <= radius) return corner;
  const coversViewport = computeArea(frame) > viewer.canvas.clientWidth * viewer.canvas.clientHeight;
  return containsPoint(frame, point) && !coversViewport ? [0, 1, 2, 3] : [];
}

function findBoxAt(viewer, point) {
  const boxes = viewer.listVisibleBoxes().filter(box => containsPoint(viewer.getFrame(box.xyxy), point));
  return boxes.sort((first, second) => computeArea(first.xyxy) - computeArea(second.xyxy))[0];
}

/** Call `onSelect(box)`, `onDraw(xyxy)` and `onMove(xyxy)`. The last two must clear `viewer.draftXyxy`. */
export function attachGestures(viewer, { onSelect, onDraw, onMove }) {
  const { canvas } = viewer, pointers = new Map(), getPoint = event => [event.offsetX, event.offsetY];
  let drag = null;

  function cancelDrag() {
    drag = viewer.draftXyxy = null;
    viewer.requestRender();
  }

  canvas.onpointerdown = event => {
    if (!viewer.image?.width || event.button > 1) return;
    const point = getPoint(event), imagePoint = viewer.convertToImage(point);
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, point);
    if (pointers.size > 1) return cancelDrag();
    const indices = event.button === 0 ? findDraggedIndices(viewer, point, event.pointerType) : [];
    const xyxy = viewer.isDrawing ? [...imagePoint, ...imagePoint] : viewer.selectedBox?.xyxy;
    drag = { point, imagePoint, indices, xyxy, hasMoved: false, imageKey: viewer.image.key, boxId: viewer.selectedBoxId };
  };

  canvas.onpointermove = event => {
    const point = getPoint(event), previousPoint = pointers.get(event.pointerId);
    if (!previousPoint) {
      const indexCount = viewer.image ? findDraggedIndices(viewer, point, event.pointerType).length : 0;
      canvas.style.cursor = { 2: "crosshair", 4: "move" }[indexCount] ?? "";
      return;
    }
    pointers.set(event.pointerId, point);
    const otherPoint = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (otherPoint) {
      const factor = Math.max(computeDistance(point, otherPoint), 1) / Math.max(computeDistance(previousPoint, otherPoint), 1);
      return viewer.transformView(factor, computeMidpoint(previousPoint, otherPoint), computeMidpoint(point, otherPoint));
    }
    if (drag) drag.hasMoved ||= computeDistance(point, drag.point) > CLICK_TOLERANCE_PX;
    if (!drag?.indices.length) return viewer.transformView(1, previousPoint, point);
    if (!drag.hasMoved) return;
    const shift = viewer.convertToImage(point).map((value, axis) => value - drag.imagePoint[axis]);
    viewer.draftXyxy = sortCorners(drag.xyxy.map((value, index) => drag.indices.includes(index) ? value + shift[index % 2] : value));
    viewer.requestRender();
  };

  canvas.onpointerup = event => {
    const finishedDrag = drag;
    pointers.delete(event.pointerId);
    drag = null;
    if (!finishedDrag) return;
    // A key may have changed the selection during the drag.
    if (finishedDrag.imageKey !== viewer.image?.key || finishedDrag.boxId !== viewer.selectedBoxId) return cancelDrag();
    if (viewer.draftXyxy) return (viewer.isDrawing ? onDraw : onMove)(viewer.draftXyxy);
    const box = !finishedDrag.hasMoved && !viewer.isDrawing && findBoxAt(viewer, getPoint(event));
    if (box) onSelect(box);
  };

  canvas.onpointercancel = event => {
    pointers.delete(event.pointerId);
    cancelDrag();
  };

  canvas.addEventListener("wheel", event => {
    event.preventDefault();
    const deltaPx = event.deltaY * (event.deltaMode ? WHEEL_LINE_PX : 1);
    // A trackpad's pinch arrives as a wheel event with ctrlKey, and with much smaller deltas.
    viewer.transformView(Math.exp(-deltaPx * (event.ctrlKey ? 0.01 : 0.002)), getPoint(event));
  }, { passive: false });
}
