// The report's data, with the links between towers, images and boxes. Nothing changes it after this module has run.
export const report = JSON.parse(document.getElementById("data").textContent);
export const { summary, images, towers } = report;

const STATE_ORDER = ["confirmed", "unreviewed", "dismissed"];
const notesByDefect = new Map(Object.entries(report.notes));
const towersByName = new Map(towers.map(tower => [tower.name, tower]));

export const compareKeys = (first, second) => first.map((value, index) => value - second[index]).find(Boolean) ?? 0;

function computeSortKey({ status, defects: [topBox] }) {
  const statusRank = status === "defect" ? 0 : report.statuses[status].isConclusive ? 2 : 1;
  return [statusRank, topBox?.isConfirmed ? -2 : -(topBox?.score ?? 0)];
}

for (const [index, tower] of towers.entries()) {
  // `otherImages` are those of other towers that show one of its located defects.
  Object.assign(tower, { index, title: tower.name ?? "No position", images: [], otherImages: new Set() });
}

let rowIndex = 0;
for (const image of images) {
  image.tower = towersByName.get(image.tower);
  image.tower.images.push(image);
  image.defects = image.boxes.filter(box => box.role === "defect");
  for (const box of image.defects) {
    box.rowIndex = rowIndex++; // in defects.csv
    box.notes = notesByDefect.get(box.defect_id);
    box.isConfirmed = box.state !== "dismissed" && Boolean(box.notes?.isConfirmed); // possibly in another image or flight
    box.tower = box.tower && towersByName.get(box.tower) || image.tower;
    if (box.tower !== image.tower) box.tower.otherImages.add(image);
  }
  image.defects.sort((first, second) => STATE_ORDER.indexOf(first.state) - STATE_ORDER.indexOf(second.state));
  image.searchText = [image.name, image.tower.title, ...image.defects.flatMap(box => [box.defect_id, box.tower.title])].join("\n").toLowerCase();
  image.sortKey = computeSortKey(image);
}

for (const tower of towers) tower.images.sort((first, second) => compareKeys(first.sortKey, second.sortKey));
