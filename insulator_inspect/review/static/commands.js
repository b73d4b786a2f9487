// Every command, by the name that a button's `data-command` gives, and the keys that run them.
import { setTool, toggleBoxes, toggleTool } from "./box_tools.js";
import { changeDefect, closeDefect, cyclePriority, decideBox, dismissRemaining, markImage, showNext } from "./decisions.js";
import { getElement, showDialog } from "./dom.js";
import { chooseFirstOffer, isEndShown } from "./end_screen.js";
import { showExports } from "./exports.js";
import { closeFilterMenu } from "./filters.js";
import { ZOOM_STEP } from "./gestures.js";
import { compareWithEarlier, compareWithProposals, showMoreProposals } from "./merging.js";
import { undoOperation } from "./operations.js";
import { selectNextBox } from "./panel.js";
import { showFollowing, showPrevious } from "./queue.js";
import { enqueueTask } from "./tasks.js";
import { map, showTowerDialog } from "./towers.js";
import { viewer } from "./viewer.js";
import { setGalleryEnabled, toggleGallery } from "./views.js";

function changeZoom(change) {
  setGalleryEnabled(false);
  change();
}

function cancelMode() {
  closeFilterMenu();
  setGalleryEnabled(false);
  setTool(null);
}

/** `isDebounced`: a key is ignored just after the page has moved on. `isRepeatable`: a held key repeats. */
export const COMMANDS = {
  confirmBox: { keys: ["c"], isDebounced: true, run: () => decideBox("confirmed") },
  dismissBox: { keys: ["x"], isDebounced: true, run: () => decideBox("dismissed") },
  showNext: { keys: [" "], isDebounced: true, run: () => isEndShown() ? chooseFirstOffer() : showNext() },
  cyclePriority: { keys: ["p"], isDebounced: true, run: cyclePriority },
  dismissRemaining: { keys: ["r"], isDebounced: true, run: dismissRemaining },
  markImage: { keys: ["f"], isDebounced: true, run: () => markImage(true) },
  unmarkImage: { run: () => markImage(false) },
  compareWithProposals: { keys: ["m"], isDebounced: true, run: compareWithProposals },
  compareWithEarlier: { keys: ["l"], run: compareWithEarlier },
  showMoreProposals: { run: showMoreProposals },
  splitView: { keys: ["s"], isDebounced: true, run: () => changeDefect({ type: "split" }, name => `split off ${name}`) },
  reopenDefect: { run: () => changeDefect({ type: "reopen" }, name => `reopened ${name}`) },
  keepClosed: { run: () => closeDefect(viewer.selectedBox.closure_record) },
  undoOperation: { keys: ["u"], run: () => enqueueTask(undoOperation) },
  showPrevious: { keys: ["arrowleft"], isRepeatable: true, run: () => enqueueTask(showPrevious) },
  showFollowing: { keys: ["arrowright"], isRepeatable: true, run: () => enqueueTask(showFollowing) },
  selectNextBox: { keys: ["b"], run: selectNextBox },
  toggleDrawing: { keys: ["d"], run: () => toggleTool("draw") },
  toggleAdjusting: { keys: ["a"], run: () => toggleTool("adjust") },
  toggleBoxes: { keys: ["h"], run: toggleBoxes },
  toggleGallery: { keys: ["v"], run: toggleGallery },
  cancelMode: { keys: ["escape"], run: cancelMode },
  toggleZoom: { keys: ["z"], run: () => changeZoom(() => viewer.isFitted && viewer.selectedBox ? viewer.focusBox(viewer.selectedBox) : viewer.fitContent()) },
  showActualSize: { keys: ["0"], run: () => changeZoom(() => viewer.showActualSize()) },
  zoomIn: { keys: ["+", "="], isRepeatable: true, run: () => changeZoom(() => viewer.transformView(ZOOM_STEP)) },
  zoomOut: { keys: ["-"], isRepeatable: true, run: () => changeZoom(() => viewer.transformView(1 / ZOOM_STEP)) },
  zoomMapIn: { run: () => map.transformView(ZOOM_STEP ** 2) },
  zoomMapOut: { run: () => map.transformView(ZOOM_STEP ** -2) },
  fitMap: { run: () => map.fitContent() },
  showTowers: { keys: ["g"], run: showTowerDialog },
  showExports: { run: showExports },
  showUnsaved: { run: () => showDialog(getElement("unsaved")) },
  showHelp: { keys: ["?"], run: () => showDialog(getElement("help")) },
};

for (const button of document.querySelectorAll("[data-command]")) {
  button.addEventListener("click", () => COMMANDS[button.getAttribute("data-command")].run());
}
