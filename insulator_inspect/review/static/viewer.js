// Draws an image and its boxes on a canvas, at any zoom. Points are [x, y], in CSS pixels or in image pixels.

const STATE_COLORS = { confirmed: "#ff3b30", unreviewed: "#ffb000", dismissed: "#aab2bd" };
const INSULATOR_COLOR = "#35c4f0";
const BOX_CONTEXT = 7; // the viewport's shorter side, in multiples of a focused defect's longer side
const MAX_FOCUS_SCALE = 3, MAX_SCALE = 32;
export const BOX_MARGIN_PX = 4; // frames lie outside their boxes, so that they hide nothing of a small defect

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewer {
  image = null;
  bitmap = null;
  patch = null; // { imageKey, bitmap, xyxy }: a part of an image that is sharper than its preview
  selectedBoxId = null;
  draftXyxy = null; // replaces the selected box, or is a new one while drawing
  isDrawing = false;
  hidesBoxes = false;
  isFitted = true;
  #scale = 1;
  #center = [0, 0];
  #isRenderPending = false;

  constructor(canvas) {
    this.canvas = canvas;
    new ResizeObserver(() => this.isFitted ? this.fitImage() : this.requestRender()).observe(canvas);
  }

  get selectedBox() {
    return this.image?.boxes.find(box => box.id === this.selectedBoxId);
  }

  get #size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  get #fitScale() {
    return Math.min(this.#size[0] / this.image.width, this.#size[1] / this.image.height);
  }

  convertToScreen(point) {
    return point.map((value, axis) => (value - this.#center[axis]) * this.#scale + this.#size[axis] / 2);
  }

  convertToImage(point) {
    return point.map((value, axis) => (value - this.#size[axis] / 2) / this.#scale + this.#center[axis]);
  }

  /** Return the xyxy of a box's frame, in CSS pixels. */
  getFrame(xyxy) {
    const corners = [...this.convertToScreen(xyxy.slice(0, 2)), ...this.convertToScreen(xyxy.slice(2))];
    return corners.map((value, index) => value + (index < 2 ? -BOX_MARGIN_PX : BOX_MARGIN_PX));
  }

  listVisibleBoxes() {
    return this.hidesBoxes ? [] : this.image.boxes.filter(box => box.state !== "dismissed" || box.id === this.selectedBoxId);
  }

  #setView(center, scale) {
    this.#scale = clamp(scale, this.#fitScale, Math.max(MAX_SCALE, this.#fitScale));
    this.#center = [clamp(center[0], 0, this.image.width), clamp(center[1], 0, this.image.height)];
    this.isFitted = false;
    this.requestRender();
  }

  fitImage() {
    if (this.image?.width) this.#setView([this.image.width / 2, this.image.height / 2], 0);
    this.isFitted = true;
    this.requestRender();
  }

  focusBox({ xyxy: [x1, y1, x2, y2], role }) {
    if (!this.image.width) return this.fitImage();
    const scale = Math.min(...this.#size) / (Math.max(x2 - x1, y2 - y1) * (role === "defect" ? BOX_CONTEXT : 1.3));
    this.#setView([(x1 + x2) / 2, (y1 + y2) / 2], Math.min(scale, MAX_FOCUS_SCALE));
    if (this.#scale === this.#fitScale) this.fitImage();
  }

  /** Zoom by `factor`, and move the image point that was at the screen point `from` to `to`. */
  transformView(factor, from = this.#size.map(side => side / 2), to = from) {
    if (!this.image?.width) return;
    const anchor = this.convertToImage(from);
    this.#setView(this.#center, this.#scale * factor);
    this.#setView(anchor.map((value, axis) => value - (to[axis] - this.#size[axis] / 2) / this.#scale), this.#scale);
  }

  requestRender() {
    if (this.#isRenderPending) return;
    this.#isRenderPending = true;
    requestAnimationFrame(() => {
      this.#isRenderPending = false;
      this.#render();
    });
  }

  #drawBox(context, box, isSelected) {
    const [left, top, right, bottom] = this.getFrame(box.xyxy);
    const color = box.role === "defect" || box.state === "dismissed" ? STATE_COLORS[box.state] : INSULATOR_COLOR;
    context.setLineDash(box.state === "confirmed" ? [] : [6, 4]);
    Object.assign(context, { strokeStyle: color, fillStyle: color, lineWidth: isSelected ? 2.5 : 1.5 });
    context.strokeRect(left, top, right - left, bottom - top);
    if (box.number) {
      const text = { defect: `${box.number}`, insulator: `ins. ${box.number}` }[box.role] ?? box.label;
      context.fillRect(left + 6, top - 16, context.measureText(text).width + 6, 15);
      context.fillStyle = "#000";
      context.fillText(text, left + 9, top - 4);
    }
    context.fillStyle = "#fff";
    if (isSelected) for (const x of [left, right]) for (const y of [top, bottom]) context.fillRect(x - 3.5, y - 3.5, 7, 7);
  }

  #render() {
    const { canvas, image, bitmap } = this, [width, height] = this.#size.map(side => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.reset();
    // For tests and the benchmark: which image is on the screen at full resolution, and how it is mapped.
    canvas.dataset.sharpItem = image && bitmap?.width >= image.width ? `${image.key}/${this.selectedBoxId}` : "";
    if (!image?.width) return;
    const origin = this.convertToScreen([0, 0]);
    canvas.dataset.transform = [this.#scale, ...origin];
    context.scale(devicePixelRatio, devicePixelRatio);
    context.imageSmoothingQuality = this.#scale * devicePixelRatio < 0.5 ? "medium" : "low"; // discs alias without mipmaps
    if (bitmap?.width) context.drawImage(bitmap, ...origin, image.width * this.#scale, image.height * this.#scale);
    if (this.patch?.imageKey === image.key) {
      const [left, top, right, bottom] = this.patch.xyxy;
      context.drawImage(this.patch.bitmap, ...this.convertToScreen([left, top]), (right - left) * this.#scale, (bottom - top) * this.#scale);
    }
    context.font = "12px system-ui, sans-serif";
    for (const box of this.listVisibleBoxes()) {
      const isSelected = box.id === this.selectedBoxId && !this.isDrawing;
      this.#drawBox(context, isSelected && this.draftXyxy ? { ...box, xyxy: this.draftXyxy } : box, isSelected);
    }
    if (this.isDrawing && this.draftXyxy) this.#drawBox(context, { xyxy: this.draftXyxy, role: "defect", state: "confirmed" }, false);
  }
}
