// Conveniences only: every page and form works without this script.
"use strict";

const REFRESH_MS = 2000;
const FOCUSABLE = "a, button, input, select, [tabindex]";

// Replace each live region whose content has changed, keeping the keyboard's place and any scrolling.
function update(region, fresh) {
  const focused = [...region.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const scrolled = region.querySelector(".scrolls")?.scrollLeft;
  region.replaceChildren(...fresh.childNodes);
  region.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
  if (scrolled) region.querySelector(".scrolls")?.scrollTo(scrolled, 0);
}

async function refresh(regions) {
  if (!document.hidden) {
    const response = await fetch(location.href).catch(() => null);
    if (response?.redirected) return location.assign(response.url); // the session has ended
    const text = response?.ok && (await response.text().catch(() => null));
    document.getElementById("offline").hidden = Boolean(text);
    const page = new DOMParser().parseFromString(text || "", "text/html");
    for (const region of regions) {
      const fresh = page.getElementById(region.id);
      if (fresh && fresh.innerHTML !== region.innerHTML) update(region, fresh);
      if (fresh && !("live" in fresh.dataset)) delete region.dataset.live; // it has settled
    }
  }
  const live = [...regions].filter((region) => "live" in region.dataset);
  if (live.length) setTimeout(refresh, REFRESH_MS, live);
}

const live = document.querySelectorAll("[data-live]");
if (live.length) setTimeout(refresh, REFRESH_MS, live);

for (const chooser of document.querySelectorAll("[data-fills]")) {
  chooser.addEventListener("change", async () => {
    const [file] = chooser.files;
    if (file) document.getElementById(chooser.dataset.fills).value = await file.text();
  });
}

for (const button of document.querySelectorAll("[data-copies]")) {
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copies);
    source.select();
    await navigator.clipboard.writeText(source.value);
    button.textContent = "Copied";
  });
}

// Select the line that an error in a study file names, or the one line that sets the field it names.
const faulty = document.querySelector("textarea[aria-invalid]");
if (faulty) {
  const error = document.getElementById("error").textContent;
  const lines = faulty.value.split("\n");
  const setsField = new RegExp(`\\b${error.match(/: \S*?(\w+): /)?.[1]}"?\\s*[=:]`);
  const setting = lines.flatMap((text, index) => (setsField.test(text) ? [index + 1] : []));
  const line = error.match(/\bline (\d+)/)?.[1] ?? (setting.length === 1 && setting[0]);
  if (line) {
    const end = lines.slice(0, line).join("\n").length;
    faulty.setSelectionRange(end - lines[line - 1].length, end);
  }
}
