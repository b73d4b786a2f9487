// The items that match the filters, and the reviewer's position among them. An item is [image key, box ID or null].
import { fetchImage, fetchQuery } from "./api.js";
import { startDebounce } from "./debounce.js";
import { formatNumber, getElement } from "./dom.js";
import { refreshProgress } from "./progress.js";
import { addSelectionListener, displayItem } from "./selection.js";
import { enqueueTask } from "./tasks.js";
import { viewer } from "./viewer.js";

const LOOKAHEAD_COUNT = 20;
const MAX_SKIPPED_FETCHES = 5; // after these, one request for the remaining items is quicker
export const DEFAULT_FILTERS = { view: "detections", label: "", state: "unreviewed", min_score: "0", image_state: "not_checked", status: "open" };

/** `items` is a snapshot, so that "n of N" is stable. `index` is `items.length` at the end. `filters.tower` is absent for all towers. */
export const queue = { items: [], index: 0, filters: /** @type {any} */ ({ ...DEFAULT_FILTERS }) };
const listeners = [];

export const addFilterListener = listener => listeners.push(listener);
export const getSelectedItem = () => viewer.image && [viewer.image.key, viewer.selectedBoxId];
const findIndex = item => queue.items.findIndex(([imageKey, boxId]) => imageKey === item?.[0] && (boxId === null || boxId === item[1]));

/** Return whether the screen shows the queue's current item, in any of its views. */
function isCurrentItemSelected() {
  const [imageKey, boxId] = queue.items[queue.index] ?? [];
  if (viewer.image?.key === imageKey && (boxId === null || viewer.selectedBoxId === boxId)) return true;
  return viewer.selectedBox?.observations?.some(view => view.image_key === imageKey && view.box_id === boxId) ?? false;
}

function renderPosition(image) {
  const number = isCurrentItemSelected() ? formatNumber(queue.index + 1) : "–";
  getElement("position").textContent = image ? `${number} of ${formatNumber(queue.items.length)}` : "End";
}

function displayQueueItem(index, image, boxId = queue.items[index][1]) {
  queue.index = index;
  displayItem(image, boxId, queue.items.slice(index + 1, index + 1 + LOOKAHEAD_COUNT).map(([imageKey]) => imageKey));
}

/** Show the item at `index`, or the end. It has no effect if the reviewer has begun a comment on the displayed item meanwhile. */
async function showQueueItem(index, loadedImage = undefined) {
  const item = queue.items[index], image = item ? loadedImage ?? await fetchImage(item[0]) : await refreshProgress();
  if (document.activeElement === getElement("comment")) return;
  if (item) return displayQueueItem(index, image);
  queue.index = queue.items.length;
  displayItem(null, null);
}

/** Show any item. The position follows if the queue has `queueItem`. */
export async function showItem(item, queueItem = item) {
  const image = await fetchImage(item[0]), index = findIndex(queueItem);
  if (index >= 0) displayQueueItem(index, image, item[1]);
  else displayItem(image, item[1]);
}

export const openObservation = observation => enqueueTask(() => showItem([observation.image_key, observation.box_id]));

/** Take a new snapshot, and show `item` if it is given, or else the first item. */
export async function loadQueue(filters, item = null, queueItem = item) {
  Object.assign(queue, { items: await fetchQuery("queue", filters), index: 0, filters });
  history.replaceState(null, "", `#${new URLSearchParams(filters)}`);
  for (const listener of listeners) listener(filters);
  if (item) await showItem(item, queueItem).catch(() => showQueueItem(0)); // another inspection may have removed it
  else await showQueueItem(0);
}

/** Show `item` after an undo. `queueItem` may match the filters again although the snapshot lacks it. */
export async function restoreItem(item, queueItem) {
  if (queueItem && findIndex(queueItem) < 0) await loadQueue(queue.filters, item, queueItem);
  else await showItem(item, queueItem);
}

/** Replace some filters. A `tower` of undefined selects all towers. */
export function changeFilters(changes) {
  return enqueueTask(() => {
    const entries = Object.entries({ ...queue.filters, ...changes }).filter(([, value]) => value !== undefined);
    return loadQueue(Object.fromEntries(entries));
  });
}

export const showPrevious = () => showQueueItem(Math.max(queue.index - (viewer.image && !isCurrentItemSelected() ? 0 : 1), 0));
export const showFollowing = () => showQueueItem(queue.index + Number(isCurrentItemSelected()));

function isPending(image, boxId) {
  const { view, state, image_state: imageState } = queue.filters;
  if (view === "images") return !image.is_fully_checked || !["not_checked", "unjudged"].includes(imageState);
  return view !== "detections" || state !== "unreviewed" || image.boxes.find(box => box.id === boxId)?.state === "unreviewed";
}

/** Go to the next item that has not been decided since the snapshot, or to the end. */
export async function advanceQueue() {
  let index = queue.index + Number(isCurrentItemSelected()), image, remainingItems, skippedCount = 0;
  for (; index < queue.items.length; index++) {
    const item = queue.items[index];
    if (remainingItems?.has(String(item)) === false) continue;
    if (image?.key !== item[0]) image = await fetchImage(item[0]);
    if (isPending(image, item[1])) break;
    if (++skippedCount === MAX_SKIPPED_FETCHES) remainingItems = new Set((await fetchQuery("queue", queue.filters)).map(String));
  }
  await showQueueItem(index, image);
  startDebounce();
}

addSelectionListener(renderPosition);
