// The queue, the selection and the commands. Tasks run one at a time, and the page shows only what the server has stored.
import { fetchJson, fetchResponse, getBoxUrl, postOperation } from "./api.js";
import { BitmapCache, fetchBitmap } from "./bitmaps.js";
import { compareDefects } from "./comparison.js";
import { attachGestures } from "./gestures.js";
import * as panel from "./panel.js";
import { parseCorrections, renderPlacement } from "./placement.js";
import { Viewer } from "./viewer.js";

const { getElement } = panel;
const MATCHES_PER_ROW = 3, LOOKAHEAD_COUNT = 20, MAX_UNDO_STEPS = 500, ZOOM_STEP = 1.5;
const MATCH_DELAY_MS = 100; // so that proposals do not compete with drawing the image
const PROGRESS_DELAY_MS = 300;
const EMPTY_QUEUE_MESSAGES = { questions: "No question is open.", register: "The register has no such defect." };
const COMMANDS_BY_KEY = {
  c: "confirmBox", x: "dismissBox", u: "undoOperation", arrowleft: "showPrevious", arrowright: "showNext", b: "selectNextBox",
  p: "cyclePriority", t: "focusComment", m: "mergeFirstMatch", s: "splitObservation", d: "toggleDrawing", escape: "stopDrawing",
  h: "toggleBoxes", z: "toggleZoom", "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", r: "dismissRemaining", f: "toggleFullyChecked",
  l: "compareWithEarlier", "?": "showHelp",
};
const REPEATABLE_COMMANDS = new Set(["showPrevious", "showNext", "zoomIn", "zoomOut"]);

const viewer = new Viewer(getElement("viewer")), bitmaps = new BitmapCache();
const filterForm = getElement("filters"), commentInput = getElement("comment");
const queue = { items: [], index: 0, filters: {} }; // a snapshot of [image key, box ID], so that "n of N" stays stable
const undoStack = JSON.parse(sessionStorage.getItem("undoStack")) ?? [];
const unsavedComments = new Map(); // by defect ID, until the server has stored them
const proposals = { matches: [], visibleCount: 0, timer: 0 };
let report, lastTask = Promise.resolve(), pendingTaskCount = 0, progressTimer = 0;

function enqueueTask(task) {
  document.body.ariaBusy = String(++pendingTaskCount > 0);
  lastTask = lastTask.then(task)
    .catch(error => panel.showStatus(error.message, true))
    .finally(() => { document.body.ariaBusy = String(--pendingTaskCount > 0); });
}

/** Run `task(image, box)`, unless the selection changes first: a key must never decide on a box that was not displayed. */
function enqueueForSelection(task) {
  const imageKey = viewer.image?.key, boxId = viewer.selectedBoxId;
  enqueueTask(() => imageKey && viewer.image?.key === imageKey && viewer.selectedBoxId === boxId && task(viewer.image, viewer.selectedBox));
}

function loadBitmap(image) {
  if (!image.width) return panel.setOptionalText("viewer-message", "The report has no image of this defect.");
  const nextKeys = queue.items.slice(queue.index + 1, queue.index + 1 + LOOKAHEAD_COUNT).map(([imageKey]) => imageKey);
  const entry = bitmaps.loadImage(image, nextKeys), isDisplayed = () => viewer.image?.key === image.key;
  const showBitmap = bitmap => {
    viewer.bitmap = bitmap;
    viewer.requestRender();
  };
  showBitmap(entry.bitmap);
  panel.setOptionalText("viewer-message", entry.bitmap ? "" : "Loading the full resolution…");
  if (entry.bitmap) return;
  fetchBitmap(`api/images/${image.key}/preview`).then(preview => isDisplayed() && !viewer.bitmap && showBitmap(preview), () => {});
  entry.promise.then(bitmap => {
    if (!isDisplayed()) return;
    showBitmap(bitmap);
    panel.setOptionalText("viewer-message", "");
  }, error => {
    if (!isDisplayed()) return;
    panel.setOptionalText("viewer-message", `Preview only. ${error.message}`);
    loadPatch(image, viewer.selectedBox).catch(() => {});
  });
}

/** Without the source file, lay the stored crop of a defect over the preview, which is too coarse to show it. */
async function loadPatch(image, box) {
  if (box?.role !== "defect") return;
  const response = await fetchResponse(`${getBoxUrl(image.key, box.id)}/crop?view=wide`);
  const bitmap = await createImageBitmap(await response.blob());
  viewer.patch = { imageKey: image.key, bitmap, xyxy: JSON.parse(response.headers.get("X-Window")) };
  viewer.requestRender();
}

/** Show the number of open questions. It takes a pass over the register, so it waits for a pause in the decisions. */
function refreshQuestionCount() {
  clearTimeout(progressTimer);
  progressTimer = setTimeout(async () => {
    const { question_count: count } = await fetchJson("api/progress").catch(() => ({ question_count: 0 }));
    panel.setOptionalText("show-questions", count ? panel.formatCount(count, "question") : "");
  }, PROGRESS_DELAY_MS);
}

function renderProposals() {
  panel.renderMatches(proposals.matches, proposals.visibleCount, openObservation, mergeWithMatch);
}

const fetchMatches = (image, box) => fetchJson(`${getBoxUrl(image.key, box.id)}/matches`);

function loadProposals(image, box) {
  clearTimeout(proposals.timer);
  Object.assign(proposals, { matches: [], visibleCount: MATCHES_PER_ROW, timer: 0 });
  renderProposals();
  if (!["open", "unreviewed"].includes(box?.status)) return;
  const timer = setTimeout(async () => {
    const { others } = await fetchMatches(image, box).catch(() => ({ others: [] }));
    if (timer !== proposals.timer) return;
    proposals.matches = others;
    renderProposals();
  }, MATCH_DELAY_MS);
  proposals.timer = timer;
}

function displayImage(image, boxId, movesView) {
  const previousKey = viewer.image?.key, previousDefectId = viewer.selectedBox?.defect_id;
  Object.assign(viewer, { image, selectedBoxId: boxId, draftXyxy: null });
  const box = viewer.selectedBox;
  if (image && (image.key !== previousKey || (movesView && !(viewer.bitmap?.width >= image.width)))) loadBitmap(image);
  if (movesView || image?.key !== previousKey) box ? viewer.focusBox(box) : viewer.fitImage();
  viewer.requestRender();
  if (document.activeElement !== commentInput || box?.defect_id !== previousDefectId) {
    commentInput.value = unsavedComments.get(box?.defect_id) ?? box?.comment ?? "";
  }
  const formatNumber = number => number.toLocaleString("en");
  getElement("position").textContent = `${formatNumber(Math.min(queue.index + 1, queue.items.length))} of ${formatNumber(queue.items.length)}`;
  panel.renderImage(image, boxId, selectedBox => selectBox(selectedBox, true));
  panel.renderSelection(image, box, openObservation);
  panel.renderConflicts(image?.conflicts ?? [], settleConflict);
  if (box?.defect_id !== previousDefectId) getElement("close-form").elements.note.value = "";
  renderPlacement(image, box);
  loadProposals(image, box);
}

const fetchImage = imageKey => fetchJson(`api/images/${imageKey}`);
const showBox = async (imageKey, boxId, movesView) => displayImage(await fetchImage(imageKey), boxId, movesView);
const openObservation = observation => enqueueTask(() => showBox(observation.image_key, observation.box_id, true));

function selectBox(box, movesView) {
  enqueueForSelection(image => displayImage(image, box.id, movesView));
}

async function showQueueItem(index) {
  if (!queue.items[index]) return;
  const [imageKey, boxId] = queue.items[index], image = await fetchImage(imageKey);
  queue.index = index;
  displayImage(image, boxId, true);
}

/** Go to the next item, skipping those that were decided since the queue was loaded. */
async function advanceQueue() {
  let image;
  for (let index = queue.index + 1; index < queue.items.length; index++) {
    const [imageKey, boxId] = queue.items[index];
    if (image?.key !== imageKey) image = await fetchImage(imageKey);
    const skipsDecided = queue.filters.view === "detections" && queue.filters.state === "unreviewed";
    if (!skipsDecided || image.boxes.find(box => box.id === boxId)?.state === "unreviewed") {
      queue.index = index;
      displayImage(image, boxId, true);
      return true;
    }
  }
  return false;
}

async function loadQueue() {
  const filters = Object.fromEntries(new FormData(filterForm));
  for (const element of filterForm.querySelectorAll("[data-view]")) element.hidden = element.dataset.view !== filters.view;
  const query = new URLSearchParams({ ...filters, min_score: String(filters.min_score || 0) });
  Object.assign(queue, { items: await fetchJson(`api/queue?${query}`), index: 0, filters });
  history.replaceState(null, "", `#${query}`);
  if (queue.items.length) return showQueueItem(0);
  displayImage(null, null, true);
  panel.setOptionalText("viewer-message", EMPTY_QUEUE_MESSAGES[String(filters.view)] ??
    "Nothing matches these filters. Choose another state, Images to look for missed defects, or Register for the open defects.");
}

/** Store `operation`, and display its outcome. `advances` goes on to the next item if the queue's own item was decided. */
async function saveOperation(image, operation, description, advances = false) {
  const boxId = viewer.selectedBoxId;
  let response;
  panel.showStatus("Saving…");
  try {
    response = await postOperation({ image_key: image.key, ...operation }, image.revision);
  } catch (error) {
    displayImage(error.status === 409 ? await fetchImage(image.key) : image, boxId, false);
    throw new Error(`Not saved. ${error.message}`, { cause: error });
  }
  const [queueImageKey, queueBoxId] = queue.items[queue.index] ?? [];
  undoStack.push({ operationId: response.operation_id, imageKey: image.key, boxId, description, queueImageKey, queueBoxId });
  sessionStorage.setItem("undoStack", JSON.stringify(undoStack.slice(-MAX_UNDO_STEPS)));
  panel.showStatus(`Saved: ${description}`);
  refreshQuestionCount();
  const isQueueItem = queueImageKey === image.key && queueBoxId === (operation.type === "mark" ? null : boxId);
  if (advances && isQueueItem) {
    if (await advanceQueue()) return;
    panel.showStatus(`Saved: ${description}. End of the queue`);
  }
  await showBox(image.key, operation.type === "draw" ? response.box_id : boxId, false);
}

/** Ask whether the selected box is one of `candidates`, and store the answers. Resolves to whether all were answered. */
async function askAboutCandidates(candidates) {
  const remaining = [...candidates], boxId = viewer.selectedBoxId;
  while (remaining.length) {
    const { isSame, candidate } = await compareDefects(viewer.image, viewer.selectedBox, remaining);
    if (!candidate) return false;
    if (isSame) {
      const operation = { type: "merge", box_id: boxId, other_image_key: candidate.image_key, other_box_id: candidate.box_id };
      await saveOperation(viewer.image, operation, `same as ${candidate.defect_id}`);
      return true;
    }
    await saveOperation(viewer.image, { type: "distinguish", box_id: boxId, other_defect_ids: [candidate.defect_id] }, `not ${candidate.defect_id}`);
    remaining.splice(remaining.indexOf(candidate), 1);
  }
  return true;
}

/** Put the earlier flights' defects to the reviewer, and go on in the queue once nothing is left to ask about the box. */
async function compareWithEarlier() {
  const { image, selectedBox: box } = viewer;
  if (!box?.has_link_candidates || !await askAboutCandidates((await fetchMatches(image, box)).earlier)) return;
  const [queueImageKey, queueBoxId] = queue.items[queue.index] ?? [];
  if (queueImageKey === image.key && queueBoxId === box.id && viewer.selectedBox.state === "confirmed" && !viewer.selectedBox.closure) await advanceQueue();
}

function decideBox(state, label) {
  enqueueForSelection(async (image, box) => {
    if (!box) return;
    // Under another class the defect may have other candidates, which the count of questions then shows.
    const asksAboutLinks = state === "confirmed" && box.has_link_candidates && (label ?? box.label) === box.label;
    await saveOperation(image, { type: "decide", box_id: box.id, state, label },
      `${label ?? box.label} ${state === "dismissed" && box.score === null ? "deleted" : state}`, !asksAboutLinks);
    if (asksAboutLinks) await compareWithEarlier();
  });
}

function settleConflict(entries, chosen) {
  const operation = { type: "settle", event_ids: entries.map(entry => entry.event_id), chosen_event_id: chosen.event_id };
  enqueueForSelection(image => saveOperation(image, operation, chosen.text));
}

function closeDefect({ reason, date, note }) {
  enqueueForSelection((image, box) => saveOperation(image, { type: "close", box_id: box.id, reason, date, note },
    `${box.defect_id} ${reason === "repaired" ? `repaired on ${date}` : "closed as a mistake"}`));
}

function mergeWithMatch(match) {
  enqueueForSelection((image, box) => saveOperation(image,
    { type: "merge", box_id: box.id, other_image_key: match.image_key, other_box_id: match.box_id }, `merged with ${match.name}`, true));
}

function setPriority(getPriority) {
  enqueueForSelection((image, box) => {
    if (box?.role !== "defect") return;
    const priority = getPriority(box.priority);
    return saveOperation(image, { type: "edit", box_id: box.id, priority }, `priority ${priority ?? "not set"}`);
  });
}

function saveComment() {
  const { image, selectedBox: box } = viewer, comment = unsavedComments.get(box?.defect_id);
  if (comment === undefined) return;
  enqueueTask(async () => {
    if (!unsavedComments.has(box.defect_id)) return;
    try {
      await saveOperation(image, { type: "edit", box_id: box.id, comment }, "comment");
    } catch (error) {
      if (error.cause?.status !== 409 || !viewer.selectedBox?.comment) throw error;
      commentInput.value = `${viewer.selectedBox.comment}\n${comment}`;
      unsavedComments.set(box.defect_id, commentInput.value);
      commentInput.focus();
      throw new Error("Not saved. Another tab changed the comment. Both texts are shown, and Enter saves them.", { cause: error });
    }
    if (unsavedComments.get(box.defect_id) === comment) unsavedComments.delete(box.defect_id);
  });
}

async function undoOperation() {
  const step = undoStack.at(-1);
  if (!step) return panel.showStatus("Nothing to undo");
  const popStep = () => {
    undoStack.pop();
    sessionStorage.setItem("undoStack", JSON.stringify(undoStack.slice(-MAX_UNDO_STEPS)));
  };
  try {
    // An undo is checked against the stored values, so it needs no base revision.
    await postOperation({ type: "undo", operation_id: step.operationId }, Number.MAX_SAFE_INTEGER);
  } catch (error) {
    if (error.status === 409) popStep();
    throw error;
  }
  popStep();
  refreshQuestionCount();
  const index = queue.items.findIndex(([imageKey, boxId]) => imageKey === step.queueImageKey && boxId === step.queueBoxId);
  if (index >= 0) queue.index = index;
  panel.showStatus(`Undone: ${step.description}`);
  await showBox(step.imageKey, step.boxId, step.boxId !== viewer.selectedBoxId);
}

async function exportReport() {
  getElement("export-status").textContent = "Updating the report's files…";
  getElement("export-links").hidden = true;
  getElement("exports").showModal();
  try {
    await lastTask;
    const { confirmed, unreviewed, question_count: questionCount } = await fetchJson("api/export", { method: "POST" });
    getElement("export-status").textContent = `Written to the report's directory: ${panel.formatCount(confirmed, "open defect")}.` +
      (unreviewed ? ` Not on the list: ${panel.formatCount(unreviewed, "unreviewed detection")}.` : "") +
      (questionCount ? ` Still to answer: ${panel.formatCount(questionCount, "question")}.` : "");
    getElement("export-links").hidden = false;
  } catch (error) {
    getElement("export-status").textContent = `Not written. ${error.message}`;
  }
}

function setDrawing(isDrawing) {
  viewer.isDrawing = isDrawing;
  viewer.canvas.style.cursor = isDrawing ? "crosshair" : "";
  panel.setPressed("toggleDrawing", isDrawing);
  if (isDrawing && viewer.hidesBoxes) commands.toggleBoxes();
  viewer.requestRender();
}

function chooseClass(label) {
  if (viewer.isDrawing) getElement("drawn-label").value = label;
  else decideBox("confirmed", label);
}

const commands = {
  confirmBox: () => decideBox("confirmed"),
  dismissBox: () => decideBox("dismissed"),
  undoOperation: () => enqueueTask(undoOperation),
  showPrevious: () => enqueueTask(() => showQueueItem(Math.max(queue.index - 1, 0))),
  showNext: () => enqueueTask(() => showQueueItem(Math.min(queue.index + 1, queue.items.length - 1))),
  selectNextBox: () => enqueueForSelection((image, box) =>
    image.boxes.length && displayImage(image, image.boxes[(image.boxes.indexOf(box) + 1) % image.boxes.length].id, true)),
  cyclePriority: () => setPriority(priority => report.priorities[report.priorities.indexOf(priority) + 1] ?? null),
  focusComment: () => commentInput.focus(),
  mergeFirstMatch: () => proposals.matches.length && mergeWithMatch(proposals.matches[0]),
  splitObservation: () => enqueueForSelection((image, box) => box && saveOperation(image, { type: "split", box_id: box.id }, "split off")),
  dismissRemaining: () => enqueueForSelection(image => saveOperation(image, { type: "dismiss_remaining" }, "the rest dismissed", queue.filters.view === "detections")),
  toggleFullyChecked: () => enqueueForSelection(image => saveOperation(image,
    { type: "mark", is_fully_checked: !image.is_fully_checked }, image.is_fully_checked ? "not fully checked" : "fully checked", !image.is_fully_checked)),
  compareWithEarlier: () => enqueueForSelection(compareWithEarlier),
  reopenDefect: () => enqueueForSelection((image, box) => saveOperation(image, { type: "reopen", box_id: box.id }, `${box.defect_id} reopened`)),
  keepClosed: () => closeDefect(viewer.selectedBox.closure_record),
  showQuestions: () => {
    filterForm.elements.view.value = "questions";
    filterForm.elements.tower.value = "";
    enqueueTask(loadQueue);
  },
  toggleDrawing: () => setDrawing(!viewer.isDrawing),
  stopDrawing: () => setDrawing(false),
  toggleBoxes: () => {
    viewer.hidesBoxes = !viewer.hidesBoxes;
    panel.setPressed("toggleBoxes", viewer.hidesBoxes);
    viewer.requestRender();
  },
  toggleZoom: () => viewer.isFitted && viewer.selectedBox ? viewer.focusBox(viewer.selectedBox) : viewer.fitImage(),
  zoomIn: () => viewer.transformView(ZOOM_STEP),
  zoomOut: () => viewer.transformView(1 / ZOOM_STEP),
  showExports: exportReport,
  showHelp: () => getElement("help").showModal(),
};

function handleKey(event) {
  if (event.target === commentInput && !event.isComposing && (event.key === "Escape" || (event.key === "Enter" && !event.shiftKey))) {
    event.preventDefault();
    return viewer.canvas.focus({ preventScroll: true });
  }
  if (event.target.matches("input, textarea, select") || document.querySelector("dialog[open]") || event.altKey) return;
  const key = event.key.toLowerCase(), hasModifier = event.ctrlKey || event.metaKey;
  const command = hasModifier ? key === "z" && !event.shiftKey && "undoOperation" : COMMANDS_BY_KEY[key];
  const label = !hasModifier && /^[1-9]$/.test(key) && report.classes[key - 1]?.label;
  if (!command && !label) return;
  event.preventDefault();
  if (event.repeat && (pendingTaskCount || !REPEATABLE_COMMANDS.has(command))) return;
  if (label) chooseClass(label);
  else commands[command]();
}

function addFormHandlers() {
  const addSubmitHandler = (id, handler) => getElement(id).addEventListener("submit", event => {
    event.preventDefault();
    viewer.canvas.focus({ preventScroll: true });
    handler(Object.fromEntries(new FormData(event.target)), event.submitter);
  });
  const today = new Date(), { date } = getElement("close-form").elements;
  date.valueAsDate = new Date(Date.UTC(today.getFullYear(), today.getMonth(), today.getDate()));
  addSubmitHandler("filters", () => {});
  addSubmitHandler("close-form", (fields, button) => closeDefect({ ...fields, reason: button.value }));
  addSubmitHandler("merge-form", fields => enqueueForSelection(async () =>
    askAboutCandidates([await fetchJson(`api/defect?${new URLSearchParams({ id: fields.defect_id })}`)])));
  addSubmitHandler("placement-form", fields => enqueueForSelection((image, box) =>
    saveOperation(image, { type: "place", box_id: box.id, corrections: parseCorrections(fields) }, "string and disc")));
  addSubmitHandler("tower-form", ({ tower }) => enqueueForSelection(image =>
    saveOperation(image, { type: "assign", tower: tower.trim() || null }, `image moved to ${tower.trim() || "the tower at its position"}`)));
}

function addEventHandlers() {
  window.onkeydown = handleKey;
  addFormHandlers();
  for (const button of document.querySelectorAll("[data-command]")) button.addEventListener("click", commands[button.getAttribute("data-command")]);
  attachGestures(viewer, {
    onSelect: box => selectBox(box, false),
    onMove: xyxy => enqueueForSelection((image, box) => saveOperation(image, { type: "move", box_id: box.id, xyxy }, "box moved")),
    onDraw: xyxy => enqueueForSelection(image => {
      const label = getElement("drawn-label").value;
      return saveOperation(image, { type: "draw", label, xyxy }, `${label} drawn`).finally(commands.stopDrawing);
    }),
  });
  filterForm.onchange = () => enqueueTask(loadQueue);
  getElement("priority").onchange = ({ target: { value } }) => setPriority(() => value || null);
  // After a choice with the pointer, letters are commands again, and not the select's type-ahead.
  let isPointerInput = false;
  for (const type of ["pointerdown", "keyup"]) addEventListener(type, () => isPointerInput = type === "pointerdown");
  addEventListener("change", ({ target }) => isPointerInput && target instanceof HTMLSelectElement && viewer.canvas.focus({ preventScroll: true }));
  commentInput.oninput = () => {
    unsavedComments.set(viewer.selectedBox.defect_id, commentInput.value);
    panel.showStatus("Enter saves the comment");
  };
  commentInput.onblur = saveComment;
  window.onbeforeunload = event => { if (unsavedComments.size) event.preventDefault(); };
  getElement("more-matches").onclick = () => {
    proposals.visibleCount *= 4;
    renderProposals();
  };
  document.onvisibilitychange = () => {
    // The reviewer may open the report's files next. A failure is reported by the next export.
    if (document.hidden) fetch("api/export", { method: "POST", keepalive: true }).catch(() => {});
    else enqueueForSelection(image => showBox(image.key, viewer.selectedBoxId, false)); // another tab may have changed it
  };
}

enqueueTask(async () => {
  report = await fetchJson("api/report");
  panel.renderReport(report, chooseClass);
  for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
    const input = filterForm.elements.namedItem(name);
    if (input && (!input.options || [...input.options].some(option => option.value === value))) input.value = value;
  }
  addEventHandlers();
  await loadQueue();
  refreshQuestionCount();
  // Delayed, because the server's scan of every source file would slow the first image of a large report.
  setTimeout(async () => {
    const { count, examples } = await fetchJson("api/missing-files");
    panel.setOptionalText("missing-files", count
      ? `${panel.formatCount(count, "source file")} not found, such as ${examples[0]}. Restart insulator-review with --photos DIR to see them at full resolution.`
      : "");
  }, 1000);
});
