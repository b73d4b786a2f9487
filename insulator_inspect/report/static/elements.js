// The report's data, and DOM helpers. Users' text reaches the page only as text nodes.
/** @returns {any} The type of an element follows from its ID, which the type checker cannot see. */
export const getElement = id => document.getElementById(id);
export const report = JSON.parse(getElement("data").textContent);
export const { summary, images } = report;
export const towersByName = new Map(summary.towers.map((tower, rank) => [tower.name, { ...tower, rank }]));

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatScore = score => score.toFixed(2);
export const formatAttributes = tower => Object.entries(tower?.attributes ?? {}).map(([heading, value]) => `${heading}: ${value}`);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(child => child !== null && child !== false && child !== undefined));
  return element;
}

export function setStatusColor(element, status) {
  element.style.setProperty("--status", report.statuses[status]?.color ?? "#586374");
  return element;
}

export function setOptionalText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

// Replaces the children of a container, and moves the focus to the button that has the value of the focused one.
export function replaceKeepingFocus(container, children) {
  const focusedValue = container.contains(document.activeElement) ? document.activeElement.getAttribute("value") : undefined;
  container.replaceChildren(...children);
  [...container.querySelectorAll("button")].find(button => button.value === focusedValue)?.focus({ preventScroll: true });
}
