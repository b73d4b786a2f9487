// Starts the page, and keeps it in step with the server and with the other tabs.
import { fetchJson, loadReport, report } from "./api.js";
import { restoreDrafts, retryDrafts } from "./comments.js";
import { formatCount, getElement, setOptionalText } from "./dom.js";
import { renderEndScreen } from "./end_screen.js";
import { readFilters, renderClassFilter } from "./filters.js";
import "./forms.js";
import "./keyboard.js";
import { undoSteps } from "./operations.js";
import { progress, refreshProgress } from "./progress.js";
import { getSelectedItem, loadQueue } from "./queue.js";
import { loadBitmap, refreshSelection } from "./selection.js";
import { enqueueTask } from "./tasks.js";
import { loadTowers } from "./towers.js";
import { viewer } from "./viewer.js";

const POLL_INTERVAL_MS = 600;
const MISSING_FILES_DELAY_MS = 1000; // the server's scan of every source file would slow the first image of a large report
let serverPath = null, pollTimer = 0, isPolling = false; // the path has the token, and so identifies one run of the server

/** The state is in storage only between two pages of one tab, so a duplicated tab cannot undo the original's decisions. */
function takeTabState() {
  const state = JSON.parse(sessionStorage.getItem("tabState"));
  sessionStorage.removeItem("tabState");
  return state;
}

async function showMissingFiles() {
  const { count, examples } = await fetchJson("api/missing-files").catch(() => ({ count: 0 }));
  setOptionalText("missing-files", count &&
    `${formatCount(count, "source file")} not found, such as ${examples[0]}. Restart insulator-review with --photos DIR to see them at full resolution.`);
}

/** Load everything else from a server whose report has been loaded, and show `item`, or else the queue's first. */
async function connectServer(item) {
  document.title = `${report.flight} · Review`;
  getElement("title").textContent = report.flight;
  getElement("scope").textContent = report.scope;
  renderClassFilter();
  await Promise.all([refreshProgress(true), loadQueue(readFilters(), item)]);
  await loadTowers();
  renderEndScreen();
  serverPath = location.pathname;
  setTimeout(showMissingFiles, MISSING_FILES_DELAY_MS);
}

async function reconnectServer() {
  await loadReport();
  await connectServer(getSelectedItem());
  if (viewer.image && !(viewer.bitmap?.width >= viewer.image.width)) loadBitmap(viewer.image);
}

async function pollServer() {
  if (isPolling) return;
  isPolling = true;
  clearTimeout(pollTimer);
  try {
    await refreshProgress();
    setOptionalText("connection", "");
    if (serverPath !== location.pathname) await enqueueTask(reconnectServer);
    const isStale = () => viewer.image && viewer.image.revision < progress.revision;
    if (isStale()) await enqueueTask(() => isStale() && refreshSelection());
    retryDrafts();
  } catch (error) {
    setOptionalText("connection", `${error.message} This page will continue by itself.`);
  }
  isPolling = false;
  pollTimer = setTimeout(pollServer, POLL_INTERVAL_MS);
}

addEventListener("pagehide", () =>
  report && sessionStorage.setItem("tabState", JSON.stringify({ reportId: report.id, undoSteps, item: getSelectedItem() })));
addEventListener("pageshow", event => event.persisted && takeTabState());

await enqueueTask(async () => {
  const state = takeTabState();
  await loadReport();
  const isReload = state?.reportId === report.id;
  if (isReload) undoSteps.push(...state.undoSteps);
  restoreDrafts();
  await connectServer(isReload ? state.item : null);
});
document.addEventListener("visibilitychange", () => document.hidden || pollServer());
pollServer();
