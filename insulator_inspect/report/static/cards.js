// An image's caption, preview and crops. A defect has the same number on the preview, under its crop and in defects.csv.
import { report } from "./data.js";
import { createElement, formatAttributes, formatScore, setStatusColor } from "./elements.js";

function createThumbnail(source, [left, top, right, bottom], boxes, hasBadges) {
  const width = right - left, height = bottom - top, formatPercent = fraction => `${100 * fraction}%`;
  const thumbnail = createElement("div", { className: "thumbnail" }, createElement("img", { src: source, alt: "" }));
  thumbnail.style.setProperty("--aspect", width / height);
  for (const box of boxes) {
    const [x1, y1, x2, y2] = box.xyxy;
    const badgeText = { defect: `${box.number}`, insulator: `ins. ${box.number}` }[box.role] ?? box.label;
    const frame = createElement("div", { className: `box ${box.role} ${box.state}`, title: box.label },
      hasBadges && createElement("span", { className: "badge" }, badgeText));
    frame.classList.toggle("uncounted", box.is_counted === false);
    frame.classList.toggle("near-top", y1 - top < 0.12 * height);
    Object.assign(frame.style, {
      left: formatPercent((x1 - left) / width), top: formatPercent((y1 - top) / height),
      width: formatPercent((x2 - x1) / width), height: formatPercent((y2 - y1) / height),
    });
    thumbnail.append(frame);
  }
  return thumbnail;
}

export function createPreview({ image, boxes }) {
  const otherBoxes = image.boxes.filter(box => box.role !== "defect" && box.state !== "dismissed");
  return createThumbnail(image.preview, [0, 0, image.width, image.height], [...otherBoxes, ...boxes.toReversed()], true);
}

export const createCropThumbnail = box => createThumbnail(box.crop, box.crop_xyxy, [box], false);

export function createCropFigure(box, image, onEnlarge) {
  const { priority, comment, closure } = box.notes ?? {};
  const lines = [
    box.score === null ? " drawn" : ` ${formatScore(box.score)}`,
    `${box.state}, ${box.insulator_number === null ? "insulator not found" : `insulator ${box.insulator_number}`}`,
    box.defect_id, box.tower !== image.tower && `at ${box.tower.title}`, priority && `priority: ${priority}`, closure, comment,
  ];
  const ariaLabel = `Enlarge defect ${box.number} of ${image.name}`;
  return createElement("figure", { className: box.state },
    createElement("button", { className: "enlarge", value: box.number, ariaLabel, onclick: onEnlarge }, createCropThumbnail(box)),
    createElement("figcaption", {}, createElement("span", { className: "badge" }, box.number), " ",
      createElement("b", {}, box.label), lines.filter(Boolean).join("\n")));
}

export function createCaption({ image, boxes }, isDetailed) {
  const counts = Map.groupBy(boxes, box => box.state);
  const hiddenBoxes = image.defects.filter(box => !boxes.includes(box));
  const dismissedCount = hiddenBoxes.filter(box => box.state === "dismissed").length;
  const distanceText = image.tower_distance_m === null ? "" : `, ${Math.round(image.tower_distance_m)} m away`;
  const captionFields = [
    ...[...counts].map(([state, group]) => `${group.length} ${state}`),
    dismissedCount > 0 && `${dismissedCount} dismissed`,
    hiddenBoxes.length > dismissedCount && `${hiddenBoxes.length - dismissedCount} hidden by the filters`,
    image.is_fully_checked && "fully checked",
    image.capture_time?.replace("T", " ").replace(/\.\d+/, ""),
    isDetailed && image.tower.title + distanceText,
    isDetailed && "latitude" in image &&
      `${image.position_of === "target" ? "rangefinder target" : "camera"} at ${image.latitude}, ${image.longitude}`,
    ...(isDetailed ? formatAttributes(image.tower) : []),
  ].filter(Boolean);
  const status = setStatusColor(createElement("span", { className: "status" }, report.statuses[image.status].title), image.status);
  return [
    createElement("h3", {}, image.name),
    createElement("p", {}, status, captionFields.flatMap(field => [" · ", createElement("span", { className: "field" }, field)])),
    ..."error" in image ? [createElement("p", {}, `Not inspected: ${image.error}.`)] : [],
  ];
}

// `onEnlarge` receives the number of the defect whose crop was clicked, or null for the preview.
export function createCard(entry, maxCropCount, onEnlarge) {
  const { image, boxes } = entry, omittedCount = boxes.length - maxCropCount;
  const crops = boxes.slice(0, maxCropCount).filter(box => box.crop).map(box => createCropFigure(box, image, () => onEnlarge(box.number)));
  const card = createElement("article", { className: image.status },
    createElement("div", { className: "overview" }, createCaption(entry, false), image.preview &&
      createElement("button", { className: "enlarge", ariaLabel: `Enlarge ${image.name}`, onclick: () => onEnlarge(null) }, createPreview(entry))),
    createElement("div", { className: "crops" }, crops),
    omittedCount > 0 && createElement("p", { className: "quiet" }, `and ${omittedCount} more; enlarge the image to see them`));
  return setStatusColor(card, image.status);
}

export function createTowerHeading(tower) {
  const position = "latitude" in tower && `${tower.latitude.toFixed(6)}, ${tower.longitude.toFixed(6)}${tower.listed ? "" : " (first image)"}`;
  return createElement("h2", {}, tower.title, " ",
    position && createElement("span", { className: "quiet" }, [position, ...formatAttributes(tower)].join(" · ")));
}
