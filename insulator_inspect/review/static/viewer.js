// Draws an image and its boxes, at any zoom.
import { getElement } from "./dom.js";
import { haveOverlap, Viewport } from "./viewport.js";

const STATE_COLORS = { confirmed: "#ff3b30", unreviewed: "#ffb000", dismissed: "#aab2bd" };
const INSULATOR_COLOR = "#35c4f0";
const BOX_CONTEXT = 7; // the viewport's shorter side, in multiples of a focused defect's longer side
const MAX_FOCUS_SCALE = 3, MAX_SCALE = 32;
const BOX_MARGIN_PX = 4; // frames lie outside their boxes, so that they hide nothing of a small defect
const HANDLE_SIDE_PX = 10;

const getCenter = ([x1, y1, x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];

class Viewer extends Viewport {
  image = null;
  bitmap = null;
  patch = null; // { imageKey, bitmap, xyxy }: a part of an image that is sharper than its preview
  selectedBoxId = null;
  tool = null; // "draw" or "adjust". Without one, no drag changes a box
  draftXyxy = null; // the box that the tool is making
  hidesBoxes = false;

  get selectedBox() {
    return this.image?.boxes.find(box => box.id === this.selectedBoxId);
  }

  get bounds() {
    return this.image?.width ? [0, 0, this.image.width, this.image.height] : null;
  }

  get scaleRange() {
    return [Math.min(this.fitScale, 1 / devicePixelRatio), Math.max(MAX_SCALE, this.fitScale)];
  }

  /** @returns {any} The xyxy of a box's frame, in CSS pixels. */
  getFrame(xyxy) {
    const corners = [...this.convertToScreen(xyxy.slice(0, 2)), ...this.convertToScreen(xyxy.slice(2))];
    return corners.map((value, index) => value + (index < 2 ? -BOX_MARGIN_PX : BOX_MARGIN_PX));
  }

  isInView(box) {
    return !this.bounds || haveOverlap(this.getFrame(box.xyxy), [0, 0, ...this.size]);
  }

  listVisibleBoxes() {
    return this.hidesBoxes ? [] : this.image.boxes.filter(box => box.state !== "dismissed" || box.id === this.selectedBoxId);
  }

  focusBox({ xyxy, role }) {
    if (!this.bounds) return this.fitContent();
    const boxSide = Math.max(xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]);
    const scale = Math.min(Math.min(...this.size) / (boxSide * (role === "defect" ? BOX_CONTEXT : 1.3)), MAX_FOCUS_SCALE);
    if (scale > this.fitScale) this.setView(getCenter(xyxy), scale);
    else this.fitContent();
  }

  /** Show one pixel of the image on each pixel of the screen, around the selected box if that is in view. */
  showActualSize() {
    const box = this.selectedBox;
    const center = box && this.isInView(box) ? getCenter(box.xyxy) : this.convertToContent(this.size.map(side => side / 2));
    this.setView(center, 1 / devicePixelRatio);
  }

  #drawBox(context, box, isSelected) {
    const [left, top, right, bottom] = this.getFrame(box.xyxy);
    const color = box.role === "defect" || box.state === "dismissed" ? STATE_COLORS[box.state] : INSULATOR_COLOR;
    if (isSelected) { // a white outline, which shows on any background
      context.setLineDash([]);
      Object.assign(context, { strokeStyle: "#fff", lineWidth: 1.5 });
      context.strokeRect(left - 2, top - 2, right - left + 4, bottom - top + 4);
    }
    context.setLineDash(box.state === "confirmed" || isSelected ? [] : [6, 4]);
    Object.assign(context, { strokeStyle: color, fillStyle: color, lineWidth: isSelected ? 2.5 : 1.5 });
    context.strokeRect(left, top, right - left, bottom - top);
    if (box.number) {
      const text = box.role === "defect" ? `${box.number}` : `${box.label} ${box.number}`; // a class would hide the next disc
      context.fillRect(left - 1, top - 19, context.measureText(text).width + 8, 16);
      context.fillStyle = "#000";
      context.fillText(text, left + 3, top - 7);
    }
    if (!isSelected || this.tool !== "adjust") return;
    Object.assign(context, { fillStyle: "#fff", strokeStyle: "#000", lineWidth: 1 });
    context.beginPath();
    for (const x of [left, right]) for (const y of [top, bottom]) context.rect(x - HANDLE_SIDE_PX / 2, y - HANDLE_SIDE_PX / 2, HANDLE_SIDE_PX, HANDLE_SIDE_PX);
    context.fill();
    context.stroke();
  }

  drawContent(context) {
    const { image, bitmap, scale } = this;
    // For tests and the benchmark: which item is on the screen at full resolution.
    this.canvas.dataset.sharpItem = image && bitmap?.width >= image.width ? `${image.key}/${this.selectedBoxId}` : "";
    getElement("zoom-level").textContent = this.bounds ? `${Math.round(100 * scale * devicePixelRatio)}%` : "";
    if (!this.bounds) return;
    // Aligned with the screen's pixels, or else interpolation would blur the image at 1:1.
    const origin = this.convertToScreen([0, 0]).map(value => Math.round(value * devicePixelRatio) / devicePixelRatio);
    context.imageSmoothingQuality = scale * devicePixelRatio < 0.5 ? "medium" : "low"; // discs alias without mipmaps
    if (bitmap?.width) context.drawImage(bitmap, ...origin, image.width * scale, image.height * scale);
    if (this.patch?.imageKey === image.key) {
      const [left, top, right, bottom] = this.patch.xyxy;
      context.drawImage(this.patch.bitmap, ...this.convertToScreen([left, top]), (right - left) * scale, (bottom - top) * scale);
    }
    const isDrawing = this.tool === "draw";
    for (const box of this.listVisibleBoxes()) {
      const isSelected = box.id === this.selectedBoxId && !isDrawing;
      this.#drawBox(context, isSelected && this.draftXyxy ? { ...box, xyxy: this.draftXyxy } : box, isSelected);
    }
    if (isDrawing && this.draftXyxy) this.#drawBox(context, { xyxy: this.draftXyxy, role: "defect", state: "confirmed" }, false);
  }
}

export const viewer = new Viewer(getElement("viewer"));
