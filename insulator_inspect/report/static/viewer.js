// The dialog that enlarges an image or one of its crops. It has a history entry of its own, so that Back closes it.
import { createCaption, createCropFigure, createCropThumbnail, createPreview } from "./cards.js";
import { createElement, getElement, replaceKeepingFocus } from "./elements.js";

const dialog = getElement("viewer"), stage = getElement("viewer-image");
const view = { entries: [], index: 0 };

// `boxNumber` is that of the defect whose crop is enlarged, or null for the whole image.
function renderViewer(index, boxNumber) {
  const entry = view.entries[index], boxes = entry.boxes.filter(box => box.crop);
  const enlargedBox = boxes.find(box => box.number === boxNumber);
  view.index = index;
  getElement("viewer-caption").replaceChildren(...createCaption(entry, true));
  stage.replaceChildren(enlargedBox ? createCropThumbnail(enlargedBox) : entry.image.preview ? createPreview(entry) : "");
  stage.classList.remove("zoomed");
  const overview = boxes.length ? [createElement("figure", {},
    createElement("button", { className: "enlarge", value: "0", ariaLabel: "Enlarge the whole image", onclick: () => showEntry(index) }, createPreview(entry)),
    createElement("figcaption", {}, "Whole image"))] : [];
  const figures = [...overview, ...boxes.map(box => createCropFigure(box, entry.image, () => showEntry(index, box.number)))];
  for (const button of figures.map(figure => figure.firstElementChild)) button.ariaPressed = Number(button.value) === (enlargedBox?.number ?? 0);
  replaceKeepingFocus(getElement("viewer-crops"), figures);
  getElement("viewer-previous").ariaDisabled = index === 0;
  getElement("viewer-next").ariaDisabled = index === view.entries.length - 1;
  if (!dialog.open) dialog.showModal();
  getElement("viewer-crops").querySelector("[aria-pressed=true]")?.parentElement.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function showEntry(index, boxNumber = null) {
  if (view.entries[index]) renderViewer(index, boxNumber);
}

export function openViewer(entries, index, boxNumber) {
  view.entries = entries;
  history.pushState({ ...history.state, enlarged: { index, boxNumber } }, "");
  showEntry(index, boxNumber);
}

// Opens or closes the dialog as the current history entry says, after Back, Forward or Reload.
export function restoreViewer(entries) {
  const enlarged = history.state?.enlarged;
  view.entries = entries;
  if (enlarged) showEntry(enlarged.index, enlarged.boxNumber);
  else dialog.close();
}

function toggleZoom({ clientX, clientY }) {
  const before = stage.firstElementChild?.getBoundingClientRect();
  if (!before || !stage.classList.toggle("zoomed")) return;
  const after = stage.firstElementChild.getBoundingClientRect(), factor = after.width / before.width;
  stage.scrollBy(after.x + (clientX - before.x) * factor - clientX, after.y + (clientY - before.y) * factor - clientY);
}

// `onClose` receives the index of the entry that was shown last.
export function initializeViewer(onClose) {
  getElement("viewer-previous").onclick = () => showEntry(view.index - 1);
  getElement("viewer-next").onclick = () => showEntry(view.index + 1);
  getElement("viewer-close").onclick = () => dialog.close();
  stage.onclick = toggleZoom;
  dialog.onclose = () => {
    if (history.state?.enlarged) history.back();
    else onClose(view.index);
  };
  addEventListener("popstate", () => {
    // Back restores the scroll position after this event, and the card of the last image may be elsewhere.
    if (!dialog.open && !history.state?.enlarged) requestAnimationFrame(() => onClose(view.index));
    restoreViewer(view.entries);
  });
  addEventListener("keydown", ({ key, altKey, ctrlKey, metaKey }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step && dialog.open && !(altKey || ctrlKey || metaKey)) showEntry(view.index + step);
  });
}
