// Pointer input on a viewport: a drag pans, and the wheel or a pinch zooms.
import { computeDistance } from "./viewport.js";

export const ZOOM_STEP = 1.5;
const CLICK_TOLERANCE_PX = 5;
const HIT_RADIUS_PX = { mouse: 8, touch: 22 };
const WHEEL_LINE_PX = 30;

const computeMidpoint = (first, second) => first.map((value, axis) => (value + second[axis]) / 2);
const getPoint = event => [event.offsetX, event.offsetY];
const getHitRadius = event => HIT_RADIUS_PX[event.pointerType] ?? HIT_RADIUS_PX.mouse;

/**
 * `onClick(point, radius)` gets a press that did not move. `startDrag(point, radius)` may return `{ move, end, cancel }`
 * to take a drag that would otherwise pan. `radius` is how far from `point` the pointer may have aimed.
 */
export function attachGestures(viewport, onClick, startDrag = (_point, _radius) => null) {
  const { canvas } = viewport, pointers = new Map();
  let press = null;

  function cancelPress() {
    press?.drag?.cancel();
    press = null;
  }

  canvas.onpointerdown = event => {
    if (!viewport.bounds || event.button > 1) return;
    const point = getPoint(event);
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, point);
    if (pointers.size > 1) return cancelPress();
    press = { point, hasMoved: false, drag: event.button === 0 ? startDrag(point, getHitRadius(event)) : null };
  };

  canvas.onpointermove = event => {
    const point = getPoint(event), previousPoint = pointers.get(event.pointerId);
    if (!previousPoint) return;
    pointers.set(event.pointerId, point);
    const otherPoint = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (otherPoint) {
      const factor = Math.max(computeDistance(point, otherPoint), 1) / Math.max(computeDistance(previousPoint, otherPoint), 1);
      return viewport.transformView(factor, computeMidpoint(previousPoint, otherPoint), computeMidpoint(point, otherPoint));
    }
    if (press) press.hasMoved ||= computeDistance(point, press.point) > CLICK_TOLERANCE_PX;
    if (!press?.drag) viewport.transformView(1, previousPoint, point);
    else if (press.hasMoved) press.drag.move(point);
  };

  canvas.onpointerup = event => {
    pointers.delete(event.pointerId);
    if (press?.hasMoved) press.drag?.end();
    else if (press && event.button === 0) onClick(getPoint(event), getHitRadius(event));
    press = null;
  };

  canvas.onpointercancel = event => {
    pointers.delete(event.pointerId);
    cancelPress();
  };

  canvas.addEventListener("wheel", event => {
    event.preventDefault();
    const deltaPx = event.deltaY * (event.deltaMode ? WHEEL_LINE_PX : 1);
    // A trackpad's pinch arrives as a wheel event with ctrlKey, and with much smaller deltas.
    viewport.transformView(Math.exp(-deltaPx * (event.ctrlKey ? 0.01 : 0.002)), getPoint(event));
  }, { passive: false });
}
