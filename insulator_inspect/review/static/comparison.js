// The dialog that shows a box beside a defect that it may be, and takes the reviewer's answer.
import { getBoxUrl } from "./api.js";
import { createElement, formatTime, getElement } from "./panel.js";

const BUTTONS_BY_KEY = { y: "answer-same", n: "answer-different", v: "next-view", arrowright: "next-candidate" };

function createFigure(observation) {
  const { defect_id: defectId, label, flight, name, capture_time: time, priority, comment, closure } = observation;
  const captionFields = [label, `flight ${flight}`, name, formatTime(time), priority && `priority ${priority}`, comment, closure];
  const createImage = view => createElement("img",
    { src: `${getBoxUrl(observation.image_key, observation.box_id)}/crop?view=${view}&box=${observation.xyxy}`, alt: `${name}: ${view}` });
  return createElement("figure", {},
    createElement("figcaption", {}, createElement("b", {}, defectId), ` · ${captionFields.filter(Boolean).join(" · ")}`),
    ...observation.has_image ? ["context", "overview"].map(createImage) : ["The report has no image of this defect."]);
}

/** Resolves to `{ isSame, candidate }` for one of `candidates`, or to `{}` if the reviewer closes the dialog. */
export function compareDefects(image, box, candidates) {
  const dialog = getElement("comparison"), { promise, resolve } = Promise.withResolvers();
  const selected = { ...image, ...box, image_key: image.key, box_id: box.id, has_image: Boolean(image.width) };
  let index = 0, viewIndex = 0, answer = {};
  const renderCandidate = () => {
    getElement("comparison-title").textContent = `Is this the same defect? Candidate ${index + 1} of ${candidates.length}`;
    const views = [candidates[index], ...candidates[index].views];
    getElement("next-view").hidden = views.length < 2;
    getElement("compared-defects").replaceChildren(createFigure(selected), createFigure(views[viewIndex % views.length]));
  };
  for (const [id, isSame] of Object.entries({ "answer-same": true, "answer-different": false })) {
    getElement(id).onclick = () => {
      answer = { isSame, candidate: candidates[index] };
      dialog.close();
    };
  }
  getElement("answer-later").onclick = () => dialog.close();
  getElement("next-candidate").hidden = candidates.length < 2;
  getElement("next-candidate").onclick = () => {
    [index, viewIndex] = [(index + 1) % candidates.length, 0];
    renderCandidate();
  };
  getElement("next-view").onclick = () => {
    viewIndex++;
    renderCandidate();
  };
  dialog.onkeydown = event => {
    event.stopPropagation(); // the dialog may be closed before the page's handler sees the key
    if (!event.repeat && !event.ctrlKey && !event.metaKey && !event.altKey) getElement(BUTTONS_BY_KEY[event.key.toLowerCase()])?.click();
  };
  dialog.onclose = () => resolve(answer);
  renderCandidate();
  dialog.showModal();
  return promise;
}
