// The side panel's description of the selected box and its image.
import { report } from "./api.js";
import { setPriority, settleConflict } from "./decisions.js";
import { createElement, createNote, formatTime, getElement, joinFields, setOptionalText, updateChildren } from "./dom.js";
import { addSelectionListener, displayItem, enqueueForSelection, selectionId } from "./selection.js";

let scrolledState = "";

const formatScore = box => box.score === null ? "drawn" : `score ${box.score.toFixed(2)}`;
const formatAuthorship = ({ author, time }) => [author, time && new Date(time).toLocaleString()].filter(Boolean).join(", ");
const describeEvent = entry => [entry.text, createNote(` ${formatAuthorship(entry)}`)];
const sortBoxes = boxes => boxes.toSorted((first, second) => Number(second.role === "defect") - Number(first.role === "defect"));

export function selectNextBox() {
  enqueueForSelection((image, box) => {
    const boxes = sortBoxes(image.boxes);
    if (boxes.length) displayItem(image, boxes[(boxes.indexOf(box) + 1) % boxes.length].id);
  });
}

function renderConflicts(conflicts) {
  updateChildren(getElement("conflicts"), conflicts, () => conflicts.map(entries => createElement("div", { className: "question" },
    "These decisions disagree. Which one is right?",
    ...entries.map(entry => createElement("button", { onclick: () => settleConflict(entries, entry) }, ...describeEvent(entry))))));
}

function renderDefect(box) {
  const isContradicted = box.status === "open" && Boolean(box.closure);
  Object.assign(getElement("closure"), { hidden: !box.closure, className: isContradicted ? "question" : "" });
  getElement("closure-text").textContent = box.closure;
  getElement("keep-closed").hidden = !isContradicted;
  getElement("close-section").hidden = box.status !== "open";
  setOptionalText("known-defect", box.status === "open" && box.earlier_flight && `Open since the flight ${box.earlier_flight}`);
  getElement("link-question").hidden = !box.has_link_candidates;
  getElement("history-section").hidden = !box.history.length;
  updateChildren(getElement("history"), box.history, () => box.history.map(entry => createElement("li", {}, ...describeEvent(entry))));
  updateChildren(getElement("priorities"), box.priority, () => [...report.priorities, null].map(priority => createElement("button",
    { value: priority ?? "", ariaPressed: String(priority === box.priority), onclick: () => setPriority(() => priority) }, priority ?? "none")));
}

function renderBox(image, box) {
  const location = box.insulator_number ? `on insulator ${box.insulator_number}` : box.role === "defect" && "on no insulator";
  const state = { mistake: "mistake", repaired: "repaired" }[box.status] ?? box.state;
  getElement("box-name").textContent = `${box.label} ${box.number}`;
  Object.assign(getElement("box-state"), { className: `badge ${state}`, textContent: state });
  getElement("box-details").textContent = getElement("box-details").title = joinFields(
    box.defect_id, image.is_current && formatScore(box), image.is_current && location,
    box.is_propagated && state === box.state && "decided in another view", !image.is_current && box.last_seen && `last seen ${box.last_seen.slice(0, 10)}`);
  getElement("actions").dataset.state = box.state;
  getElement("next-label").textContent = box.state === "unreviewed" ? "Skip" : "Next";
  if (box.role === "defect") renderDefect(box);
}

function renderImage(image, selectedBox) {
  const boxes = sortBoxes(image.boxes).map(({ id, label, role, number, state, score }) => ({ id, label, role, number, state, score }));
  updateChildren(getElement("boxes"), [boxes, selectedBox?.id], () => boxes.map(box => createElement("button",
    { className: `${box.role} ${box.state}`, value: box.id, ariaPressed: String(box.id === selectedBox?.id), onclick: () => enqueueForSelection(current => displayItem(current, box.id)) },
    `${box.label} ${box.number} `, createNote(joinFields(formatScore(box), box.state)))));
  getElement("image-status").textContent = joinFields(image.status, image.is_fully_checked && "fully checked");
  getElement("mark-image").hidden = image.is_fully_checked;
  getElement("unmark-image").hidden = !image.is_fully_checked;
}

function renderPanel(image, box) {
  const caption = image ? joinFields(!image.is_current && `Flight ${image.flight}`, box?.tower ?? image.tower, image.name, formatTime(image.capture_time)) : "";
  Object.assign(getElement("caption"), { textContent: caption, title: caption });
  document.body.classList.toggle("is-earlier", image?.is_current === false);
  document.body.classList.toggle("has-box", Boolean(box));
  getElement("defect").hidden = getElement("defect-details").hidden = box?.role !== "defect";
  const state = `${selectionId} ${box?.closure}`; // both are shown at the top
  if (scrolledState !== state) getElement("panel").scrollTop = 0;
  scrolledState = state;
  renderConflicts(image?.conflicts ?? []);
  if (image) renderImage(image, box);
  if (box) renderBox(image, box);
}

addSelectionListener(renderPanel);
