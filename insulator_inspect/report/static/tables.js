// The totals by status, the tower table and the table of changes.
import { report, summary } from "./data.js";
import { createElement, formatAttributes, formatCount, formatNumber, formatScore, getElement, replaceKeepingFocus, setStatusColor } from "./elements.js";
import { FILTERED_STATUS, FILTERED_TITLE } from "./selection.js";

const COVERAGE_TITLES = { not_photographed: "not photographed", no_usable_image: "no usable image" };

export function renderTotals({ entries, filters }, onSelectStatus) {
  const groups = Map.groupBy(entries, entry => entry.status), getCount = status => groups.get(status)?.length ?? 0;
  const createTotal = (status, count, title) => setStatusColor(createElement("button",
    { value: status ?? "", ariaPressed: filters.status === status, onclick: () => onSelectStatus(status) },
    createElement("b", {}, formatNumber(count)), title), status);
  const totals = Object.entries(report.statuses)
    .filter(([status, { isConclusive }]) => isConclusive || summary.statuses[status])
    .map(([status, { title }]) => createTotal(status, getCount(status), title));
  if (getCount(FILTERED_STATUS) || filters.status === FILTERED_STATUS) {
    totals.push(createTotal(FILTERED_STATUS, getCount(FILTERED_STATUS), FILTERED_TITLE));
  }
  replaceKeepingFocus(getElement("totals"), [createTotal(null, entries.length - getCount(FILTERED_STATUS), "All images"), ...totals]);
}

function createTowerRow({ tower, counts, hasMatch }, isSelected, onSelectTower) {
  const createCountCell = (count, className) => createElement("td", { className: count ? className : "" }, formatNumber(count));
  const button = createElement("button",
    { value: tower.index, ariaPressed: isSelected, title: formatAttributes(tower).join("\n"), onclick: () => onSelectTower(tower) }, tower.title);
  // A located defect may belong to a tower that has no image of its own.
  const unreviewedCells = tower.coverage === "inspected" || counts.unreviewed_defects
    ? [createCountCell(counts.unreviewed_defects, "flagged"), createElement("td", {}, counts.unreviewed_defects ? formatScore(counts.highest_score) : "")]
    : [createElement("td", { colSpan: 2 }, COVERAGE_TITLES[tower.coverage])];
  return createElement("tr", { className: hasMatch ? "" : "unmatched" }, createElement("td", {}, button),
    createCountCell(counts.high_priority_defects, "urgent"), createCountCell(counts.confirmed_defects, "flagged"), unreviewedCells,
    createElement("td", {}, formatNumber(tower.photos), " ", tower.unjudged_count > 0 &&
      createElement("small", {}, `(${formatNumber(tower.unjudged_count)}\u00a0not judged)`)));
}

export function renderTowers(rows, selectedTower, onSelectTower) {
  replaceKeepingFocus(getElement("towers"), rows.map(row => createTowerRow(row, row.tower === selectedTower, onSelectTower)));
}

export const listChanges = tower => report.changes.filter(change => !tower || change.tower === tower.name);

export function renderChanges(changes, maxRowCount) {
  const describeDefect = (id, state) => id ? `${id}, ${state}` : "";
  const rows = changes.slice(0, maxRowCount).map(change => createElement("tr", {}, [
    change.tower ?? "No position", change.title, change.label,
    describeDefect(change.defect_id, change.state), describeDefect(change.previous_defect_id, change.previous_state),
  ].map(text => createElement("td", {}, text))));
  getElement("changes").replaceChildren(...rows);
  getElement("changes-count").textContent = `${formatNumber(rows.length)} of ${formatCount(changes.length, "row")} shown.`;
}
