// Conveniences only: every page and form works without this script.
"use strict";

const REFRESH_MS = 2000;
const CONTROLS = "a, button, input:not([type=hidden]), select, textarea, summary, [tabindex]";
const TYPED = "input:not([type=hidden]), select, textarea";

// A control is known by what it does, never by its place, which an update may give to another.
function identity(control) {
  const own = ["href", "name", "type", "aria-label"].map((name) => control.getAttribute(name));
  const value = control.matches("button") ? control.value : control.closest("details")?.id;
  return JSON.stringify([control.tagName, control.form?.getAttribute("action"), value, ...own]);
}

// Replace a live region, keeping the focus, what was typed, and the place on screen of the control in use.
// It waits while someone types in it or points at one of its controls, or if the focused one would vanish.
function update(region, fresh) {
  const twins = new Map([...fresh.querySelectorAll(CONTROLS)].map((one) => [identity(one), one]));
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const successor = focused && twins.get(identity(focused));
  const pointed = document.querySelector(":is(a, button, summary, label):hover");
  if (region.contains(pointed) || (focused && (!successor || focused.matches(TYPED)))) return false;

  const anchor = pointed ?? document.activeElement;
  const top = anchor.getBoundingClientRect().top;
  const scrolled = region.querySelector(".scrolls")?.scrollLeft;
  for (const typed of region.querySelectorAll(TYPED)) twins.get(identity(typed))?.replaceWith(typed);
  for (const fold of region.querySelectorAll("details[id]"))
    fresh.querySelector(`#${fold.id}`)?.toggleAttribute("open", fold.open);
  region.replaceChildren(...fresh.childNodes);
  successor?.focus({ preventScroll: true });
  if (scrolled) region.querySelector(".scrolls")?.scrollTo(scrolled, 0);
  const moved = (anchor === focused ? successor : anchor).getBoundingClientRect().top - top;
  if (top >= 0 && top < innerHeight) scrollBy(0, moved);
  return true;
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
      if (!fresh) continue;
      const content = fresh.innerHTML;
      if (content !== shown.get(region) && !update(region, fresh)) continue;
      shown.set(region, content);
      if (!("live" in fresh.dataset)) delete region.dataset.live; // it has settled
    }
  }
  const live = [...regions].filter((region) => "live" in region.dataset);
  if (live.length) setTimeout(refresh, REFRESH_MS, live);
}

// A page that answers a refused form takes its own address back, so that Reload does not send the form again.
const home = document.querySelector("link[rel=canonical]");
if (home) history.replaceState(null, "", home.href);

// The second click of a double click would drop the reply to the first.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

const live = document.querySelectorAll("[data-live]");
const shown = new Map([...live].map((region) => [region, region.innerHTML]));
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
const faulty = document.querySelector("#text[aria-invalid]");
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
