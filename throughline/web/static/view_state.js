// Restores what a browser does not: expanded sections, the focused row, and the scroll position that depends on them.

const listRows = () => [...document.querySelectorAll("main [data-row]")];
const listSections = () => [...document.querySelectorAll("main details:not(.menu)")];
const getStorageKey = () => `view ${location.pathname}${location.search}`;

let activeRow = null;

// Make the next load of this page restore its state, as Back does. Call it before a form reloads the page.
export function requestRestore() {
  sessionStorage.restoreKey = getStorageKey();
}

// Only indices are stored, never a page's text.
addEventListener("pagehide", () => {
  sessionStorage[getStorageKey()] = JSON.stringify({
    scrollY,
    rowIndex: listRows().indexOf(activeRow),
    openIndices: listSections().flatMap((section, index) => (section.open ? [index] : [])),
  });
});

for (const type of ["click", "focusin"]) {
  document.addEventListener(type, ({ target }) => (activeRow = target.closest?.("main [data-row]") ?? activeRow));
}

const isRequested = sessionStorage.restoreKey === getStorageKey();
const isRevisit = performance.getEntriesByType("navigation")[0].type !== "navigate";
const state = isRequested || isRevisit ? JSON.parse(sessionStorage[getStorageKey()] ?? "null") : null;
sessionStorage.removeItem("restoreKey");

export const isRestored = state !== null;

if (state) {
  listSections().forEach((section, index) => (section.open = state.openIndices.includes(index)));
  // If the row is gone, the focus moves to the one that took its index.
  const row = state.rowIndex < 0 ? null : (listRows()[state.rowIndex] ?? listRows().at(-1));
  if (row) Object.assign(row, { tabIndex: -1 }).focus({ preventScroll: true });
  scrollTo(0, state.scrollY);
}
