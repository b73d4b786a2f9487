// Saves some rows of defects.csv. They are embedded as Python wrote them, so the columns and the escaping are that file's.
import { summary } from "./data.js";
import { createElement, getElement } from "./elements.js";

async function readRows() {
  const compressed = new Blob([Uint8Array.fromBase64(getElement("defect-rows").textContent)]);
  const text = await new Response(compressed.stream().pipeThrough(new DecompressionStream("gzip"))).text();
  return text.trimEnd().split("\n").map(line => JSON.parse(line));
}

export async function downloadBoxes(boxes) {
  const [header, ...rows] = await readRows(), rowIndices = new Set(boxes.map(box => box.rowIndex));
  const file = new Blob([header, ...rows.filter((_, index) => rowIndices.has(index))], { type: "text/csv" });
  createElement("a", { href: URL.createObjectURL(file), download: `${summary.flight}-filtered-defects.csv` }).click();
}
