// Shortcuts, on any keyboard layout and wherever the focus is, except in a text field.
import { report } from "./api.js";
import { chooseClass } from "./box_tools.js";
import { COMMANDS } from "./commands.js";
import { isDebounced } from "./debounce.js";
import { getElement } from "./dom.js";
import { showNotice } from "./status.js";
import { hasPendingTasks } from "./tasks.js";
import { viewer } from "./viewer.js";

const TYPING_PAUSE_MS = 1000;
let lastTextKeyTime = -Infinity, isTabbing = false;

/** Return the key in lower case. On a layout without Latin letters, it is the Latin letter at the key's position. */
function getKey(event) {
  const isOtherScript = /^[^ -~]+$/.test(event.key) && /^Key[A-Z]$/.test(event.code);
  return (isOtherScript ? event.code.at(-1) : event.key).toLowerCase();
}

function focusComment(event) {
  if (viewer.selectedBox?.role === "defect") return getElement("comment").focus();
  lastTextKeyTime = event.timeStamp;
  showNotice("A comment needs a selected defect. Typing is ignored until you pause.");
}

/** Return whether `event` continues text that has no field, whose letters must not run as shortcuts. */
function isStrayText(event) {
  const isStray = event.key.length === 1 && event.timeStamp - lastTextKeyTime < TYPING_PAUSE_MS;
  if (isStray) lastTextKeyTime = event.timeStamp;
  return isStray;
}

function findCommand(event, key) {
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey ? COMMANDS.undoOperation : undefined;
  if (key === "t") return { run: () => focusComment(event) };
  const label = /^[1-9]$/.test(key) && report?.classes[key - 1]?.label;
  return label ? { isDebounced: viewer.tool !== "draw", run: () => chooseClass(label) } : Object.values(COMMANDS).find(({ keys }) => keys?.includes(key));
}

function handleKey(event) {
  if (event.key === "Tab" && !event.altKey && !event.ctrlKey && !event.metaKey) isTabbing = true;
  const isInField = event.target.matches("input, textarea");
  // Another tab's change can hide the field in the middle of a word.
  if (isInField) lastTextKeyTime = event.key?.length === 1 ? event.timeStamp : -Infinity;
  if (isInField || event.altKey || !event.key) return;
  const key = getKey(event), dialog = document.querySelector("dialog[open]"), hasModifier = event.ctrlKey || event.metaKey;
  if (dialog) {
    const button = [...dialog.querySelectorAll("button")].find(other => other.ariaKeyShortcuts?.split(" ").includes(key));
    if (button && !button.hidden && !event.repeat && !hasModifier) button.click();
    return;
  }
  // A control that was reached with Tab keeps the space bar. One that was only clicked must not be pressed again by it.
  if (key === " " && isTabbing && event.target.matches("button, summary, select")) return;
  const command = findCommand(event, key);
  // An open list takes its own keys. A closed one would change its value for a letter or an arrow.
  if (command || (event.target.matches("select") && key.length === 1 && !hasModifier)) event.preventDefault();
  if (isStrayText(event) || !command || (event.repeat && (hasPendingTasks() || !command.isRepeatable))) return;
  if (!(command.isDebounced && isDebounced(event))) command.run();
}

addEventListener("keydown", handleKey);
addEventListener("pointerdown", () => { [isTabbing, lastTextKeyTime] = [false, -Infinity]; });
// Firefox presses a focused button when the space bar comes up, even if it was canceled when it went down.
addEventListener("keyup", event => event.key === " " && !isTabbing && /** @type {Element} */ (event.target).matches(":not(dialog *):is(button, summary)") && event.preventDefault());
// After a form, keys are shortcuts again.
addEventListener("submit", event => {
  if (/** @type {HTMLFormElement} */ (event.target).method === "dialog") return;
  event.preventDefault();
  viewer.canvas.focus({ preventScroll: true });
});
