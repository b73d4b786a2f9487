// The filters, and the views that follow them. Only one page of images is in the document at a time.
import { createCaption, createCard, createCrops, createPreview, createTowerHeading } from "./page_cards.js";
import {
  createElement, formatAttributes, formatCount, formatScore, getElement, images, replaceKeepingFocus, report, setOptionalText,
  setStatusColor, summary, towersByName,
} from "./page_elements.js";
import { drawPlot, findClickedTower } from "./page_plot.js";

const PAGE_SIZE = 48, CARD_CROP_COUNT = 4, MAX_TABLE_ROWS = 200, MAX_PRINTED_IMAGES = 2000;
const FILTERED_STATUS = "filtered"; // an image all of whose defects the filters hide, which must not pass for healthy
const STATE_ORDER = ["confirmed", "unreviewed", "dismissed"];
const COVERAGE_TITLES = { not_photographed: "not photographed", no_usable_image: "no usable image" };
const view = { status: null, tower: null, page: 0, towerRowCount: MAX_TABLE_ROWS, matches: [], enlargedIndex: 0 };

const listCheckboxes = id => [...getElement(id).querySelectorAll("input")];
const listCheckedValues = id => listCheckboxes(id).filter(input => input.checked).map(input => input.value);
const isDefectFilterActive = () => getElement("score").valueAsNumber > 0 ||
  [...listCheckboxes("classes"), ...listCheckboxes("states")].some(input => input.checked !== input.defaultChecked);

function prepareImages() {
  const rankStatus = status => status === "defect" ? 0 : report.statuses[status].isConclusive ? 2 : 1;
  for (const image of images) {
    image.defects = image.boxes.filter(box => box.role === "defect")
      .sort((first, second) => STATE_ORDER.indexOf(first.state) - STATE_ORDER.indexOf(second.state));
    image.searchText = [image.name, image.tower, ...image.defects.map(box => box.defect_id)].join("\n").toLowerCase();
    const [top] = image.defects;
    image.sortKey = [towersByName.get(image.tower)?.rank ?? towersByName.size, rankStatus(image.status),
      top?.state === "confirmed" ? -2 : -(top?.score ?? 0)];
  }
  images.sort((first, second) => first.sortKey.map((value, index) => value - second.sortKey[index]).find(Boolean) ?? 0);
}

function applyDefectFilter() {
  const labels = new Set(listCheckedValues("classes")), states = new Set(listCheckedValues("states"));
  const minScore = getElement("score").valueAsNumber, isActive = isDefectFilterActive();
  // The displayed score is compared, so that a box shown as 0.70 passes "from 0.70".
  const isVisible = box => (labels.has(box.label) || !Object.hasOwn(summary.defects, box.label)) && states.has(box.state) &&
    (box.score === null || Number(formatScore(box.score)) >= minScore);
  for (const image of images) {
    image.visibleDefects = image.defects.filter(isVisible);
    image.group = isActive && image.status === "defect" && !image.visibleDefects.length ? FILTERED_STATUS : image.status;
  }
}

function renderTotals(scopedImages) {
  const groups = Map.groupBy(scopedImages, image => image.group), getCount = status => groups.get(status)?.length ?? 0;
  const createTotal = (status, count, title) => setStatusColor(createElement("button",
    { value: status ?? "", ariaPressed: view.status === status, onclick: () => toggleFilter("status", status) },
    createElement("b", {}, count.toLocaleString("en")), title), status);
  const totals = Object.entries(report.statuses)
    .filter(([status, { isConclusive }]) => isConclusive || summary.statuses[status])
    .map(([status, { title }]) => createTotal(status, getCount(status), title));
  if (getCount(FILTERED_STATUS) || view.status === FILTERED_STATUS) {
    totals.push(createTotal(FILTERED_STATUS, getCount(FILTERED_STATUS), "Defect hidden by filters"));
  }
  replaceKeepingFocus(getElement("totals"), [createTotal(null, scopedImages.length - getCount(FILTERED_STATUS), "All images"), ...totals]);

  const boxesByLabel = Map.groupBy(scopedImages.flatMap(image => image.visibleDefects), box => box.label);
  const counts = Object.keys(summary.defects).map(label => `${(boxesByLabel.get(label)?.length ?? 0).toLocaleString("en")} ${label}`);
  getElement("subtitle").textContent =
    `${formatCount(summary.files, "file")} · boxes: ${counts.join(", ")} · ${summary.written.slice(0, 16).replace("T", " ")}`;
}

function renderTowers() {
  const createCountCell = count => createElement("td", {}, count ? createElement("b", {}, count) : "0");
  replaceKeepingFocus(getElement("towers"), summary.towers.slice(0, view.towerRowCount).map(tower => {
    const button = createElement("button", {
      value: tower.name, ariaPressed: view.tower === tower.name, title: formatAttributes(tower).join("\n"),
      onclick: () => toggleFilter("tower", tower.name),
    }, tower.name);
    const unreviewedCell = tower.coverage === "inspected"
      ? createCountCell(tower.unreviewed_defects) : createElement("td", {}, COVERAGE_TITLES[tower.coverage]);
    return createElement("tr", {}, createElement("td", {}, button), createCountCell(tower.confirmed_defects), unreviewedCell,
      createElement("td", {}, tower.photos), createElement("td", {}, tower.unjudged_count));
  }));
  getElement("all-towers").hidden = summary.towers.length <= view.towerRowCount;
  getElement("all-towers").textContent = `Show all ${formatCount(summary.towers.length, "tower")}`;
}

function renderChanges() {
  const changes = report.changes.filter(change => view.tower === null || change.tower === view.tower);
  const describeDefect = (id, state) => id ? `${id}, ${state}` : "";
  getElement("changes").replaceChildren(...changes.slice(0, MAX_TABLE_ROWS).map(change => createElement("tr", {}, [
    change.tower, report.changeTitles[change.change], change.label,
    describeDefect(change.defect_id, change.state), describeDefect(change.previous_defect_id, change.previous_state),
  ].map(text => createElement("td", {}, text)))));
  getElement("changes-count").textContent = `${Math.min(changes.length, MAX_TABLE_ROWS)} of ${formatCount(report.changes.length, "row")} shown.`;
}

function renderImages(firstIndex, count, maxCropCount) {
  const pageImages = view.matches.slice(firstIndex, firstIndex + count);
  getElement("cards").replaceChildren(...pageImages.flatMap((image, index) => [
    ...summary.towers.length && image.tower !== pageImages[index - 1]?.tower ? [createTowerHeading(image.tower)] : [],
    createCard(image, maxCropCount, () => enlargeImage(firstIndex + index)),
  ]));
  const filterTexts = [
    view.status === FILTERED_STATUS ? "Defect hidden by filters" : report.statuses[view.status]?.title, view.tower,
    getElement("search").value && `"${getElement("search").value}"`,
    isDefectFilterActive() && `${listCheckedValues("classes").join(" or ") || "no class"}, ` +
      `${listCheckedValues("states").join(" or ") || "no state"}, with confidence from ${getElement("score-text").value}`,
  ].filter(Boolean);
  getElement("showing").textContent = (pageImages.length ? `Showing ${firstIndex + 1} to ${firstIndex + pageImages.length} of ` : "") +
    formatCount(view.matches.length, "image") + (filterTexts.length ? `. Filters: ${filterTexts.join("; ")}.` : ".");
}

// Saves the filters in the history entry, from which Back and Reload restore them.
function saveFilters() {
  const inputs = [...getElement("filters").querySelectorAll("input")].map(({ value, checked }) => ({ value, checked }));
  history.replaceState({ written: summary.written, status: view.status, tower: view.tower, page: view.page, inputs }, "");
}

function showPage(page) {
  const pageCount = Math.ceil(view.matches.length / PAGE_SIZE);
  view.page = page;
  renderImages(page * PAGE_SIZE, PAGE_SIZE, CARD_CROP_COUNT);
  getElement("pager").hidden = pageCount < 2;
  getElement("page").textContent = `Page ${page + 1} of ${pageCount}`;
  getElement("previous").ariaDisabled = page === 0;
  getElement("next").ariaDisabled = page >= pageCount - 1;
}

function applyFilters(page = 0) {
  const text = getElement("search").value.trim().toLowerCase();
  applyDefectFilter();
  const scopedImages = images.filter(image => (view.tower === null || image.tower === view.tower) && image.searchText.includes(text));
  view.matches = scopedImages.filter(image => view.status === null ? image.group !== FILTERED_STATUS : image.group === view.status);
  getElement("score-text").value = formatScore(getElement("score").valueAsNumber);
  document.body.classList.toggle("has-tower-filter", view.tower !== null);
  getElement("printed-tower").replaceChildren(view.tower === null ? "" : createTowerHeading(view.tower));
  renderTotals(scopedImages);
  renderTowers();
  renderChanges();
  drawPlot(view.matches, view.tower);
  showPage(page);
}

function toggleFilter(key, value) {
  view[key] = view[key] === value ? null : value;
  if (key === "tower") view.status = null; // or a healthy tower would show no image
  applyFilters();
  saveFilters();
}

function enlargeImage(index) {
  const image = view.matches[index], container = getElement("viewer-image");
  if (!image) return;
  view.enlargedIndex = index;
  getElement("viewer-caption").replaceChildren(...createCaption(image, true));
  container.replaceChildren(image.preview ? createPreview(image) : "");
  container.style.setProperty("--aspect", image.width / image.height);
  container.classList.remove("zoomed");
  getElement("viewer-crops").replaceChildren(createCrops(image.visibleDefects));
  getElement("viewer-previous").ariaDisabled = index === 0;
  getElement("viewer-next").ariaDisabled = index === view.matches.length - 1;
  if (!getElement("viewer").open) getElement("viewer").showModal();
}

function toggleZoom({ clientX, clientY }) {
  const container = getElement("viewer-image"), before = container.firstElementChild?.getBoundingClientRect();
  if (!before || !container.classList.toggle("zoomed")) return;
  const after = container.firstElementChild.getBoundingClientRect(), factor = after.width / before.width;
  container.scrollBy(after.x + (clientX - before.x) * factor - clientX, after.y + (clientY - before.y) * factor - clientY);
}

function focusEnlargedCard() {
  const page = Math.floor(view.enlargedIndex / PAGE_SIZE);
  if (page !== view.page) showPage(page);
  const card = getElement("cards").querySelectorAll("article")[view.enlargedIndex % PAGE_SIZE];
  (card.querySelector(".enlarge") ?? getElement("showing")).focus();
}

function toggleBoxes() {
  const isHidden = document.body.classList.toggle("hides-boxes");
  for (const button of document.querySelectorAll(".toggle-boxes")) button.textContent = isHidden ? "Show boxes" : "Hide boxes";
}

function renderFileList(id, title, names) {
  getElement(id).hidden = !names.length;
  getElement(id).firstElementChild.textContent = title;
  getElement(id).lastElementChild.textContent = names.join("\n");
}

function renderNotices() {
  const lostSpanCount = images.filter(image => "end_time_s" in image).length;
  const { unreadable: unreadableCount, not_inspected: skippedCount, ...otherCounts } = summary.statuses;
  const parts = [
    unreadableCount > lostSpanCount && formatCount(unreadableCount - lostSpanCount, "unreadable file"),
    lostSpanCount && formatCount(lostSpanCount, "damaged video span"),
    skippedCount && formatCount(skippedCount, "skipped file"),
    ...Object.entries(otherCounts).map(([status, count]) => count && !report.statuses[status].isConclusive &&
      `${formatCount(count, "image")} with ${report.statuses[status].title.toLowerCase()}`),
  ].filter(Boolean);
  setOptionalText("unchecked", parts.length ? `Not judged, and so not known to be healthy: ${new Intl.ListFormat("en-GB").format(parts)}.` : "");
  setOptionalText("coverage", report.coverageLines.join(" "));
  getElement("coverage").classList.toggle("alert", report.coverageLines.length > 1);
  setOptionalText("earlier", [
    summary.other_settings_count && `Inspected earlier with another model or other options: ${formatCount(summary.other_settings_count, "image")}. ` +
      "photos.csv gives the model and thresholds of each.",
    summary.damaged_files.length && `Damaged since inspection: ${formatCount(summary.damaged_files.length, "file")}, ` +
      "listed at the foot of the page. Their earlier results are shown.",
  ].filter(Boolean).join(" "));
  getElement("review").textContent = report.reviewLines.join(" ");
  getElement("repair-links").hidden = !(summary.review.confirmed || summary.review.repaired || summary.review.mistakes);
  getElement("review-hint").hidden = !(summary.review.unreviewed || summary.review.question_count);
  getElement("scope").textContent = report.scope;
  getElement("method").textContent = `Model ${summary.model.name}, SHA-256 ${summary.model.sha256}. Mode: ${summary.mode}. Thresholds: ` +
    Object.entries(summary.thresholds).map(([label, score]) => `${label} ${score}`).join(", ") + "." +
    (images.some(image => "frame" in image) ? ` Of videos, one frame in ${summary.frame_stride} was inspected, and counts as an image.` : "");
  const duplicates = Object.entries(summary.duplicate_files).map(([name, original]) => `${name} = ${original}`);
  renderFileList("others", `Passed over: ${formatCount(summary.other_files.length, "other file")}`, summary.other_files);
  renderFileList("duplicates", `Counted once: ${formatCount(duplicates.length, "duplicate file")}`, duplicates);
  renderFileList("damaged", `Damaged since inspection: ${formatCount(summary.damaged_files.length, "file")}`, summary.damaged_files);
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
  getElement("clear").onclick = () => { form.reset(); toggleFilter("tower", null); };
  getElement("plot").onclick = event => { const name = findClickedTower(event); if (name) toggleFilter("tower", name); };
  getElement("all-towers").onclick = () => {
    view.towerRowCount = Infinity;
    renderTowers();
    getElement("towers").rows[MAX_TABLE_ROWS].querySelector("button").focus();
  };
  for (const [id, step] of Object.entries({ previous: -1, next: 1 })) {
    getElement(`viewer-${id}`).onclick = () => enlargeImage(view.enlargedIndex + step);
    getElement(id).onclick = () => {
      if (getElement(id).ariaDisabled === "true") return;
      showPage(view.page + step);
      saveFilters();
      getElement("showing").focus({ preventScroll: true });
      getElement("showing").scrollIntoView();
    };
  }
  getElement("viewer-close").onclick = () => getElement("viewer").close();
  getElement("viewer").onclose = focusEnlargedCard;
  getElement("viewer-image").onclick = toggleZoom;
  for (const button of document.querySelectorAll(".toggle-boxes")) button.addEventListener("click", toggleBoxes);
  window.onkeydown = event => {
    if (event.target.type === "search" || event.ctrlKey || event.metaKey || event.altKey) return;
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step && getElement("viewer").open) enlargeImage(view.enlargedIndex + step);
    if (event.key.toLowerCase() === "h") toggleBoxes();
  };
  getElement("print").onclick = async () => {
    renderImages(0, MAX_PRINTED_IMAGES, Infinity);
    await Promise.allSettled([...getElement("cards").querySelectorAll("img")].map(image => image.decode()));
    print();
  };
  window.onafterprint = () => showPage(view.page);
  window.onresize = () => drawPlot(view.matches, view.tower);
}

function initializePage() {
  document.title = getElement("title").textContent = `Insulator inspection: ${summary.flight}`;
  getElement("classes").append(...Object.keys(summary.defects).map(label =>
    createElement("label", {}, createElement("input", { type: "checkbox", value: label, defaultChecked: true }), " ", label)));
  getElement("locations").hidden = !summary.towers.length;
  getElement("comparison").hidden = !summary.previous;
  getElement("comparison-title").textContent = `Compared with ${summary.previous?.flight}`;
  prepareImages();
  renderNotices();
  addEventHandlers();
  const saved = history.state?.written === summary.written ? history.state : { status: summary.statuses.defect ? "defect" : null, tower: null };
  const inputs = getElement("filters").querySelectorAll("input");
  for (const [index, properties] of (saved.inputs ?? []).entries()) Object.assign(inputs[index], properties);
  Object.assign(view, { status: saved.status, tower: saved.tower });
  applyFilters(saved.page);
}

initializePage();
