// Ignores the second half of a double tap, which would otherwise apply to an item that nobody has seen.
import { showNotice } from "./status.js";

const DEBOUNCE_MS = 400; // longer than a double tap, and shorter than a look at an image
let changeTime = -Infinity, lastClick = { button: null, time: -Infinity };

/** Call when the page replaces what is on the screen by something that the reviewer did not choose. */
export function startDebounce() {
  changeTime = performance.now();
}

/** Return whether `event` came too soon after `startDebounce` to be meant for what is on the screen, and say so. */
export function isDebounced(event) {
  const isTooEarly = event.timeStamp - changeTime < DEBOUNCE_MS;
  if (isTooEarly) showNotice("A press was ignored, because this had only just appeared.");
  return isTooEarly;
}

function filterClick(event) {
  const button = event.target.closest("button:not([data-repeatable])");
  if (!button) return;
  // A button may have moved between the two clicks, and `detail` then still counts them.
  const isRepeat = event.timeStamp - lastClick.time < DEBOUNCE_MS && (button === lastClick.button || event.detail > 1);
  if (isDebounced(event) || isRepeat) {
    event.preventDefault();
    event.stopPropagation();
  } else lastClick = { button, time: event.timeStamp };
}

addEventListener("click", filterClick, { capture: true });
