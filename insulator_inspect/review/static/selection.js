// The image and the box that are on the screen. The page shows only what the server has stored.
import { fetchImage, fetchResponse, getBoxUrl } from "./api.js";
import { BitmapCache, fetchBitmap } from "./bitmaps.js";
import { startDebounce } from "./debounce.js";
import { setOptionalText } from "./dom.js";
import { describeItem, showNotice, showStatus } from "./status.js";
import { enqueueTask } from "./tasks.js";
import { viewer } from "./viewer.js";

const bitmaps = new BitmapCache(), listeners = [];

/** Changes whenever the reviewer would have to look again before deciding. */
export let selectionId = 0;
/** Whether the image has neither been drawn nor failed to load. */
export let isImageLoading = false;

/** Call `listener(image, box)` whenever either is replaced or updated. Both may be absent. */
export const addSelectionListener = listener => listeners.push(listener);
export const invalidateSelection = () => selectionId++;

/** Without the source file, lay the stored crop of a defect over the preview, which is too coarse to show it. */
async function loadPatch(image, box) {
  if (box?.role !== "defect") return;
  const response = await fetchResponse(`${getBoxUrl(image.key, box.id)}/crop?view=wide`);
  const bitmap = await createImageBitmap(await response.blob());
  viewer.patch = { imageKey: image.key, bitmap, xyxy: JSON.parse(response.headers.get("X-Window")) };
  viewer.requestRender();
}

export function loadBitmap(image, nextKeys = []) {
  const isDisplayed = () => viewer.image?.key === image.key;
  const showBitmap = (bitmap, message, isLoading = false) => {
    if (!isDisplayed()) return;
    [viewer.bitmap, isImageLoading] = [bitmap, isLoading];
    setOptionalText("viewer-message", message);
    viewer.requestRender();
  };
  if (!image.width) return showBitmap(null, "The report has no image of this defect.");
  const entry = bitmaps.loadImage(image, nextKeys);
  if (entry.bitmap) return showBitmap(entry.bitmap, "");
  const loadingMessage = "Loading the full resolution…", previewPromise = fetchBitmap(`api/images/${image.key}/preview`).catch(() => null);
  showBitmap(null, loadingMessage, true);
  previewPromise.then(preview => preview && !viewer.bitmap && showBitmap(preview, loadingMessage));
  entry.promise.then(bitmap => showBitmap(bitmap, ""), async error => {
    showBitmap(await previewPromise, `Preview only. ${error.message}`);
    if (isDisplayed()) loadPatch(image, viewer.selectedBox).catch(() => {});
  });
}

/** Replace the data of the selection, and leave the view as it is. */
export function updateSelection(image, boxId = viewer.selectedBoxId) {
  Object.assign(viewer, { image, selectedBoxId: boxId });
  viewer.requestRender();
  for (const listener of listeners) listener(image, viewer.selectedBox);
}

/** Show a box, or the whole image if `boxId` is null. `nextKeys` are the images to decode ahead. */
export function displayItem(image, boxId, nextKeys = []) {
  const isNewImage = image?.key !== viewer.image?.key;
  if (!isNewImage && boxId === viewer.selectedBoxId) return updateSelection(image);
  invalidateSelection();
  updateSelection(image, boxId);
  if (image && (isNewImage || !(viewer.bitmap?.width >= image.width))) loadBitmap(image, nextKeys);
  if (viewer.selectedBox) viewer.focusBox(viewer.selectedBox);
  else viewer.fitContent();
}

const summarizeBox = box => [box.id, box.state, box.label, box.xyxy, box.defect_id, box.status, box.priority, box.observation_count];
const summarizeSelection = () => JSON.stringify(viewer.selectedBox ? summarizeBox(viewer.selectedBox) : viewer.image.boxes.map(summarizeBox));

/** Show what other tabs have changed. Input that was meant for the old state of the selection is dropped. */
export async function refreshSelection() {
  if (!viewer.image) return;
  const summary = summarizeSelection(), name = describeItem(viewer.image, viewer.selectedBox);
  updateSelection(await fetchImage(viewer.image.key));
  if (summary === summarizeSelection()) return;
  invalidateSelection();
  startDebounce();
  showStatus(`Changed in another tab: ${name}`);
}

/** Run `task(image, box)`, unless the selection changes after `expectedId`: input applies only to what was on the screen. */
export function enqueueForSelection(task, expectedId = selectionId) {
  return enqueueTask(() => {
    if (selectionId !== expectedId) return showNotice("A press was ignored, because the item changed before it applied.");
    return viewer.image ? task(viewer.image, viewer.selectedBox) : undefined;
  });
}
