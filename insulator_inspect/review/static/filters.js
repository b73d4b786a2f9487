// The tabs that choose the queue's view, and the form with its other filters.
import { report } from "./api.js";
import { getElement, joinFields, updateChildren } from "./dom.js";
import { addFilterListener, changeFilters, DEFAULT_FILTERS } from "./queue.js";

const form = getElement("filters"), menu = getElement("filter-menu"), tabs = [...getElement("tabs").children];

export function renderClassFilter() {
  const labels = report.classes.map(entry => entry.label);
  updateChildren(form.elements.label, labels, () => [new Option("All defects", ""), ...labels.map(label => new Option(label, label))]);
}

/** Return the filters in the page's address. A value that this report does not offer is left out. */
export function readFilters() {
  const isOffered = ([name, value]) => {
    const input = form.elements.namedItem(name), options = name === "view" ? tabs : input?.options;
    return name === "tower" || (options ? [...options].some(option => option.value === value) : input && +value >= 0 && +value <= 1);
  };
  return { ...DEFAULT_FILTERS, ...Object.fromEntries([...new URLSearchParams(location.hash.slice(1))].filter(isOffered)) };
}

export function closeFilterMenu() {
  menu.open = false;
}

function renderFilters(filters) {
  for (const tab of tabs) tab.ariaPressed = String(tab.value === filters.view);
  const fields = [];
  for (const input of form.elements) {
    input.value = filters[input.name];
    input.parentElement.hidden = input.dataset.view !== filters.view;
    if (input.parentElement.hidden || (input.name === "label" && !input.value)) continue;
    fields.push(input.options ? input.selectedOptions[0].text : +input.value > 0 && `from ${input.value}`);
  }
  menu.hidden = !fields.length;
  getElement("filter-text").textContent = joinFields(...fields);
}

addFilterListener(renderFilters);
for (const tab of tabs) tab.onclick = () => changeFilters({ view: tab.value });
form.onchange = ({ target }) => target.reportValidity() && changeFilters({ [target.name]: target.value || (target.options ? "" : "0") });
addEventListener("pointerdown", ({ target }) => menu.contains(target) || closeFilterMenu());
