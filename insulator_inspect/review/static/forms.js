// The side panel's forms. What is typed into one stays with its defect, and is marked, until it has been saved.
import { fetchJson, getBoxUrl } from "./api.js";
import { changeDefect, closeDefect } from "./decisions.js";
import { createElement, getElement, updateChildren, updateValue } from "./dom.js";
import { compareWithId } from "./merging.js";
import { saveOperation } from "./operations.js";
import { addSelectionListener, enqueueForSelection } from "./selection.js";
import { towers } from "./towers.js";
import { viewer } from "./viewer.js";

const closeForm = getElement("close-form"), placementForm = getElement("placement-form"), placementSection = getElement("placement-section");
// By form and defect: the edited `fields`, and the `revision` of the values that they replace.
const drafts = new Map();
let placement = { url: "", corrections: {}, revision: 0 }, placementRequestCount = 0;

const getDraftKey = form => `${form.id} ${viewer.selectedBox?.defect_id}`;

function fillForm(form, storedFields) {
  const draft = drafts.get(getDraftKey(form));
  for (const input of form.querySelectorAll("input, select")) updateValue(input, String(draft?.fields[input.name] ?? storedFields[input.name] ?? ""));
  form.closest("details").classList.toggle("is-unsaved", Boolean(draft));
}

function recordInput({ target }) {
  const key = getDraftKey(target.form), draft = drafts.get(key) ?? { fields: {}, revision: placement.revision };
  draft.fields[target.name] = target.value;
  drafts.set(key, draft);
  target.closest("details").classList.add("is-unsaved");
}

/** The form is inert until it has the selected defect's values, so that it cannot save those of another. */
async function loadPlacement() {
  const { image, selectedBox: box } = viewer, requestNumber = ++placementRequestCount, linesElement = getElement("placement-lines");
  const url = box?.role === "defect" && placementSection.open ? `${getBoxUrl(image.key, box.id)}/placement` : "";
  if (url !== placement.url || !url) {
    placementForm.inert = true;
    fillForm(placementForm, {});
    linesElement.replaceChildren();
  }
  if (!url) return;
  const { lines, corrections, views, revision } = await fetchJson(url).catch(error => ({ lines: [error.message] }));
  if (requestNumber !== placementRequestCount) return;
  linesElement.replaceChildren(...lines.map(line => createElement("p", {}, line)));
  if (!corrections) return;
  placement = { url, corrections, revision };
  updateChildren(placementForm.elements.view, views, () => [new Option("the clearest", ""), ...views.map(([key, name]) => new Option(name, key))]);
  fillForm(placementForm, corrections);
  placementForm.inert = false;
}

function renderForms() {
  const now = new Date(), today = new Date(Date.UTC(now.getFullYear(), now.getMonth(), now.getDate())).toISOString().slice(0, 10);
  fillForm(closeForm, { date: today });
  loadPlacement();
}

/** Resolves once `save(draft)` has, and drops the draft if it succeeded. */
async function submitDraft(form, save) {
  const key = getDraftKey(form), draft = drafts.get(key);
  if (await save(draft)) drafts.delete(key);
  else if (draft && viewer.image) draft.revision = viewer.image.revision; // the form now shows what another tab saved
  renderForms();
}

function addSubmitHandler(form, handler) {
  form.addEventListener("submit", event => handler(Object.fromEntries(new FormData(form)), event.submitter));
}

addSubmitHandler(closeForm, (fields, button) => submitDraft(closeForm, () => closeDefect({ ...fields, reason: button.value })));
addSubmitHandler(placementForm, fields => submitDraft(placementForm, draft => {
  const corrections = Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== ""));
  return changeDefect({ type: "place", corrections }, name => `string and disc of ${name}`, (draft ?? placement).revision);
}));
addSubmitHandler(getElement("merge-form"), fields => compareWithId(fields.defect_id));
addSubmitHandler(getElement("tower-form"), fields => enqueueForSelection((image, box) => {
  const tower = fields.tower.trim() || null;
  return saveOperation(image, box, { type: "assign", tower }, `moved ${image.name} to ${tower ?? "the tower at its position"}`);
}));
closeForm.oninput = placementForm.oninput = recordInput;
placementSection.addEventListener("toggle", loadPlacement);
// A tower list can have tens of thousands of names, so they are added only when they are needed.
getElement("tower-section").addEventListener("toggle", () =>
  getElement("tower-names").replaceChildren(towers.keys().reduce((options, name) => {
    options.append(new Option(name));
    return options;
  }, new DocumentFragment())));
addEventListener("beforeunload", event => drafts.size && event.preventDefault());
addSelectionListener(renderForms);
