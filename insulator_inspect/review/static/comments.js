// The comment field. A draft stays in the browser's storage, and is sent again, until the server has stored it.
import { CLIENT_ID, report } from "./api.js";
import { createElement, createNote, formatCount, getElement, setOptionalText, updateChildren, updateValue } from "./dom.js";
import { storeOperation } from "./operations.js";
import { addSelectionListener, refreshSelection } from "./selection.js";
import { describeItem, showNotice, showStatus } from "./status.js";
import { enqueueTask } from "./tasks.js";
import { viewer } from "./viewer.js";

const input = getElement("comment");
// By storage key: { item, defectId, name, text, previousText, error }. `previousText` is the comment that was edited.
const drafts = new Map(), queuedKeys = new Set();

const getKeyPrefix = () => `comment ${report.id} `;

function findSelectedKey() {
  const { image, selectedBox: box } = viewer;
  const isSelected = ({ defectId, item }) => defectId === box.defect_id || (item[0] === image.key && item[1] === box.id);
  return box && drafts.keys().find(key => isSelected(drafts.get(key)));
}

function renderDrafts() {
  const draft = drafts.get(findSelectedKey()), failedDrafts = [...drafts].filter(([, { error }]) => error);
  updateValue(input, draft?.text ?? viewer.selectedBox?.comment ?? "");
  input.ariaInvalid = String(Boolean(draft?.error));
  getElement("comment-state").textContent = draft?.error ? "Not saved yet. It is kept, and retried." : draft ? "Enter saves it" : "";
  setOptionalText("show-unsaved", failedDrafts.length && `${formatCount(failedDrafts.length, "comment")} not saved`);
  updateChildren(getElement("unsaved-list"), failedDrafts, () => failedDrafts.map(([key, { name, text, error }]) => createElement("li", {},
    createElement("b", {}, name), createElement("blockquote", {}, text), createNote(error),
    createElement("button", { type: "button", onclick: () => setDraft(key, null) }, "Discard this text"))));
}

function setDraft(key, draft) {
  if (draft) drafts.set(key, draft);
  else drafts.delete(key);
  renderDrafts();
  if (draft) localStorage.setItem(key, JSON.stringify(draft));
  else localStorage.removeItem(key);
}

async function sendDraft(key) {
  queuedKeys.delete(key);
  if (!drafts.has(key)) return;
  const { item, name, text, previousText, error: previousError } = drafts.get(key);
  try {
    // The server combines the text with any change since `previousText`, so it needs no base revision.
    await storeOperation(item, { type: "edit", box_id: item[1], comment: text, previous_comment: previousText }, 0, `comment on ${name}`);
    await refreshSelection();
  } catch (error) {
    if (!previousError) showStatus(`Not saved: comment on ${name}. ${error.message}`, true);
    return drafts.has(key) && setDraft(key, { ...drafts.get(key), error: error.message });
  }
  const draft = drafts.get(key), isSelected = key === findSelectedKey();
  if (isSelected && viewer.selectedBox.comment !== text.trim()) showNotice("Another tab had changed this comment, so both texts are kept.");
  setDraft(key, !draft || draft.text === text ? null : { ...draft, previousText: text.trim(), error: null });
}

function saveDrafts(isSelected) {
  for (const [key, draft] of drafts) {
    if (queuedKeys.has(key) || !isSelected(key, draft)) continue;
    queuedKeys.add(key);
    enqueueTask(() => sendDraft(key));
  }
}

/** Send every draft again, except one that is being typed and has not failed. */
export const retryDrafts = () => saveDrafts((key, draft) => draft.error || key !== findSelectedKey() || document.activeElement !== input);

/** Take over the drafts that a closed or reloaded page left. */
export function restoreDrafts() {
  for (const key of Object.keys(localStorage).filter(key => key.startsWith(getKeyPrefix()))) drafts.set(key, JSON.parse(localStorage.getItem(key)));
  renderDrafts();
}

input.oninput = () => {
  const { image, selectedBox: box } = viewer, key = findSelectedKey() ?? `${getKeyPrefix()}${CLIENT_ID} ${box.defect_id}`;
  const newDraft = { item: [image.key, box.id], defectId: box.defect_id, name: describeItem(image, box), previousText: box.comment };
  setDraft(key, { ...drafts.get(key) ?? newDraft, text: input.value });
};
input.onblur = () => saveDrafts(() => true);
// Safari leaves the focus in a text field when a button is pressed.
addEventListener("click", ({ target }) => target instanceof Element && target.closest("button") && input.blur(), { capture: true });
input.onkeydown = event => {
  if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && !event.shiftKey))) return;
  event.preventDefault();
  viewer.canvas.focus({ preventScroll: true });
};
addEventListener("beforeunload", event => drafts.size && event.preventDefault());
addSelectionListener(renderDrafts);
