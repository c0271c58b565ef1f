// Submits POST forms with `fetch`, so that an error appears beside its field and the input is kept.

import { NETWORK_ERROR, SIGNED_OUT_ERROR, delegateEvent, fetchFragment, parseFragment } from "./dom.js";
import { requestRestore } from "./view_state.js";

function showError(form, nodes) {
  const error = Object.assign(document.createElement("p"), { className: "field-error", id: "field-error", role: "alert" });
  error.append(...nodes);
  const message = error.textContent.toLowerCase();
  const fields = [...form.querySelectorAll("textarea, input:not([type=hidden], [type=checkbox], [type=radio])")];
  const field = fields.find(({ name, type }) => message.includes(type === "password" ? type : name)) ?? fields[0];
  if (!field) return form.append(error);
  (field.closest("label") ?? field).after(error);
  field.ariaInvalid = "true";
  field.setAttribute("aria-describedby", error.id);
  field.focus();
}

function clearError() {
  document.getElementById("field-error")?.remove();
  document.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
}

function showDialog(nodes) {
  const dialog = document.getElementById("confirmation");
  dialog.replaceChildren(...nodes);
  dialog.returnValue = "";
  dialog.showModal();
  // Focusing the Cancel button scrolls a long preview to its end.
  dialog.scrollTop = 0;
  return dialog;
}

// Resolve to whether the user accepts `message`: a question, followed by its consequences.
function requestConfirmation(message, submitter) {
  const content = document.getElementById("confirmation-template").content.cloneNode(true);
  const [question, ...consequences] = message.split(/(?<=\?) /);
  content.querySelector("h1").textContent = question;
  content.querySelector("p").textContent = consequences.join(" ");
  const label = submitter?.textContent.trim() ?? "";
  if (/\w/.test(label)) content.querySelector("[value=confirm]").textContent = label;
  const dialog = showDialog([content]);
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "confirm"), { once: true }));
}

function navigate(form, url) {
  requestRestore();
  // A confirmed erasure leaves no page to go back to.
  if (url === location.pathname + location.search || form.closest("#confirmation")) location.replace(url);
  else location.assign(url);
}

// Return whether the browser is navigating away.
async function submitForm(form, submitter) {
  const response = await fetch(submitter?.getAttribute("formaction") ?? form.getAttribute("action"), {
    method: "POST",
    body: new URLSearchParams(new FormData(form, submitter)),
    headers: { "X-Form-Fetch": "1" },
    redirect: "manual",
  }).catch(() => null);
  if (response?.status === 204) {
    navigate(form, response.headers.get("Location"));
    return true;
  }
  if (!response) showError(form, [NETWORK_ERROR]);
  else if (response.type === "opaqueredirect") showError(form, [SIGNED_OUT_ERROR]);
  else showError(form, parseFragment(await response.text(), "#error-message"));
  return false;
}

delegateEvent("submit", "form:has([name=csrf])", async (form, event) => {
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  if (form.dataset.confirm && !(await requestConfirmation(form.dataset.confirm, event.submitter))) return;
  clearError();
  form.ariaBusy = "true";
  if (!(await submitForm(form, event.submitter))) form.ariaBusy = null;
});

// A GET form whose result is a confirmation page.
delegateEvent("submit", "form[data-dialog]", async (form, event) => {
  event.preventDefault();
  form.ariaBusy = "true";
  showDialog(await fetchFragment(`${form.getAttribute("action")}?${new URLSearchParams(new FormData(form))}`, "#dialog-content"));
  form.ariaBusy = null;
});

delegateEvent("click", "#confirmation [data-close-dialog]", (link, event) => {
  event.preventDefault();
  link.closest("dialog").close();
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
