// Renders everything around the viewer. Users' text reaches the page only as text nodes.
import { getBoxUrl } from "./api.js";

/** @returns {any} The type of an element follows from its ID, which the type checker cannot see. */
export const getElement = id => document.getElementById(id);
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatTime = time => time?.slice(0, 19).replace("T", " ");

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function setOptionalText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

export function showStatus(text, isError = false) {
  Object.assign(getElement("status"), { textContent: text, className: isError ? "error" : "" });
}

export function setPressed(command, isPressed) {
  document.querySelector(`[data-command=${command}]`).ariaPressed = isPressed;
}

export function renderReport(report, onChooseClass) {
  const { tower, label } = getElement("filters").elements, createOption = value => new Option(value, value);
  document.title = getElement("title").textContent = `Review: ${report.flight}`;
  for (const name of report.towers) tower.append(createOption(name));
  for (const name of [...report.towers, ...report.other_towers]) getElement("tower-names").append(createOption(name));
  for (const select of [label, getElement("drawn-label")]) select.append(...report.classes.map(entry => createOption(entry.label)));
  getElement("priority").append(...report.priorities.map(createOption));
  getElement("classes").append(...report.classes.map((entry, index) => createElement("button",
    { value: entry.label, title: `Confirm as ${entry.label}`, onclick: () => onChooseClass(entry.label) },
    `${entry.label} `, index < 9 && createElement("kbd", {}, `${index + 1}`))));
  getElement("scope").textContent = report.scope;
  getElement("changes-link").hidden = !report.has_comparison;
}

const formatBoxName = box => box.role === "defect" ? `${box.number} · ${box.label}` : `${box.label} ${box.number}`;
const formatBoxScore = box => box.score === null ? "drawn" : `score ${box.score.toFixed(2)}`;

function createCropFigure(observation, isCurrent, onOpen, ...children) {
  // The coordinates are in the URL so that the browser does not reuse the crop of a box that has moved.
  const source = `${getBoxUrl(observation.image_key, observation.box_id)}/crop?${observation.xyxy}`;
  const title = `${observation.flight}, ${observation.name}: ${observation.label}, ${observation.state}`;
  return createElement("figure", { className: observation.state, title },
    createElement("button", { className: "crop", ariaPressed: isCurrent, onclick: () => onOpen(observation) },
      observation.has_image ? createElement("img", { src: source, alt: title, loading: "lazy" }) : "No image"), ...children);
}

const formatAuthorship = ({ author, time }) => [author, time && new Date(time).toLocaleString()].filter(Boolean).join(", ");
const describeEvent = entry => [entry.text, createElement("span", { className: "quiet" }, ` ${formatAuthorship(entry)}`)];

function renderClosure(box) {
  const isContradicted = box.status === "open" && Boolean(box.closure);
  Object.assign(getElement("closure"), { hidden: !box.closure, className: isContradicted ? "question" : "" });
  getElement("closure-text").textContent = box.closure;
  getElement("keep-closed").hidden = !isContradicted;
  getElement("close-section").hidden = box.status !== "open";
  getElement("link-question").hidden = !box.has_link_candidates;
}

/** Show each conflict as a choice between its events. */
export function renderConflicts(conflicts, onChoose) {
  getElement("conflicts").replaceChildren(...conflicts.map(entries => createElement("div", { className: "question" },
    "These decisions disagree. Which one is right?",
    ...entries.map(entry => createElement("button", { onclick: () => onChoose(entries, entry) }, ...describeEvent(entry))))));
}

function renderDefect(image, box, onOpen) {
  getElement("defect-id").textContent = box.defect_id;
  getElement("history-section").hidden = !box.history.length;
  getElement("history").replaceChildren(...box.history.map(entry => createElement("li", {}, ...describeEvent(entry))));
  getElement("priority").value = box.priority ?? "";
  getElement("observations-section").hidden = box.observation_count < 2;
  getElement("observations-title").textContent = formatCount(box.observation_count, "observation");
  getElement("observations").replaceChildren(...box.observations.map(observation =>
    createCropFigure(observation, observation.image_key === image.key, onOpen)));
}

export function renderSelection(image, box, onOpen) {
  getElement("selection").hidden = !box;
  if (!box) return;
  const location = box.insulator_number ? `on insulator ${box.insulator_number}` : box.role === "defect" && "insulator not found";
  const state = box.status === "mistake" ? "closed as a mistake" : box.state + (box.is_propagated ? " in another view" : "");
  const captionFields = image.width ? [state, formatBoxScore(box), location] : [state];
  if (!image.is_current && box.last_seen) captionFields.push(`last seen ${box.last_seen.slice(0, 10)}`);
  getElement("box-title").className = box.state;
  getElement("box-title").replaceChildren(formatBoxName(box), " ", createElement("span", { className: "quiet" }, captionFields.filter(Boolean).join(" · ")));
  renderClosure(box);
  for (const button of getElement("classes").children) button.ariaPressed = button.value === box.label;
  getElement("defect").hidden = box.role !== "defect";
  if (box.role === "defect") renderDefect(image, box, onOpen);
}

export function renderImage(image, selectedBoxId, onSelect) {
  const captionParts = image ? [!image.is_current && `Flight ${image.flight}`, image.name, image.tower, formatTime(image.capture_time)] : [];
  document.body.classList.toggle("is-earlier", image?.is_current === false);
  getElement("caption").textContent = getElement("caption").title = captionParts.filter(Boolean).join(" · ");
  getElement("image-section").hidden = getElement("tools").hidden = !image;
  if (!image) return;
  const list = getElement("boxes"), hadFocus = list.contains(document.activeElement);
  const boxes = image.boxes.toSorted((first, second) => Number(second.role === "defect") - Number(first.role === "defect"));
  list.replaceChildren(...boxes.map(box => createElement("button",
    { className: box.state, ariaPressed: box.id === selectedBoxId, onclick: () => onSelect(box) },
    `${formatBoxName(box)} `, createElement("span", { className: "quiet" }, `${formatBoxScore(box)} · ${box.state}`))));
  if (hadFocus) list.querySelector("[aria-pressed=true]")?.focus();
  getElement("image-status").textContent = image.status;
  setPressed("toggleFullyChecked", image.is_fully_checked);
  const counts = ["open", "repaired", "dismissed", "unreviewed"].map(status => `${(image.status_counts[status] ?? 0).toLocaleString("en")} ${status}`);
  getElement("progress").textContent = `Defects in the report: ${counts.join(", ")}`;
}

export function renderMatches(matches, visibleCount, onOpen, onMerge) {
  getElement("matches-section").hidden = !matches.length;
  getElement("more-matches").hidden = matches.length <= visibleCount;
  getElement("matches").replaceChildren(...matches.slice(0, visibleCount).map((match, index) => createCropFigure(match, false, onOpen,
    createElement("figcaption", {}, match.closure ? "repaired" : match.state === "confirmed" ? match.defect_id : match.state),
    createElement("button", { className: "merge", onclick: () => onMerge(match) }, "Merge ", index === 0 && createElement("kbd", {}, "M")))));
}
