// The reviewer's decisions about the selected box and its image.
import { report } from "./api.js";
import { startDebounce } from "./debounce.js";
import { getElement, showDialog } from "./dom.js";
import { compareWithEarlier } from "./merging.js";
import { saveOperation } from "./operations.js";
import { advanceQueue, queue } from "./queue.js";
import { displayItem, enqueueForSelection, isImageLoading, selectionId } from "./selection.js";
import { describeItem, showNotice } from "./status.js";
import { enqueueTask } from "./tasks.js";
import { viewer } from "./viewer.js";
import { isGalleryShown } from "./views.js";

const isUnreviewedDefect = box => box.role === "defect" && box.state === "unreviewed";

/** Return whether `boxes` are on the screen. If they are not, bring them there and ask for the input again. */
function requireInView(boxes) {
  if (isImageLoading) showNotice("A press was ignored, because the image was still loading.");
  else if (boxes.every(box => isGalleryShown() ? box === viewer.selectedBox : viewer.isInView(box))) return true;
  else if (isGalleryShown()) showNotice("This applies to the whole image. Close the views first.");
  else {
    if (boxes.length === 1) viewer.focusBox(boxes[0]);
    else viewer.fitContent();
    startDebounce();
    showNotice(`${boxes.length === 1 ? "The box was" : "Some boxes were"} out of view. Look, and press again.`);
  }
  return false;
}

async function askAboutInsulator(image, box, label) {
  getElement("insulator-question-text").textContent = `The selected box is ${describeItem(image, box)}. Make all of it a defect of the class ${label}?`;
  startDebounce();
  return await showDialog(getElement("insulator-question")) === "yes";
}

/** A confirmed defect stays on the screen, so that its priority and comment can follow. */
export async function decideBox(state, label = undefined) {
  const expectedId = selectionId, role = report.classes.find(entry => entry.label === label)?.role;
  const isNewDefect = viewer.selectedBox?.role === "insulator" && viewer.selectedBox.score !== null && role === "defect";
  if (isNewDefect && !await askAboutInsulator(viewer.image, viewer.selectedBox, label)) return;
  return enqueueForSelection(async (image, box) => {
    if (!box) return showNotice("Select a box first.");
    const changesClass = label !== undefined && label !== box.label;
    if (box.state === state && !box.is_propagated && !changesClass) return showNotice(`This box is already ${state}. Choose Next to go on.`);
    if (!requireInView([box])) return;
    const verb = state === "dismissed" && box.score === null ? "deleted" : state;
    await saveOperation(image, box, { type: "decide", box_id: box.id, state, label }, `${verb} ${describeItem(image, box)}${changesClass ? ` as ${label}` : ""}`);
    const isFinal = state === "dismissed" || (role ?? box.role) !== "defect";
    if (isFinal && box.state === "unreviewed" && queue.filters.view === "detections") await advanceQueue();
  }, expectedId);
}

/** Go on in the queue. A confirmed defect that may be an earlier one is compared with those first. */
export async function showNext() {
  const expectedId = selectionId;
  const hasQuestion = await enqueueTask(() => viewer.selectedBox?.has_link_candidates && viewer.selectedBox.state === "confirmed");
  if (hasQuestion && selectionId === expectedId && await compareWithEarlier() && viewer.selectedBox?.closure) return; // it raised another question
  await enqueueForSelection(advanceQueue, expectedId);
}

/** `getPriority` maps the current priority to the new one. */
export function setPriority(getPriority) {
  enqueueForSelection((image, box) => {
    if (box?.role !== "defect") return showNotice("Select a defect first.");
    const priority = getPriority(box.priority);
    return saveOperation(image, box, { type: "edit", box_id: box.id, priority }, `${priority ?? "no"} priority for ${describeItem(image, box)}`);
  });
}

export const cyclePriority = () => setPriority(priority => report.priorities[report.priorities.indexOf(priority) + 1] ?? null);

export function dismissRemaining() {
  enqueueForSelection(async (image, box) => {
    const boxes = image.boxes.filter(isUnreviewedDefect);
    if (!boxes.length) return showNotice("This image has no unreviewed detection.");
    if (!requireInView(boxes)) return;
    const names = boxes.map(({ label, number }) => `${label} ${number}`).join(", ");
    await saveOperation(image, box, { type: "dismiss_remaining" }, `dismissed ${names} in ${image.name}`);
    if (queue.filters.view === "detections" && boxes.includes(box)) await advanceQueue();
  });
}

export function markImage(isFullyChecked) {
  enqueueForSelection(async (image, box) => {
    if (image.is_fully_checked === isFullyChecked) return showNotice(`This image is already ${isFullyChecked ? "" : "not "}fully checked.`);
    const unreviewedBox = isFullyChecked && image.boxes.find(isUnreviewedDefect);
    if (unreviewedBox) {
      displayItem(image, unreviewedBox.id);
      return showNotice("First confirm or dismiss this detection.");
    }
    if (!requireInView([])) return;
    await saveOperation(image, box, { type: "mark", is_fully_checked: isFullyChecked }, `${image.name} is ${isFullyChecked ? "" : "not "}fully checked`);
    if (isFullyChecked && queue.filters.view === "images") await advanceQueue();
  });
}

/** Store an operation on the selected defect. `describe` maps the defect's name to the text of the status line. */
export function changeDefect(operation, describe, revision = undefined) {
  return enqueueForSelection((image, box) => box?.role === "defect"
    ? saveOperation(image, box, { ...operation, box_id: box.id }, describe(describeItem(image, box)), revision)
    : showNotice("Select a defect first."));
}

export function closeDefect({ reason, date, note }) {
  return changeDefect({ type: "close", reason, date, note }, name => `${name} ${reason === "repaired" ? `repaired on ${date}` : "closed as a mistake"}`);
}

export function settleConflict(entries, chosen) {
  const operation = { type: "settle", event_ids: entries.map(entry => entry.event_id), chosen_event_id: chosen.event_id };
  enqueueForSelection((image, box) => saveOperation(image, box, operation, `chose "${chosen.text}" for ${describeItem(image, box)}`));
}
