// Proposals for a merge, and the questions about earlier flights. A pair is merged only while the dialog shows it.
import { fetchJson, fetchQuery, getBoxUrl } from "./api.js";
import { compareDefects } from "./comparison.js";
import { startDebounce } from "./debounce.js";
import { createElement, getElement, joinFields, updateChildren } from "./dom.js";
import { saveOperation } from "./operations.js";
import { addSelectionListener, enqueueForSelection, selectionId } from "./selection.js";
import { describeItem, showNotice } from "./status.js";
import { viewer } from "./viewer.js";
import { createCropImage } from "./views.js";

const PROPOSALS_PER_ROW = 3;
const PROPOSAL_DELAY_MS = 100; // so that proposals do not compete with drawing the image
const proposals = { matches: [], visibleCount: 0, timer: 0, subject: "" };

const fetchMatches = (image, box) => fetchJson(`${getBoxUrl(image.key, box.id)}/matches`);
const canMerge = box => ["open", "unreviewed"].includes(box?.status);

/** Store the answer about one candidate. It is checked against the revision of `image`, which the dialog showed. */
function saveAnswer(image, box, candidate, label) {
  const name = describeItem(image, box), otherName = `${candidate.defect_id} in ${candidate.name}`;
  if (!label) return saveOperation(image, box, { type: "distinguish", box_id: box.id, other_defect_ids: [candidate.defect_id] }, `${name} is not ${otherName}`);
  const operation = { type: "merge", box_id: box.id, other_image_key: candidate.image_key, other_box_id: candidate.box_id, label };
  return saveOperation(image, box, operation, `merged ${name} with ${otherName}${box.defect_label === candidate.defect_label ? "" : `, as ${label}`}`);
}

/** Ask about each candidate that `listCandidates(image, box)` gives, until one is the same. Resolves to whether one was. */
async function askAboutCandidates(listCandidates) {
  const expectedId = selectionId;
  let remaining = await enqueueForSelection((image, box) => box?.role === "defect" ? listCandidates(image, box) : showNotice("Select a defect first."));
  while (remaining?.length && selectionId === expectedId) {
    const { image, selectedBox: box } = viewer, { candidate, label } = await compareDefects(image, box, remaining);
    if (candidate) startDebounce();
    if (!candidate || !await enqueueForSelection(() => saveAnswer(image, box, candidate, label), expectedId)) break;
    if (label) return true;
    remaining = remaining.filter(other => other !== candidate);
  }
  return false;
}

async function listMatches(image, box, group, emptyMessage) {
  const matches = canMerge(box) ? (await fetchMatches(image, box))[group] : [];
  if (!matches.length) showNotice(emptyMessage);
  return matches;
}

export const compareWithEarlier = () => askAboutCandidates((image, box) => listMatches(image, box, "earlier", "No earlier defect can be this one."));
export const compareWithId = id => askAboutCandidates(async () => [await fetchQuery("defect", { id })]);
export const compareWithProposals = () => askAboutCandidates(async (image, box) =>
  (await listMatches(image, box, "others", "No other defect at this tower can be this one.")).slice(0, proposals.visibleCount));

function renderProposals() {
  const matches = proposals.matches.slice(0, proposals.visibleCount);
  getElement("matches-section").hidden = !matches.length;
  getElement("more-matches").hidden = proposals.matches.length <= proposals.visibleCount;
  updateChildren(getElement("matches"), matches, () => matches.map(match => createElement("button",
    { className: `crop ${match.state}`, title: joinFields(match.defect_id, match.label, match.name), onclick: () => askAboutCandidates(() => [match]) },
    createCropImage(match), createElement("span", {}, match.closure ? "repaired" : match.state))));
}

export function showMoreProposals() {
  proposals.visibleCount *= 4;
  renderProposals();
}

function loadProposals(image, box) {
  const subject = canMerge(box) ? `${image.key}/${box.id}` : "";
  clearTimeout(proposals.timer);
  if (subject !== proposals.subject) Object.assign(proposals, { matches: [], visibleCount: PROPOSALS_PER_ROW, subject });
  renderProposals();
  const timer = subject ? setTimeout(async () => {
    const { others } = await fetchMatches(image, box).catch(() => ({ others: [] }));
    if (timer !== proposals.timer) return;
    proposals.matches = others;
    renderProposals();
  }, PROPOSAL_DELAY_MS) : 0;
  proposals.timer = timer;
}

addSelectionListener(loadProposals);
