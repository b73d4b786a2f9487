// The server's counts, in total and by tower, and the tabs that show them.
import { fetchQuery } from "./api.js";
import { formatNumber, getElement } from "./dom.js";

/** `towers` maps a name, or "" for no tower, to counts like `totals`. */
export const progress = { totals: null, towers: new Map(), revision: 0 };
const listeners = [];
let version = 0;

/** Call `listener(names)` with the towers whose counts have changed. */
export const addProgressListener = listener => listeners.push(listener);

function renderTab(view, text, value, max) {
  const tab = getElement("tabs").querySelector(`[value=${view}]`);
  tab.querySelector("span").textContent = text;
  if (max !== undefined) Object.assign(tab.querySelector("progress"), { max: max || 1, value: max ? value : 1 });
  return tab;
}

function renderTabs({ detections, reviewed, images, fully_checked: checked, open, questions }) {
  renderTab("detections", `${formatNumber(reviewed)} of ${formatNumber(detections)}`, reviewed, detections);
  renderTab("images", `${formatNumber(checked)} of ${formatNumber(images)}`, checked, images);
  renderTab("register", `${formatNumber(open)} open`);
  renderTab("questions", questions ? `${formatNumber(questions)} open` : "none").classList.toggle("has-questions", questions > 0);
}

/** Fetch the counts that have changed. `isNewServer` fetches all, since a restarted server numbers its versions anew. */
export async function refreshProgress(isNewServer = false) {
  const response = await fetchQuery("progress", { after_version: isNewServer ? 0 : version });
  const oldNames = isNewServer ? [...progress.towers.keys()] : [];
  if (isNewServer) progress.towers.clear();
  else if (response.version < version) return; // a later response has overtaken it
  const isUnchanged = !isNewServer && response.version === version;
  [version, progress.revision, progress.totals] = [response.version, response.revision, response.totals];
  if (isUnchanged) return;
  for (const [name, counts] of response.towers) progress.towers.set(name, counts);
  renderTabs(progress.totals);
  for (const listener of listeners) listener([...oldNames, ...response.towers.map(([name]) => name)]);
}
