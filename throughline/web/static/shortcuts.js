// J and K move the focus between `data-row` elements. Any other key clicks the element with that `data-key`:
// the one in the focused row, or else one outside all rows.

import { openPalette } from "./search.js";
import { isRestored } from "./view_state.js";

const TEXT_INPUT_SELECTOR = "input:not([type=checkbox]), textarea, select, dialog";

function moveFocus(from, step) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  const next = rows[from ? rows.indexOf(from) + step : 0];
  if (!next) return;
  if (!next.hasAttribute("tabindex")) next.tabIndex = -1;
  next.focus();
}

function activateShortcut(row, key, event) {
  const selector = `[data-key="${CSS.escape(key)}"]`;
  const rowElement = row?.querySelector(selector);
  const pageElement = document.querySelector(`${selector}:not([data-row] *, dialog *)`);
  // While rows are selected, the bulk action takes precedence.
  const hasSelection = document.querySelector("[data-row] :checked");
  const element = hasSelection ? (pageElement ?? rowElement) : (rowElement ?? pageElement);
  if (!element) return;
  event.preventDefault();
  if (element.matches("[type=search]")) element.focus();
  else element.click();
}

// Focus the first conflict or review item, so that its shortcuts apply. `autofocus` would scroll the heading out of view.
const firstRow = document.querySelector(".conflict, [data-row]:has(.review-item)");
if (firstRow && !(isRestored && document.activeElement.matches("[data-row]"))) Object.assign(firstRow, { tabIndex: -1 }).focus({ preventScroll: true });

document.addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const row = event.target.closest("[data-row]");
  const menu = event.target.closest(".menu[open]");
  if (key === "escape" && menu) {
    menu.open = false;
    menu.firstElementChild.focus();
  } else if (hasModifier ? key === "k" && !event.altKey : key === "/" && !event.target.closest(TEXT_INPUT_SELECTOR)) {
    event.preventDefault();
    openPalette();
  } else if (!key || hasModifier || menu || event.target.closest(TEXT_INPUT_SELECTOR)) {
    return;
  } else if (key === "j" || key === "k") {
    moveFocus(row, key === "j" ? 1 : -1);
  } else if (key === "enter" && event.target === row) {
    row.querySelector("a.claim")?.click();
  } else if (!event.repeat) {
    activateShortcut(row, key, event);
  }
});
