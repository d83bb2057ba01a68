// What is unresolved or quarantined, and why.

import { address, rememberedPages } from "./address.js";
import { read } from "./api.js";
import { badge, byId, html, note, row, small, table } from "./dom.js";

const REASONS = { no_match: "no match", ambiguous: "several matches", connector_not_bound: "wrong receiver URL" };

function caseRow(dataset) {
  const runs = html("a", { href: address({ view: "runs", dataset: dataset.uri }) }, "Its runs");
  const inGraph = dataset.resolution !== "quarantined";
  return row(
    html(inGraph ? "a" : "span", { href: inGraph && address({ dataset: dataset.uri }) }, dataset.uri),
    dataset.provider_key,
    badge(dataset.reason, REASONS[dataset.reason]),
    [dataset.remedy, !inGraph && html("div", {}, runs), ...dataset.candidates.map((table) => small(`${table.name} (${table.connector_kind})`))],
  );
}

export async function showUnresolved() {
  const first = await read("lineage/coverage");
  byId("totals").replaceChildren(...Object.entries(first.totals).map(([state, n]) => badge(state, `${n} ${state}`)));
  const body = html("tbody");
  const more = await rememberedPages("pages", body, first, (page) => page.datasets.map(caseRow));
  const cases = table(["Dataset", "Provider", "Reason", "What to do"], body);
  byId("cases").replaceChildren(first.datasets.length ? cases : note("Every dataset matches a table or folder."), more);
}
