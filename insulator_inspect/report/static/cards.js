// An image's caption, preview and crops. A defect has the same number on the preview, under its crop and in defects.csv.
import { createElement, formatAttributes, formatScore, report, setStatusColor, towersByName } from "./page_elements.js";

const notesByDefect = new Map(Object.entries(report.notes));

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

export function createPreview(image) {
  const otherBoxes = image.boxes.filter(box => box.role !== "defect" && box.state !== "dismissed");
  return createThumbnail(image.preview, [0, 0, image.width, image.height], [...otherBoxes, ...image.visibleDefects], true);
}

export function createCrops(boxes) {
  return createElement("div", { className: "crops" }, boxes.filter(box => box.crop).map(box => {
    const { priority, comment, closure } = notesByDefect.get(box.defect_id) ?? {};
    const lines = [
      box.score === null ? " drawn" : ` ${formatScore(box.score)}`,
      `${box.state}, ${box.insulator_number === null ? "insulator not found" : `insulator ${box.insulator_number}`}`,
      box.state === "confirmed" && box.defect_id, priority && `priority: ${priority}`, closure, comment,
    ];
    return createElement("figure", { className: box.state },
      createThumbnail(box.crop, box.crop_xyxy, [box], false),
      createElement("figcaption", {}, createElement("span", { className: "badge" }, box.number), " ",
        createElement("b", {}, box.label), lines.filter(Boolean).join("\n")));
  }));
}

export function createCaption(image, isDetailed) {
  const counts = Map.groupBy(image.visibleDefects, box => box.state);
  const hiddenBoxes = image.defects.filter(box => !image.visibleDefects.includes(box));
  const dismissedCount = hiddenBoxes.filter(box => box.state === "dismissed").length;
  const distanceText = image.tower_distance_m === null ? "" : `, ${Math.round(image.tower_distance_m)} m away`;
  const captionFields = [
    ...[...counts].map(([state, boxes]) => `${boxes.length} ${state}`),
    dismissedCount > 0 && `${dismissedCount} dismissed`,
    hiddenBoxes.length > dismissedCount && `${hiddenBoxes.length - dismissedCount} hidden by the filters`,
    image.is_fully_checked && "fully checked",
    image.capture_time?.replace("T", " ").replace(/\.\d+/, ""),
    isDetailed && image.tower !== null && image.tower + distanceText,
    isDetailed && "latitude" in image &&
      `${image.position_of === "target" ? "rangefinder target" : "camera"} at ${image.latitude}, ${image.longitude}`,
    ...(isDetailed ? formatAttributes(towersByName.get(image.tower)) : []),
  ].filter(Boolean);
  const status = setStatusColor(createElement("span", { className: "status" }, report.statuses[image.status].title), image.status);
  return [
    createElement("h3", {}, image.name),
    createElement("p", {}, status, captionFields.map(field => ` · ${field}`)),
    ..."error" in image ? [createElement("p", {}, `Not inspected: ${image.error}.`)] : [],
  ];
}

export function createCard(image, maxCropCount, onEnlarge) {
  const omittedCount = image.visibleDefects.length - maxCropCount;
  const card = createElement("article", { className: image.status },
    createElement("div", { className: "overview" }, createCaption(image, false), image.preview &&
      createElement("button", { className: "enlarge", ariaLabel: `Enlarge ${image.name}`, onclick: onEnlarge }, createPreview(image))),
    createCrops(image.visibleDefects.slice(0, maxCropCount)),
    omittedCount > 0 && createElement("p", { className: "quiet" }, `and ${omittedCount} more`));
  return setStatusColor(card, image.status);
}

export function createTowerHeading(name) {
  const tower = towersByName.get(name);
  const position = tower && `${tower.latitude.toFixed(6)}, ${tower.longitude.toFixed(6)}${tower.listed ? "" : " (first image)"}`;
  return createElement("h2", {}, name ?? "No position", " ",
    tower && createElement("span", { className: "quiet" }, [position, ...formatAttributes(tower)].join(" · ")));
}
