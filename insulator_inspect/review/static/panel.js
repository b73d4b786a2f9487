// Renders everything around the viewer. Users' text reaches the page only as text nodes.
import { getBoxUrl } from "./api.js";

export const getElement = id => document.getElementById(id);
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function createElement(tag, properties, ...children) {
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
  const title = `${observation.name}: ${observation.label}, ${observation.state}`;
  return createElement("figure", { className: observation.state, title },
    createElement("button", { className: "crop", ariaPressed: isCurrent, onclick: () => onOpen(observation) },
      createElement("img", { src: source, alt: title, loading: "lazy" })), ...children);
}

function renderDefect(image, box, onOpen) {
  getElement("defect-id").textContent = box.defect_id;
  getElement("priority").value = box.priority ?? "";
  getElement("observations-section").hidden = box.observation_count < 2;
  getElement("observations-title").textContent = formatCount(box.observation_count, "observation");
  getElement("observations").replaceChildren(...(box.observation_count < 2 ? [] : box.observations).map(observation =>
    createCropFigure(observation, observation.image_key === image.key, onOpen)));
}

export function renderSelection(image, box, onOpen) {
  getElement("selection").hidden = !box;
  if (!box) return;
  const location = box.insulator_number ? `on insulator ${box.insulator_number}` : box.role === "defect" && "insulator not found";
  const facts = [box.state + (box.is_propagated ? " in another frame" : ""), formatBoxScore(box), location];
  getElement("box-title").className = box.state;
  getElement("box-title").replaceChildren(formatBoxName(box), " ", createElement("span", { className: "quiet" }, facts.filter(Boolean).join(" · ")));
  for (const button of getElement("classes").children) button.ariaPressed = button.value === box.label;
  getElement("defect").hidden = box.role !== "defect";
  if (box.role === "defect") renderDefect(image, box, onOpen);
}

export function renderImage(image, selectedBoxId, onSelect) {
  const captionParts = image ? [image.name, image.tower, image.capture_time?.slice(0, 19).replace("T", " ")] : [];
  getElement("caption").textContent = getElement("caption").title = captionParts.filter(Boolean).join(" · ");
  getElement("image-section").hidden = getElement("tools").hidden = !image;
  if (!image) return;
  const list = getElement("boxes"), hadFocus = list.contains(document.activeElement);
  const boxes = image.boxes.toSorted((first, second) => (second.role === "defect") - (first.role === "defect"));
  list.replaceChildren(...boxes.map(box => createElement("button",
    { className: box.state, ariaPressed: box.id === selectedBoxId, onclick: () => onSelect(box) },
    `${formatBoxName(box)} `, createElement("span", { className: "quiet" }, `${formatBoxScore(box)} · ${box.state}`))));
  if (hadFocus) list.querySelector("[aria-pressed=true]")?.focus();
  getElement("image-status").textContent = image.status;
  setPressed("toggleFullyChecked", image.is_fully_checked);
  getElement("progress").textContent = "Defect detections in the report: " +
    ["confirmed", "dismissed", "unreviewed"].map(state => `${(image.state_counts[state] ?? 0).toLocaleString("en")} ${state}`).join(", ");
}

export function renderMatches(matches, visibleCount, onOpen, onMerge) {
  getElement("matches-section").hidden = !matches.length;
  getElement("more-matches").hidden = matches.length <= visibleCount;
  getElement("matches").replaceChildren(...matches.slice(0, visibleCount).map((match, index) => createCropFigure(match, false, onOpen,
    createElement("figcaption", {}, match.state === "confirmed" ? match.defect_id : match.state),
    createElement("button", { className: "merge", onclick: () => onMerge(match) }, "Merge ", index === 0 && createElement("kbd", {}, "M")))));
}
