// Progressive enhancement: keyboard shortcuts, live search and local times. Every page works without it.

import "./shortcuts.js";
import "./forms.js";
import "./reader.js";
import "./search.js";
import { fetchFragment, localizeTimes, delegateEvent } from "./dom.js";

localizeTimes(document);
// The server interprets date filters and groups days in this zone.
document.cookie = `throughline_time_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/; max-age=31536000; samesite=strict`;

// A field in a menu is submitted by the menu's own button.
delegateEvent("change", "[data-auto-submit]", (_, { target }) => {
  if (!target.closest(".menu")) target.form.requestSubmit();
});

// Live search changes the URL after the page was rendered, so these links apply their parameters to the current URL.
delegateEvent("click", "a[data-parameters]", (link) => {
  const [url, { searchParams }] = [new URL(location.pathname + location.search, location), new URL(link.href)];
  for (const name of [...link.dataset.parameters.split(" "), "page"]) {
    if (searchParams.has(name)) url.searchParams.set(name, searchParams.get(name));
    else url.searchParams.delete(name);
  }
  link.href = url;
});

// Replace the content of `container` with that of the same element at its `data-load` URL, until it is not pending.
async function loadContent(container) {
  do {
    if (container.dataset.delayMs) await new Promise((resolve) => setTimeout(resolve, container.dataset.delayMs));
    container.replaceChildren(...(await fetchFragment(container.dataset.load, `#${container.id}`)));
  } while (container.querySelector("[data-pending]"));
}
document.querySelectorAll("[data-load]").forEach(loadContent);

delegateEvent("change", "[data-select-all]", (toggle) => {
  for (const checkbox of document.querySelectorAll(`[form=${toggle.form.getAttribute("id")}]`)) checkbox.checked = toggle.checked;
});

delegateEvent("click", "[data-back]", (_, event) => {
  if (history.length < 2) return;
  event.preventDefault();
  history.back();
});
delegateEvent("click", "[data-dismiss]", (button) => button.parentElement.remove());

delegateEvent("click", "[data-theme-switch]", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
});

delegateEvent("click", "[data-copy]", async (button) => {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  await navigator.clipboard.writeText(text.textContent);
  button.textContent = "Copied";
});

delegateEvent("click", "a.more", async (link, event) => {
  event.preventDefault();
  link.parentElement.replaceChildren(...(await fetchFragment(link.href, "#full-message")));
});

// Open a menu and focus its first field synchronously, so that the next keystroke is not taken as a shortcut.
delegateEvent("click", ".menu > summary", ({ parentElement: menu }, event) => {
  event.preventDefault();
  menu.open = !menu.open;
  if (menu.open) menu.querySelector(".popup :is(textarea, input:not([type=hidden]))")?.focus();
});

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
});
