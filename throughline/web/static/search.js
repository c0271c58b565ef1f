// Search as you type, on its own page and in the palette. Both show what the server renders for /search.

import { fetchFragment, delegateEvent } from "./dom.js";

const DEBOUNCE_MILLISECONDS = 120;
let timer, requestController;

export function openPalette() {
  const palette = document.getElementById("palette");
  const field = document.querySelector(".query input");
  if (!field) palette?.showModal();
  (field ?? palette?.querySelector("[name=q]"))?.select();
  field?.focus();
}

async function refreshResults(form) {
  const results = document.getElementById(form.dataset.live);
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  const { signal } = (requestController = new AbortController());
  const isPalette = Boolean(form.closest("dialog"));
  results.ariaBusy = "true";
  const nodes = isPalette && !query.has("q") ? [] : await fetchFragment(`/search?${query}`, "#results", signal);
  if (signal.aborted) return;
  results.replaceChildren(...nodes);
  results.ariaBusy = "false";
  if (!isPalette) history.replaceState(null, "", `/search?${query}`);
}

delegateEvent("input", "form[data-live]", (form) => {
  clearTimeout(timer);
  requestController?.abort();
  timer = setTimeout(refreshResults, DEBOUNCE_MILLISECONDS, form);
});

delegateEvent("click", "[data-palette]", (_, event) => {
  event.preventDefault();
  openPalette();
});

// A hit in the conversation that is open changes only the address's fragment.
delegateEvent("click", "#palette a", (link) => link.closest("dialog").close());

delegateEvent("keydown", "#palette, .search-page", (area, event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const focusTargets = [...area.querySelectorAll("input[type=search], a.claim")];
  if (event.key === "Escape" && area.open) area.close();
  if (!step || !focusTargets.includes(event.target)) return;
  event.preventDefault();
  focusTargets[focusTargets.indexOf(event.target) + step]?.focus();
});
