// The report's data, and DOM helpers. Users' text reaches the page only as text nodes.
const getElement = id => document.getElementById(id);
const report = JSON.parse(getElement("data").textContent);
const { summary, images } = report;
const towersByName = new Map(summary.towers.map((tower, rank) => [tower.name, { ...tower, rank }]));

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatScore = score => score.toFixed(2);
const formatAttributes = tower => Object.entries(tower?.attributes ?? {}).map(([heading, value]) => `${heading}: ${value}`);

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(child => child !== null && child !== false && child !== undefined));
  return element;
}

function setStatusColor(element, status) {
  element.style.setProperty("--status", report.statuses[status]?.color ?? "#586374");
  return element;
}

function setOptionalText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

// Replaces the children of a container, and moves the focus to the button that has the value of the focused one.
function replaceKeepingFocus(container, children) {
  const focusedValue = container.contains(document.activeElement) ? document.activeElement.value : undefined;
  container.replaceChildren(...children);
  [...container.querySelectorAll("button")].find(button => button.value === focusedValue)?.focus({ preventScroll: true });
}
