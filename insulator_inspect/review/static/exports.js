// Writes the report's files, and offers them.
import { fetchJson, report } from "./api.js";
import { formatCount, getElement, showDialog } from "./dom.js";
import { enqueueTask } from "./tasks.js";

export async function showExports() {
  const status = getElement("export-status"), links = getElement("export-links");
  status.textContent = "Updating the report's files…";
  links.hidden = true;
  getElement("changes-link").hidden = !report.has_comparison;
  showDialog(getElement("exports"));
  await enqueueTask(() => {}); // so that the files have the decisions that are still being saved
  try {
    const { confirmed, unreviewed, question_count: questionCount } = await fetchJson("api/export", { method: "POST" });
    status.textContent = [
      `Written to the report's directory: ${formatCount(confirmed, "open defect")}.`,
      unreviewed && `Not on the list: ${formatCount(unreviewed, "unreviewed detection")}.`,
      questionCount && `Still to answer: ${formatCount(questionCount, "question")}.`,
    ].filter(Boolean).join(" ");
    links.hidden = false;
  } catch (error) {
    status.textContent = `Not written. ${error.message}`;
  }
}

// The reviewer may open the report's files next. A failure is reported by the next export.
document.addEventListener("visibilitychange", () => document.hidden && fetch("api/export", { method: "POST", keepalive: true }).catch(() => {}));
