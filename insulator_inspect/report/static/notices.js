// The texts about the whole flight or a whole tower, which the filters do not change.
import { images, report, summary } from "./data.js";
import { formatCount, getElement, setOptionalText } from "./elements.js";

// `statusCounts` has the number of `scopedImages` of each status that is not conclusive.
export function describeUnjudged(statusCounts, scopedImages) {
  const lostSpanCount = scopedImages.filter(image => "end_time_s" in image).length;
  const { unreadable: unreadableCount, not_inspected: skippedCount, ...otherCounts } = statusCounts;
  const parts = [
    unreadableCount > lostSpanCount && formatCount(unreadableCount - lostSpanCount, "unreadable file"),
    lostSpanCount && formatCount(lostSpanCount, "damaged video span"),
    skippedCount && formatCount(skippedCount, "skipped file"),
    ...Object.entries(report.statuses).map(([status, { title, isConclusive }]) =>
      !isConclusive && otherCounts[status] && `${formatCount(otherCounts[status], "image")} with ${title.toLowerCase()}`),
  ].filter(Boolean);
  return parts.length ? `Not judged, and so not known to be healthy: ${new Intl.ListFormat("en-GB").format(parts)}.` : "";
}

function renderFileList(id, title, names) {
  getElement(id).hidden = !names.length;
  getElement(id).firstElementChild.textContent = title;
  getElement(id).lastElementChild.textContent = names.join("\n");
}

export function renderNotices() {
  document.title = getElement("title").textContent = `Insulator inspection: ${summary.flight}`;
  getElement("file-count").textContent = `${formatCount(summary.files, "file")} · `;
  getElement("written").textContent = `Written ${summary.written.slice(0, 16).replace("T", " ")}`;
  setOptionalText("unchecked", describeUnjudged(summary.statuses, images));
  setOptionalText("coverage", report.coverageLines.join(" "));
  getElement("coverage").classList.toggle("alert", report.coverageLines.length > 1);
  setOptionalText("earlier", [
    summary.other_settings_count && `Inspected earlier with another model or other options: ${formatCount(summary.other_settings_count, "image")} ` +
      "of this flight. photos.csv gives the model and thresholds of each.",
    summary.damaged_files.length && `Damaged since inspection: ${formatCount(summary.damaged_files.length, "file")} of this flight, ` +
      "listed at the foot of the page. Their earlier results are shown.",
  ].filter(Boolean).join(" "));
  getElement("review").textContent = report.reviewLines.map(line => `${line}\n`).join("");
  getElement("repair-links").hidden = !(summary.review.confirmed || summary.review.repaired || summary.review.mistakes);
  getElement("review-hint").hidden = !(summary.review.unreviewed || summary.review.question_count);
  getElement("scope").textContent = report.scope;
  getElement("comparison").hidden = !summary.previous;
  getElement("comparison-title").textContent = `Compared with ${summary.previous?.flight}`;
  getElement("method").textContent = `Model ${summary.model.name}, SHA-256 ${summary.model.sha256}. Mode: ${summary.mode}. Thresholds: ` +
    Object.entries(summary.thresholds).map(([label, score]) => `${label} ${score}`).join(", ") + "." +
    (images.some(image => "frame" in image) ? ` Of videos, one frame in ${summary.frame_stride} was inspected, and counts as an image.` : "");
  const duplicates = Object.entries(summary.duplicate_files).map(([name, original]) => `${name} = ${original}`);
  renderFileList("others", `Passed over: ${formatCount(summary.other_files.length, "other file")}`, summary.other_files);
  renderFileList("duplicates", `Counted once: ${formatCount(duplicates.length, "duplicate file")}`, duplicates);
  renderFileList("damaged", `Damaged since inspection: ${formatCount(summary.damaged_files.length, "file")}`, summary.damaged_files);
}
