// Whatever changes the report or the selection runs as a task, one at a time and in the order of the input.
import { showStatus } from "./status.js";

let lastTask = Promise.resolve(), pendingTaskCount = 0;

export const hasPendingTasks = () => pendingTaskCount > 0;

/** Resolves to the result of `task`, or to undefined if it fails. The status line shows the failure. */
export function enqueueTask(task) {
  document.body.ariaBusy = String(++pendingTaskCount > 0);
  lastTask = lastTask.then(task)
    .catch(error => showStatus(error.message, true))
    .finally(() => { document.body.ariaBusy = String(--pendingTaskCount > 0); });
  return /** @type {Promise<any>} */ (lastTask);
}
