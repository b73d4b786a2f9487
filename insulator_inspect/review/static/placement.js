// The form in which a reviewer corrects a defect's string and disc.
import { fetchJson, getBoxUrl } from "./api.js";
import { createElement, getElement } from "./panel.js";

const section = getElement("placement-section"), form = getElement("placement-form");
let selectedUrl = "", requestCount = 0;

/** The form is disabled until it has the selected defect's values, so that it cannot save those of another. */
async function loadPlacement() {
  const requestNumber = ++requestCount;
  form.inert = true;
  getElement("placement-lines").replaceChildren();
  if (!section.open || !selectedUrl) return;
  const { lines, corrections, views } = await fetchJson(selectedUrl).catch(error => ({ lines: [error.message] }));
  if (requestNumber !== requestCount) return;
  getElement("placement-lines").replaceChildren(...lines.map(line => createElement("p", {}, line)));
  if (!corrections) return;
  form.elements.view.replaceChildren(new Option("the clearest", ""), ...views.map(([key, name]) => new Option(name, key)));
  for (const input of form.querySelectorAll("[name]")) input.value = corrections[input.name] ?? "";
  form.inert = false;
}

export function renderPlacement(image, box) {
  selectedUrl = box?.role === "defect" ? `${getBoxUrl(image.key, box.id)}/placement` : "";
  loadPlacement();
}

export const parseCorrections = fields => Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== ""));

section.addEventListener("toggle", loadPlacement);
