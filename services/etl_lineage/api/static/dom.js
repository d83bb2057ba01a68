// Building elements. Text only ever becomes a text node, so no name can be read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);
export const note = (text) => html("p", { class: "note" }, text);
export const code = (text) => html("code", {}, text);
export const small = (text) => html("small", {}, text);

const TONES = {
  good: ["resolved", "active", "synced", "available", "loaded", "COMPLETE"],
  warn: ["unresolved", "degraded", "ambiguous", "no_match", "never_synced", "ABORT"],
  bad: ["quarantined", "connector_not_bound", "unavailable", "failed", "FAIL"],
};

export function badge(state, text = state.toLowerCase().replaceAll("_", " ")) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "";
  return html("span", { class: `badge ${tone}` }, text);
}

export function time(iso) {
  if (!iso) return small("never");
  const text = new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  return html("time", { datetime: iso, title: iso }, text);
}

export const row = (...cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell)));

export function table(headings, body) {
  // On a narrow screen a page may stack each row's cells, and show these in place of the headings.
  headings.forEach((text, index) => body.style.setProperty(`--heading-${index + 1}`, JSON.stringify(text)));
  return html("table", {}, html("thead", {}, html("tr", {}, headings.map((text) => html("th", {}, text)))), body);
}

/** Appends a page's items to `list`, and returns a button that fetches the next page for as long as there is one. */
export function paged(list, first, render) {
  let page = first;
  const more = html("button", { class: "link" }, "Show more");
  const append = () => {
    list.append(...render(page));
    more.hidden = !page.next;
  };
  more.addEventListener("click", async () => {
    more.disabled = true;
    page = await page.next().finally(() => (more.disabled = false));
    append();
  });
  append();
  return more;
}
