// A canvas that pans and zooms. Points are [x, y], in CSS pixels or in the units of the content.

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const computeDistance = (first, second) => Math.hypot(first[0] - second[0], first[1] - second[1]);
export const haveOverlap = (first, second) => first[0] < second[2] && second[0] < first[2] && first[1] < second[3] && second[1] < first[3];

/** A subclass defines `bounds`, `scaleRange` and `drawContent`. */
export class Viewport {
  isFitted = true;
  scale = 1; // CSS pixels per unit
  #center = [0, 0];
  #isRenderPending = false;

  constructor(canvas) {
    this.canvas = canvas;
    new ResizeObserver(() => this.isFitted ? this.fitContent() : this.requestRender()).observe(canvas);
  }

  /** The xyxy of the content, or null if there is none. */
  get bounds() {
    return null;
  }

  get scaleRange() {
    return [this.fitScale, this.fitScale];
  }

  /** @param {CanvasRenderingContext2D} _context Scaled to CSS pixels. */
  drawContent(_context) {}

  get size() {
    return [this.canvas.clientWidth || 1, this.canvas.clientHeight || 1];
  }

  get fitScale() {
    const [x1, y1, x2, y2] = this.bounds;
    return Math.min(this.size[0] / (x2 - x1), this.size[1] / (y2 - y1));
  }

  convertToScreen(point, size = this.size) {
    return point.map((value, axis) => (value - this.#center[axis]) * this.scale + size[axis] / 2);
  }

  convertToContent(point) {
    return point.map((value, axis) => (value - this.size[axis] / 2) / this.scale + this.#center[axis]);
  }

  setView(center, scale) {
    if (!this.bounds) return;
    this.scale = clamp(scale, this.scaleRange[0], this.scaleRange[1]);
    this.#center = center.map((value, axis) => clamp(value, this.bounds[axis], this.bounds[axis + 2]));
    this.isFitted = false;
    this.requestRender();
  }

  fitContent() {
    const { bounds } = this;
    if (bounds) this.setView([(bounds[0] + bounds[2]) / 2, (bounds[1] + bounds[3]) / 2], this.fitScale);
    this.isFitted = true;
    this.requestRender();
  }

  /** Zoom by `factor`, and move the content that was at the screen point `from` to `to`. */
  transformView(factor, from = this.size.map(side => side / 2), to = from) {
    const anchor = this.convertToContent(from);
    this.setView(this.#center, this.scale * factor);
    this.setView(anchor.map((value, axis) => value - (to[axis] - this.size[axis] / 2) / this.scale), this.scale);
  }

  requestRender() {
    if (this.#isRenderPending) return;
    this.#isRenderPending = true;
    requestAnimationFrame(() => {
      this.#isRenderPending = false;
      const { canvas } = this, [width, height] = this.size.map(side => Math.round(side * devicePixelRatio));
      if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
      const context = canvas.getContext("2d");
      context.reset();
      context.scale(devicePixelRatio, devicePixelRatio);
      context.font = "12px system-ui, sans-serif";
      canvas.dataset.transform = [this.scale, ...this.convertToScreen([0, 0])]; // for tests
      this.drawContent(context);
    });
  }
}
