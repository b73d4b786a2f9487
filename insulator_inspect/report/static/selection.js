// Applies the filters. The totals, the tables, the plot, the cards and the download all show the one selection made here.
import { compareKeys, report, towers } from "./data.js";

export const FILTERED_STATUS = "filtered"; // an image all of whose defects the filters hide, which must not pass for healthy
export const FILTERED_TITLE = "Defect hidden by filters";

function isBoxShown({ hiddenLabels, hiddenStates, minScore }, { label, state, score, isConfirmed }) {
  return !hiddenLabels.includes(label) && !hiddenStates.includes(state) && (isConfirmed || (score ?? 0) >= minScore);
}

// An entry is an image with the defect boxes that are shown, and the status under which it is counted.
function createEntry(image, boxes) {
  const isFiltered = image.status === "defect" && image.defects.length > 0 && !boxes.length;
  return { image, boxes, status: isFiltered ? FILTERED_STATUS : image.status };
}

// Filters the items behind a tower's counts, which tower_table.py lists. With no filter, the counts are summary.json's.
function countTower(filters, tower) {
  const openDefects = tower.open_defects.filter(({ label }) => isBoxShown(filters, { label, state: "confirmed", score: null, isConfirmed: true }));
  const scores = Object.entries(tower.unreviewed_scores).flatMap(([label, labelScores]) =>
    labelScores.filter(score => isBoxShown(filters, { label, state: "unreviewed", score, isConfirmed: false })));
  return {
    high_priority_defects: openDefects.filter(defect => defect.priority === "high").length,
    confirmed_defects: openDefects.length,
    unreviewed_defects: scores.length,
    highest_score: Math.max(0, ...scores),
  };
}

/**
 * Returns:
 * - `rows`: every tower in rank order, with its `counts`, and whether it `hasMatch` for the search and the status.
 * - `statusesByImage`: the images of any tower that the plot shows in color. Beside the defects, it shows the other results.
 * - `entries`: the images that the search finds at the selected `tower`, or at any if that is null.
 * - `matches`: those of the selected status, in the order of the cards; and `boxes`, which are theirs.
 */
export function selectResults(filters) {
  const text = filters.searchText.trim().toLowerCase(), tower = towers[filters.towerIndex] ?? null;
  const hasStatus = entry => filters.status === null ? entry.status !== FILTERED_STATUS : entry.status === filters.status;
  const listsDefects = filters.status === null || filters.status === "defect";
  const findEntries = (images, isShown) =>
    images.filter(image => image.searchText.includes(text)).map(image => createEntry(image, image.defects.filter(isShown)));
  const rows = towers.map(tower => {
    const counts = countTower(filters, tower), entries = findEntries(tower.images, box => isBoxShown(filters, box));
    // Open defects need no image, since they may be of an earlier flight.
    const isNamed = [tower.title, ...tower.open_defects.map(defect => defect.id)].some(name => name.toLowerCase().includes(text));
    const hasMatch = listsDefects ? isNamed || entries.length > 0 : entries.some(hasStatus);
    return { tower, counts, entries, hasMatch, sortKey: [hasMatch ? 0 : 1, ...report.rankingKeys.map(key => -counts[key])] };
  }).sort((first, second) => compareKeys(first.sortKey, second.sortKey));
  const allEntries = rows.flatMap(row => row.entries);
  const entries = tower
    ? findEntries([...tower.images, ...tower.otherImages], box => box.tower === tower && isBoxShown(filters, box)) : allEntries;
  const matches = entries.filter(hasStatus);
  return {
    filters, tower, rows, entries, matches,
    statusesByImage: new Map(allEntries.filter(entry => listsDefects || hasStatus(entry)).map(entry => [entry.image, entry.status])),
    boxes: matches.flatMap(entry => entry.boxes),
  };
}
