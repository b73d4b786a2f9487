// The end of the queue: it says that the review is complete, or offers what is left.
import { fetchQuery } from "./api.js";
import { createElement, createNote, formatCount, formatNumber, formatTowerName, getElement, joinFields, setOptionalText, updateChildren } from "./dom.js";
import { showExports } from "./exports.js";
import { addProgressListener, progress } from "./progress.js";
import { changeFilters, DEFAULT_FILTERS, queue } from "./queue.js";
import { addSelectionListener } from "./selection.js";
import { findNextTower, listTowersWithoutImages } from "./towers.js";

const MAX_NAMED_TOWERS = 10;
const screen = getElement("end-screen");

export const isEndShown = () => !screen.hidden;
export const chooseFirstOffer = () => getElement("end-offers").firstChild?.click();

function getTitle(counts, { view, tower }) {
  const scope = tower === undefined ? "" : tower ? ` at ${tower}` : " at no tower";
  if (counts.unreviewed) return `${formatCount(counts.unreviewed, "detection")} still to review${scope}`;
  if (counts.questions) return `${formatCount(counts.questions, "question")} still to answer${scope}`;
  if (view === "images" && counts.not_checked) return `${formatCount(counts.not_checked, "image")} still to check${scope}`;
  if (counts.uninspected) return `Every detection${scope} is reviewed, but ${formatCount(counts.uninspected, "file")} could not be inspected`;
  if (tower === undefined) return "The review is complete";
  return progress.totals.unreviewed || progress.totals.questions ? `Nothing is left to review${scope}` : "The review is complete";
}

/** @returns {any[]} [text, filters] for each thing that is left, the most pressing first. Null filters stand for the repair list. */
function listOffers(counts, { view, tower }) {
  const nextTower = tower === undefined ? undefined : findNextTower(tower, view === "images" ? "not_checked" : "unreviewed");
  const imageOffer = counts.not_checked && [`Look for missed defects in ${formatCount(counts.not_checked, "unchecked image")}`, { view: "images" }];
  const otherQuestionCount = counts.questions ? 0 : progress.totals.questions;
  return [
    counts.unreviewed && [`Review ${formatCount(counts.unreviewed, "detection")} that ${counts.unreviewed === 1 ? "was" : "were"} skipped or not reached`, { view: "detections" }],
    counts.questions && [`Answer ${formatCount(counts.questions, "question")}`, { view: "questions" }],
    view === "images" && imageOffer,
    nextTower !== undefined && [`Go on to ${formatTowerName(nextTower)}`, { view: view === "images" ? view : "detections", tower: nextTower }],
    otherQuestionCount && [`Answer ${formatCount(otherQuestionCount, "question")} at other towers`, { view: "questions", tower: undefined }],
    ["Open the repair list", null],
    counts.unjudged && [`Look at ${formatCount(counts.unjudged, "image")} that the model could not judge`, { view: "images", image_state: "unjudged" }],
    view !== "images" && imageOffer,
  ].filter(Boolean);
}

async function renderUninspectedFiles(count) {
  getElement("uninspected").hidden = !count;
  if (!count) return;
  const { files, omitted_count: omittedCount } = await fetchQuery("uninspected-files", queue.filters).catch(() => ({ files: [] }));
  updateChildren(getElement("uninspected-files"), files, () => [
    ...files.map(([name, reason]) => createElement("li", {}, name, createNote(` ${reason}`))),
    omittedCount && createElement("li", {}, `${formatNumber(omittedCount)} more, which photos.csv lists`),
  ]);
}

function describeTowersWithoutImages() {
  const names = listTowersWithoutImages(), omittedCount = names.length - MAX_NAMED_TOWERS;
  const ending = omittedCount > 0 ? ` and ${formatNumber(omittedCount)} more` : "";
  return names.length > 0 && `This flight has no inspected image of ${names.slice(0, MAX_NAMED_TOWERS).join(", ")}${ending}.`;
}

export function renderEndScreen() {
  if (!isEndShown()) return;
  const { filters } = queue, counts = progress.towers.get(filters.tower) ?? progress.totals, offers = listOffers(counts, filters);
  const isFiltered = Object.keys(DEFAULT_FILTERS).some(name => filters[name] !== DEFAULT_FILTERS[name] && filters[name] !== "images");
  screen.className = counts.unreviewed || counts.questions || counts.uninspected || (filters.view === "images" && counts.not_checked) ? "" : "is-complete";
  setOptionalText("end-reason", !queue.items.length && isFiltered && "This list is empty.");
  setOptionalText("end-coverage", filters.tower === undefined && describeTowersWithoutImages());
  getElement("end-title").textContent = getTitle(counts, filters);
  getElement("end-counts").textContent = joinFields(
    `${formatNumber(counts.reviewed)} of ${formatCount(counts.detections, "detection")} reviewed`,
    `${formatNumber(counts.fully_checked)} of ${formatCount(counts.images, "image")} fully checked`, formatCount(counts.open, "open defect"));
  updateChildren(getElement("end-offers"), offers, () => offers.map(([text, changes], index) => createElement("button",
    { className: index ? "" : "primary", onclick: changes ? () => changeFilters({ ...DEFAULT_FILTERS, ...changes }) : showExports },
    text, !index && createElement("kbd", {}, "Space"))));
  renderUninspectedFiles(counts.uninspected);
}

addSelectionListener(image => {
  screen.hidden = Boolean(image);
  renderEndScreen();
});
addProgressListener(renderEndScreen);
