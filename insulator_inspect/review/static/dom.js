// Helpers for building the page. Users' text reaches it only as text nodes.

/** @returns {any} The type of an element follows from its ID, which the type checker cannot see. */
export const getElement = id => document.getElementById(id);
export const formatNumber = number => number.toLocaleString("en");
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatTime = time => time?.slice(0, 19).replace("T", " ");
export const joinFields = (...fields) => fields.filter(Boolean).join(" · ");
export const formatTowerName = name => name || "No tower";

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export const createNote = text => createElement("span", { className: "quiet" }, text);

export function setOptionalText(id, text) {
  Object.assign(getElement(id), { textContent: text || "", hidden: !text });
}

/** Set an input's value. Setting an equal one could move the caret. */
export function updateValue(input, value) {
  if (input.value !== value) input.value = value;
}

const renderedData = new WeakMap();

/** Replace the children of `element` only if `data` has changed, so that an update keeps its focus and loaded images. */
export function updateChildren(element, data, createChildren) {
  const json = JSON.stringify(data);
  if (renderedData.get(element) === json) return;
  renderedData.set(element, json);
  const hadFocus = element.contains(document.activeElement);
  element.replaceChildren(...createChildren().filter(Boolean));
  if (hadFocus) element.querySelector("[aria-pressed=true]")?.focus();
}

/** Open a modal dialog, and resolve to its `returnValue` when it closes. */
export function showDialog(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise(resolve => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}
