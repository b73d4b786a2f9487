// DOM and text helpers. Users' text reaches the page only as text nodes.
import { report } from "./data.js";

export const NEUTRAL_COLOR = "#586374";

/** @returns {any} The type of an element follows from its ID, which the type checker cannot see. */
export const getElement = id => document.getElementById(id);

export const formatNumber = number => number.toLocaleString("en");
export const formatCount = (count, noun, plural = `${noun}s`) => `${formatNumber(count)} ${count === 1 ? noun : plural}`;
// Rounds down, so that a box shown as 0.45 passes "from 0.45" here and in a spreadsheet. 1e-9 absorbs the error of 0.29 * 100.
export const formatScore = score => (Math.floor(score * 100 + 1e-9) / 100).toFixed(2);
export const formatAttributes = tower => Object.entries(tower.attributes ?? {}).map(([heading, value]) => `${heading}: ${value}`);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(child => child !== null && child !== false && child !== undefined));
  return element;
}

export function setStatusColor(element, status) {
  element.style.setProperty("--status", report.statuses[status]?.color ?? NEUTRAL_COLOR);
  return element;
}

export function setOptionalText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

// Replaces the children of a container, and moves the focus to the button that has the value of the focused one.
export function replaceKeepingFocus(container, children) {
  const focusedValue = container.contains(document.activeElement) ? document.activeElement.getAttribute("value") : undefined;
  container.replaceChildren();
  for (const child of children) container.append(child); // a tower list may exceed the limit on a call's arguments
  [...container.querySelectorAll("button")].find(button => button.value === focusedValue)?.focus({ preventScroll: true });
}
