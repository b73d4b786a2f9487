// The list of towers with what is left at each, their map, and the defects of the chosen tower.
import { fetchJson, fetchQuery } from "./api.js";
import { createElement, createNote, formatCount, formatNumber, formatTowerName, getElement, joinFields, showDialog, updateChildren } from "./dom.js";
import { attachGestures } from "./gestures.js";
import { LineMap } from "./map.js";
import { addProgressListener, progress } from "./progress.js";
import { addFilterListener, changeFilters, openObservation, queue } from "./queue.js";
import { addSelectionListener } from "./selection.js";
import { viewer } from "./viewer.js";
import { createCropImage } from "./views.js";

const MIN_SEARCHED_TOWER_COUNT = 12;
const ROWS_PER_GROUP = 50; // the browser skips the layout of a group that is out of view
const DEFECT_STYLES = { unreviewed: "unreviewed", open: "confirmed", repaired: "closed", mistake: "closed" };

export const map = new LineMap(getElement("map"));
/** The marker of every tower, by name, in the order of the tower list. */
export const towers = new Map();
const rows = new Map(), sidebar = getElement("towers"), dialog = getElement("tower-dialog"), defectList = getElement("tower-defects");
let details = { name: undefined, images: [] }, isLoaded = false;

const isUsed = counts => Boolean(counts && (counts.images || counts.detections || counts.open || counts.uninspected || counts.questions));
const listUsedNames = () => [...towers.keys(), ""].filter(name => isUsed(progress.towers.get(name)));

/** Return the towers of which this flight has no inspected image. */
export const listTowersWithoutImages = () => [...towers.keys()].filter(name => !progress.towers.get(name)?.images);

function getTowerStyle(counts) {
  if (!isUsed(counts)) return "unused";
  if (counts.unreviewed || counts.questions) return "pending";
  return counts.open ? "open" : counts.uninspected || counts.unjudged || !counts.images ? "unknown" : "done";
}

/** Return the first tower after `name`, going round the list, whose count `countName` is not 0. */
export function findNextTower(name, countName) {
  const names = listUsedNames(), index = names.indexOf(name);
  return [...names.slice(index + 1), ...names.slice(0, index)].find(other => progress.towers.get(other)[countName]);
}

function chooseTower(name) {
  dialog.close();
  if (towers.has(name)) map.focusMarker(towers.get(name));
  else map.fitContent();
  changeFilters({ tower: name });
}

function openItem(observation) {
  dialog.close();
  openObservation(observation);
}

function renderRow(button, title, counts) {
  const { unreviewed, questions, open, high_priority: highCount, images, fully_checked: checked, uninspected } = counts;
  const notes = [
    open && `${formatNumber(open)} open${highCount ? ` (${formatNumber(highCount)} high)` : ""}`, questions && formatCount(questions, "question"),
    images && `${formatNumber(checked)} of ${formatCount(images, "image")} checked`, uninspected && `${formatNumber(uninspected)} not inspected`,
  ];
  button.className = `tower ${getTowerStyle(counts)}`;
  button.replaceChildren(
    createElement("b", {}, title),
    createElement("span", { className: "left" }, unreviewed ? `${formatNumber(unreviewed)} left` : questions ? "" : images ? "reviewed" : "no image"),
    createElement("span", { className: "notes" }, ...notes.filter(Boolean).map(createNote)));
}

function filterRows() {
  const text = getElement("tower-search").value.trim().toLowerCase();
  for (const [name, row] of rows) row.hidden = !formatTowerName(name).toLowerCase().includes(text);
}

function createRows() {
  const groups = [];
  rows.clear();
  for (const name of listUsedNames()) {
    if (rows.size % ROWS_PER_GROUP === 0) groups.push(createElement("ul", {}));
    const button = createElement("button", { value: name, onclick: () => chooseTower(name) });
    renderRow(button, formatTowerName(name), progress.towers.get(name));
    rows.set(name, groups.at(-1).appendChild(createElement("li", {}, button)));
  }
  getElement("tower-list").replaceChildren(...groups);
  getElement("tower-search").hidden = rows.size < MIN_SEARCHED_TOWER_COUNT;
  filterRows();
  renderChoice();
}

function highlightSelection(image = viewer.image, box = viewer.selectedBox) {
  const name = box?.tower ?? image?.tower ?? queue.filters.tower;
  if (name !== map.highlightedName) {
    map.highlightedName = name;
    if (towers.has(name) && !map.isFitted) map.revealMarker(towers.get(name));
    map.requestRender();
  }
  for (const button of defectList.querySelectorAll("button")) button.ariaPressed = String(button.value === box?.defect_id);
}

function renderDefects(defects, omittedCount) {
  const createMarker = (position, style, observation) => ({ point: map.projectPosition(position), style, onClick: () => openItem(observation) });
  map.detailMarkers = [
    ...details.images.map(([key, ...position]) => createMarker(position, "image", { image_key: key, box_id: null })),
    ...defects.filter(defect => defect.position).map(defect => createMarker(defect.position, DEFECT_STYLES[defect.status], defect)),
  ];
  updateChildren(defectList, [defects, omittedCount], () => [
    ...defects.map(defect => createElement("button", { className: defect.status, value: defect.defect_id, title: defect.defect_id, onclick: () => openItem(defect) },
      createCropImage(defect), createElement("span", {}, defect.label),
      createNote(joinFields(defect.status, defect.priority, defect.observation_count > 1 && formatCount(defect.observation_count, "view"))))),
    omittedCount && createNote(`The queue also has the ${formatNumber(omittedCount)} less likely ones.`),
  ]);
  map.requestRender();
  highlightSelection();
}

/** Load the defects of the tower of `details`. A failure is left to the next poll to report. */
async function loadDefects() {
  const requested = details;
  const response = requested.name !== undefined && await fetchQuery("tower-defects", { tower: requested.name }).catch(() => null);
  if (response && details === requested) renderDefects(response.defects, response.omitted_count);
}

/** The chosen tower shows its defects, and so does the only one. */
async function renderChoice() {
  const { tower } = queue.filters, name = tower ?? (rows.size === 1 ? rows.keys().next().value : undefined);
  getElement("all-towers").ariaPressed = String(tower === undefined);
  for (const [other, row] of rows) row.firstChild.ariaPressed = String(other === tower);
  getElement("show-towers").textContent = tower === undefined ? "All towers" : formatTowerName(tower);
  rows.get(name)?.append(defectList);
  rows.get(tower)?.firstChild.scrollIntoView({ block: "start" });
  if (name === details.name) return;
  const requested = { name, images: [] };
  details = requested;
  renderDefects([], 0);
  if (name === undefined) return;
  requested.images = await fetchQuery("image-positions", { view: "images", tower: name }).catch(() => []);
  await loadDefects();
}

function updateCounts(changedNames) {
  renderRow(getElement("all-towers"), "All towers", progress.totals);
  if (!isLoaded) return;
  for (const name of changedNames) {
    const counts = progress.towers.get(name);
    if (towers.has(name)) towers.get(name).style = getTowerStyle(counts);
    if (rows.has(name) && counts) renderRow(rows.get(name).firstChild, formatTowerName(name), counts);
  }
  if (changedNames.some(name => rows.has(name) !== isUsed(progress.towers.get(name)))) createRows();
  if (changedNames.includes(details.name)) loadDefects();
  map.requestRender();
}

export async function loadTowers() {
  const list = await fetchJson("api/towers");
  towers.clear();
  for (const [name, ...position] of list) towers.set(name, { name, position, style: getTowerStyle(progress.towers.get(name)), onClick: () => chooseTower(name) });
  getElement("map-section").hidden = !towers.size;
  map.setTowers([...towers.values()]);
  details = { name: undefined, images: [] };
  isLoaded = true;
  createRows();
}

/** Show the list and a large map in a dialog. It is modal, so that no key decides on the image that it covers. */
export async function showTowerDialog() {
  dialog.append(sidebar);
  await showDialog(dialog);
  getElement("tower-slot").append(sidebar);
}

getElement("all-towers").onclick = () => chooseTower(undefined);
getElement("tower-search").oninput = filterRows;
attachGestures(map, (point, radius) => map.clickMarker(point, radius));
addProgressListener(updateCounts);
addFilterListener(renderChoice);
addSelectionListener(highlightSelection);
