// All the views of the selected defect, side by side: small ones under the image, or a gallery in its place.
import { getCropUrl } from "./api.js";
import { createElement, createNote, formatCount, formatNumber, getElement, joinFields, updateChildren } from "./dom.js";
import { openObservation } from "./queue.js";
import { addSelectionListener } from "./selection.js";
import { showNotice } from "./status.js";
import { viewer } from "./viewer.js";

const gallery = getElement("gallery"), strip = getElement("view-strip");
let isGalleryEnabled = false;

export const isGalleryShown = () => !gallery.hidden;

export function createCropImage(observation, view = undefined) {
  return observation.has_image ? createElement("img", { loading: "lazy", src: getCropUrl(observation, view), alt: "" }) : createNote("No image");
}

function openView(view) {
  setGalleryEnabled(false);
  openObservation(view);
}

function createViewButton(view, isLarge) {
  const caption = joinFields(view.name, view.capture_time?.slice(0, 10)), title = joinFields(caption, `flight ${view.flight}`, view.state);
  return createElement("button", { className: `crop ${view.state}`, value: view.image_key, title, onclick: () => openView(view) },
    createCropImage(view, isLarge ? "context" : undefined), isLarge && createElement("span", {}, caption));
}

/** The order is that of capture, so that it stays the same when a decision makes another view the best. */
function renderViews(image = viewer.image, box = viewer.selectedBox) {
  const getSortKey = view => `${view.capture_time} ${view.name}`;
  const views = (box?.observations ?? []).toSorted((first, second) => getSortKey(first).localeCompare(getSortKey(second), "en", { numeric: true }));
  gallery.hidden = !isGalleryEnabled || !views.length;
  getElement("views").hidden = !views.length;
  getElement("gallery-toggle").ariaPressed = String(isGalleryShown());
  const [shownList, hiddenList] = isGalleryShown() ? [gallery, strip] : [strip, gallery];
  updateChildren(hiddenList, [], () => []);
  updateChildren(shownList, views.map(view => [view.image_key, view.xyxy, view.state]), () => views.map(view => createViewButton(view, isGalleryShown())));
  if (!views.length) return;
  for (const button of shownList.children) button.ariaPressed = String(button.value === image.key);
  getElement("view-count").textContent = box.observation_count > views.length
    ? `${views.length} of ${formatNumber(box.observation_count)} views` : formatCount(views.length, "view");
  gallery.style.setProperty("--columns", Math.ceil(Math.sqrt(views.length * viewer.size[0] / viewer.size[1] / 1.2)));
  shownList.querySelector("[aria-pressed=true]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** The gallery stays enabled from one defect to the next. */
export function setGalleryEnabled(isEnabled) {
  isGalleryEnabled = isEnabled;
  renderViews();
}

export function toggleGallery() {
  if (viewer.selectedBox?.observations?.length) setGalleryEnabled(!isGalleryShown());
  else showNotice("Only a defect that is in several images has other views.");
}

addSelectionListener(renderViews);
