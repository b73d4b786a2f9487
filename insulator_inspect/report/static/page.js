// The filters, and the list of images on screen and in print. On screen, only one page of images is in the document.
import { createCard, createTowerHeading } from "./cards.js";
import { report, summary, towers } from "./data.js";
import { downloadBoxes } from "./download.js";
import { createElement, formatCount, formatNumber, formatScore, getElement, setOptionalText } from "./elements.js";
import { describeUnjudged, renderNotices } from "./notices.js";
import { drawPlot, findClickedTower } from "./plot.js";
import { FILTERED_STATUS, FILTERED_TITLE, selectResults } from "./selection.js";
import { listChanges, renderChanges, renderTotals, renderTowers } from "./tables.js";
import { initializeViewer, openViewer, restoreViewer } from "./viewer.js";

const PAGE_SIZE = 48, CARD_CROP_COUNT = 4, MAX_TABLE_ROWS = 200, MAX_PRINTED_COUNT = 2000;
const view = { status: null, towerIndex: null, page: 0, towerRowCount: MAX_TABLE_ROWS, isPrinting: false };
let selection;

const listCheckboxes = id => [...getElement(id).querySelectorAll("input")];
const listValues = (id, isChecked) => listCheckboxes(id).filter(input => input.checked === isChecked).map(input => input.value);

function describeFilters() {
  const { status, searchText, minScore } = selection.filters;
  const describeChoice = (id, noun) =>
    listCheckboxes(id).some(input => input.checked !== input.defaultChecked) && (listValues(id, true).join(" or ") || `no ${noun}`);
  const texts = [
    status === FILTERED_STATUS ? FILTERED_TITLE : report.statuses[status]?.title, selection.tower?.title, searchText && `"${searchText}"`,
    describeChoice("classes", "class"), describeChoice("states", "state"), minScore && `score from ${formatScore(minScore)}, or confirmed`,
  ].filter(Boolean);
  return texts.length ? `Filters: ${texts.join("; ")}.` : "";
}

function describeBoxes() {
  const { boxes, entries } = selection;
  const labelTexts = [...Map.groupBy(boxes, box => box.label)].map(([label, group]) => `${formatNumber(group.length)} ${label}`);
  const otherCount = entries.reduce((count, entry) => count + entry.boxes.length, 0) - boxes.length;
  return formatCount(boxes.length, "defect box", "defect boxes") + (boxes.length ? ` (${labelTexts.join(", ")}).` : ".") +
    (otherCount ? ` Images with other results have ${formatNumber(otherCount)} more.` : "");
}

function renderImages(firstIndex, count, maxCropCount) {
  const { matches, tower: selectedTower } = selection, entries = matches.slice(firstIndex, firstIndex + count);
  const getTower = index => entries[index] && (selectedTower ?? entries[index].image.tower);
  getElement("cards").replaceChildren(...entries.flatMap((entry, index) => [
    ...getTower(index) !== getTower(index - 1) ? [createTowerHeading(getTower(index))] : [],
    createCard(entry, maxCropCount, boxNumber => openViewer(matches, firstIndex + index, boxNumber)),
  ]));
  const range = entries.length < matches.length ? `${formatNumber(firstIndex + 1)} to ${formatNumber(firstIndex + entries.length)} of ` : "";
  getElement("showing").textContent = `Showing ${range}${formatCount(matches.length, "image")}, with ${describeBoxes()} ${describeFilters()}`;
}

// Saves the filters in the history entry, from which Back and Reload restore them.
function saveFilters() {
  const inputs = [...getElement("filters").querySelectorAll("input")].map(({ value, checked }) => ({ value, checked }));
  history.replaceState({ written: summary.written, status: view.status, towerIndex: view.towerIndex, page: view.page, inputs }, "");
}

function showPage(page) {
  const pageCount = Math.ceil(selection.matches.length / PAGE_SIZE);
  view.page = page;
  renderImages(page * PAGE_SIZE, PAGE_SIZE, CARD_CROP_COUNT);
  getElement("pager").hidden = pageCount < 2;
  getElement("page").textContent = `Page ${page + 1} of ${pageCount}`;
  getElement("previous").ariaDisabled = page === 0;
  getElement("next").ariaDisabled = page >= pageCount - 1;
}

const selectTower = tower => toggleFilter("towerIndex", tower.index);

function renderScreen(page) {
  view.isPrinting = false;
  renderTotals(selection, status => toggleFilter("status", status));
  renderTowers(selection.rows.slice(0, view.towerRowCount), selection.tower, selectTower);
  getElement("all-towers").hidden = towers.length <= view.towerRowCount;
  renderChanges(listChanges(selection.tower), MAX_TABLE_ROWS);
  drawPlot(selection);
  showPage(page);
}

// Replaces the page of images and the first rows of the tables by all of them, and says at the top what is still left out.
function renderPrint() {
  const { tower, rows, matches } = selection;
  const printedRows = rows.filter(row => !tower || row.tower === tower), changes = listChanges(tower);
  view.isPrinting = true;
  renderTowers(printedRows.slice(0, MAX_PRINTED_COUNT), null, selectTower);
  renderChanges(changes, MAX_PRINTED_COUNT);
  renderImages(0, MAX_PRINTED_COUNT, Infinity);
  const truncations = Object.entries({ image: matches, tower: printedRows, change: changes })
    .filter(([, items]) => items.length > MAX_PRINTED_COUNT)
    .map(([noun, items]) => `the first ${formatNumber(MAX_PRINTED_COUNT)} of ${formatCount(items.length, noun)}`);
  setOptionalText("printed-limit", truncations.length ? `This print has only ${truncations.join(" and ")}. Filter the page to print the others.` : "");
  setOptionalText("printed-filters", describeFilters());
  setOptionalText("printed-review", tower &&
    `Review: ${formatCount(tower.confirmed_defects, "open defect")}, ${formatCount(tower.unreviewed_detections, "unreviewed detection")}.`);
  setOptionalText("printed-unchecked", tower && describeUnjudged(tower, tower.images));
  getElement("printed-tower").replaceChildren(tower ? createTowerHeading(tower) : "");
}

function applyFilters(page = 0) {
  selection = selectResults({
    status: view.status, towerIndex: view.towerIndex, searchText: getElement("search").value,
    hiddenLabels: listValues("classes", false), hiddenStates: listValues("states", false), minScore: getElement("score").valueAsNumber,
  });
  getElement("score-text").value = formatScore(selection.filters.minScore);
  getElement("download").disabled = !selection.boxes.length;
  document.body.classList.toggle("has-tower-filter", selection.tower !== null);
  renderScreen(page);
}

function toggleFilter(key, value) {
  view[key] = view[key] === value ? null : value;
  if (key === "towerIndex") view.status = null; // or a healthy tower would show no image
  applyFilters();
  saveFilters();
}

function focusCard(index) {
  const page = Math.floor(index / PAGE_SIZE);
  if (page !== view.page) {
    showPage(page);
    saveFilters();
  }
  const card = getElement("cards").querySelectorAll("article")[index % PAGE_SIZE];
  if (!card?.contains(document.activeElement)) (card?.querySelector(".enlarge") ?? getElement("showing")).focus();
  document.activeElement.scrollIntoView({ block: "nearest" });
}

function toggleBoxes() {
  const isHidden = document.body.classList.toggle("hides-boxes");
  for (const button of document.querySelectorAll(".toggle-boxes")) button.textContent = isHidden ? "Show boxes" : "Hide boxes";
}

function addEventHandlers() {
  const form = getElement("filters");
  form.oninput = ({ target }) => {
    // A search or the dismissed boxes may be in images of any status.
    if (target.id === "search" || target.value === "dismissed") view.status = null;
    applyFilters();
    if (target.type !== "range") saveFilters(); // browsers limit the rate of history updates
  };
  form.onchange = saveFilters;
  form.onsubmit = event => event.preventDefault();
  getElement("clear").onclick = () => { form.reset(); toggleFilter("towerIndex", null); };
  getElement("download").onclick = () => downloadBoxes(selection.boxes);
  getElement("plot").onclick = event => { const tower = findClickedTower(event); if (tower) selectTower(tower); };
  getElement("all-towers").onclick = () => {
    view.towerRowCount = Infinity;
    renderScreen(view.page);
    getElement("towers").rows[MAX_TABLE_ROWS].querySelector("button").focus();
  };
  for (const [id, step] of Object.entries({ previous: -1, next: 1 })) {
    getElement(id).onclick = () => {
      if (getElement(id).ariaDisabled === "true") return;
      showPage(view.page + step);
      saveFilters();
      getElement("showing").focus({ preventScroll: true });
      getElement("showing").scrollIntoView();
    };
  }
  for (const button of document.querySelectorAll(".toggle-boxes")) button.addEventListener("click", toggleBoxes);
  window.onkeydown = event => {
    const isShortcut = event.target.type !== "search" && !(event.ctrlKey || event.metaKey || event.altKey);
    if (isShortcut && event.key.toLowerCase() === "h") toggleBoxes();
  };
  getElement("print").onclick = async () => {
    renderPrint();
    await Promise.allSettled([...getElement("cards").querySelectorAll("img")].map(image => image.decode()));
    print();
  };
  window.onbeforeprint = () => { if (!view.isPrinting) renderPrint(); };
  window.onafterprint = () => renderScreen(view.page);
  window.onresize = () => drawPlot(selection);
}

function initializePage() {
  const labels = new Set([...Object.keys(summary.defects), ...towers.flatMap(tower => tower.open_defects.map(defect => defect.label))]);
  getElement("classes").append(...[...labels].map(label =>
    createElement("label", {}, createElement("input", { type: "checkbox", value: label, defaultChecked: true }), " ", label)));
  getElement("all-towers").textContent = `Show all ${formatCount(towers.length, "row")}`;
  getElement("tower-count").textContent = formatCount(towers.length, "row");
  renderNotices();
  addEventHandlers();
  initializeViewer(focusCard);
  const isRestored = history.state?.written === summary.written;
  const saved = isRestored ? history.state : { status: summary.statuses.defect ? "defect" : null, towerIndex: null };
  const inputs = getElement("filters").querySelectorAll("input");
  for (const [index, properties] of (saved.inputs ?? []).entries()) Object.assign(inputs[index], properties);
  Object.assign(view, { status: saved.status, towerIndex: saved.towerIndex });
  applyFilters(saved.page);
  if (!isRestored) saveFilters();
  restoreViewer(selection.matches);
}

initializePage();
