// The dialog that shows a box beside a defect that it may be, and takes the reviewer's answer.
import { getCropUrl } from "./api.js";
import { startDebounce } from "./debounce.js";
import { createElement, formatTime, getElement, joinFields, setOptionalText, showDialog } from "./dom.js";

function createFigure(observation) {
  const { defect_id: defectId, defect_label: label, state, flight, name, capture_time: time, priority, comment, closure } = observation;
  const caption = joinFields(label, state, `flight ${flight}`, name, formatTime(time), priority && `priority ${priority}`, comment, closure);
  const createImage = view => createElement("img", { src: getCropUrl(observation, view), alt: `${name}: ${view}` });
  return createElement("figure", {},
    createElement("figcaption", {}, createElement("b", {}, defectId), ` · ${caption}`),
    ...observation.has_image ? ["context", "overview"].map(createImage) : ["The report has no image of this defect."]);
}

/** Two defects of different classes get a button for each, so that a merge never chooses the class by itself. */
function createMergeButtons(labels) {
  return labels.map((label, index) => {
    const [text, keys] = labels.length === 1 ? ["Same defect", "y m"] : [`Same defect: ${label}`, `${index + 1}`];
    return createElement("button", { className: "primary", value: `same ${label}`, ariaKeyShortcuts: keys }, text, createElement("kbd", {}, keys[0].toUpperCase()));
  });
}

/** Resolves to `{ candidate, label }` for one of `candidates`, with no `label` if it is different, or to `{}` for no answer. */
export async function compareDefects(image, box, candidates) {
  const selected = { ...image, ...box, image_key: image.key, box_id: box.id, has_image: Boolean(image.width) };
  const selectedFigure = createFigure(selected);
  let index = 0, viewIndex = 0;
  const renderCandidate = () => {
    const candidate = candidates[index], views = [candidate, ...candidate.views ?? []];
    const labels = [...new Set([box.defect_label, candidate.defect_label])];
    getElement("comparison-title").textContent = `Is this the same defect?${candidates.length > 1 ? ` Candidate ${index + 1} of ${candidates.length}` : ""}`;
    setOptionalText("class-question", labels.length > 1 && "Their classes differ. If they are one defect, choose its class.");
    getElement("next-view").hidden = views.length < 2;
    getElement("compared-defects").replaceChildren(selectedFigure, createFigure(views[viewIndex % views.length]));
    getElement("merge-answers").replaceChildren(...createMergeButtons(labels));
  };
  getElement("next-candidate").hidden = candidates.length < 2;
  getElement("next-candidate").onclick = () => {
    [index, viewIndex] = [(index + 1) % candidates.length, 0];
    renderCandidate();
  };
  getElement("next-view").onclick = () => {
    viewIndex++;
    renderCandidate();
  };
  renderCandidate();
  startDebounce();
  const answer = await showDialog(getElement("comparison"));
  return answer ? { candidate: candidates[index], label: answer.match(/^same (.*)/s)?.[1] } : {};
}
