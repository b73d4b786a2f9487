// Stores operations, and undoes those that this tab made.
import { fetchImage, postOperation } from "./api.js";
import { refreshProgress } from "./progress.js";
import { queue, restoreItem } from "./queue.js";
import { refreshSelection, updateSelection } from "./selection.js";
import { showNotice, showStatus } from "./status.js";

const MAX_UNDO_STEPS = 500;
export const undoSteps = [];

const requestProgress = () => refreshProgress().catch(() => {}); // the next poll reports a failure

/** Store `operation`, and name it in the status line. `item` is what an undo of it shows. */
export async function storeOperation(item, operation, revision, description) {
  const response = await postOperation({ image_key: item[0], ...operation }, revision);
  const text = operation.type === "decide" && response.box_count > 1 ? `${description}, and its other views` : description;
  if (response.operation_id) undoSteps.push({ operationId: response.operation_id, description: text, item, queueItem: queue.items[queue.index] });
  undoSteps.splice(0, undoSteps.length - MAX_UNDO_STEPS);
  showStatus(`Saved: ${text}`);
  requestProgress();
  return response;
}

/** Store an operation on the selection, and display its outcome. Call it from a task. */
export async function saveOperation(image, box, operation, description, revision = image.revision) {
  let response;
  showStatus(`Saving: ${description}`);
  try {
    response = await storeOperation([image.key, box?.id ?? null], operation, revision, description);
  } catch (error) {
    if (error.status === 409) await refreshSelection();
    throw new Error(`Not saved: ${description}. ${error.message}`, { cause: error });
  }
  updateSelection(await fetchImage(image.key), operation.type === "draw" ? response.box_id : undefined);
  return true;
}

export async function undoOperation() {
  const step = undoSteps.at(-1);
  if (!step) return showNotice("This tab has nothing to undo.");
  try {
    // An undo is checked against the stored values, so it needs no base revision.
    await postOperation({ type: "undo", operation_id: step.operationId }, Number.MAX_SAFE_INTEGER);
  } catch (error) {
    if (error.status === 409) undoSteps.pop();
    throw new Error(`Not undone: ${step.description}. ${error.message}`, { cause: error });
  }
  undoSteps.pop();
  showStatus(`Undone: ${step.description}`);
  requestProgress();
  await restoreItem(step.item, step.queueItem);
}
