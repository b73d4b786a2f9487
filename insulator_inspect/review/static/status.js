// The status line, which names the last change, and the notice that says why an input had no effect.
import { getElement, setOptionalText } from "./dom.js";

const NOTICE_DURATION_MS = 4000;
let noticeTimer = 0;

export function showNotice(text) {
  clearTimeout(noticeTimer);
  setOptionalText("notice", text);
  noticeTimer = setTimeout(() => setOptionalText("notice", ""), NOTICE_DURATION_MS);
}

export function showStatus(text, isError = false) {
  Object.assign(getElement("status"), { textContent: text, title: text, className: isError ? "error" : "" });
}

/** Return, for example, "broken 1 in a.jpg (D-7K3F9-Q2MAB)", or the image's name if there is no box. */
export function describeItem(image, box) {
  return box ? `${box.label} ${box.number} in ${image.name}${box.defect_id ? ` (${box.defect_id})` : ""}` : image.name;
}
