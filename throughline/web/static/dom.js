// DOM helpers shared by the other scripts.

export const SIGNED_OUT_ERROR = "You are signed out. Reload the page to sign in.";
export const NETWORK_ERROR = "The service is not responding. Restart it with “throughline up”.";

const DATE_OPTIONS = { day: "numeric", month: "short", year: "numeric" };
const FORMATS = {
  day: new Intl.DateTimeFormat("en-GB", DATE_OPTIONS),
  minute: new Intl.DateTimeFormat("en-GB", { ...DATE_OPTIONS, hour: "2-digit", minute: "2-digit" }),
  time: new Intl.DateTimeFormat("en-GB", { hour: "2-digit", minute: "2-digit" }),
};

export function delegateEvent(type, selector, handler) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handler(element, event);
  });
}

export function localizeTimes(root) {
  for (const time of root.querySelectorAll("time[data-precision]")) {
    const date = new Date(time.dateTime);
    time.textContent = FORMATS[time.dataset.precision].format(date);
    time.title = date.toLocaleString();
  }
}

// Return the child nodes of `selector` in the page `html`, or those of its error message.
export function parseFragment(html, selector) {
  const fragment = new DOMParser().parseFromString(html, "text/html").querySelector(`${selector}, #error-message`);
  if (!fragment) return [SIGNED_OUT_ERROR];
  localizeTimes(fragment);
  return [...fragment.childNodes];
}

// Fetch `url` and return the child nodes of `selector`, or an error message.
export async function fetchFragment(url, selector, signal) {
  try {
    return parseFragment(await (await fetch(url, { signal })).text(), selector);
  } catch {
    return [NETWORK_ERROR];
  }
}
