// One object name: all its loads, and the details of one.

import { code, html, note, small } from "../../shared/dom.js";
import { address, changed, read } from "../api.js";
import { bytes, counted, moment, number, objectName, visible } from "../format.js";
import {
  badge,
  card,
  command,
  copyButton,
  count,
  facts,
  feedLink,
  figures,
  grid,
  heading,
  link,
  message,
  pager,
} from "../parts.js";
import { delay } from "./overview.js";

const loadLink = (name, id) => html("a", { href: address({ view: "file", name, load: id }) }, code(id));
const callout = (tone, title, ...children) =>
  html("div", { class: `callout tone-${tone}`, "data-key": title }, html("h3", {}, title), ...children);

function outcome(load) {
  const other = (text, id) => html("p", {}, text, loadLink(load.name, id), ".");
  if (load.state === "unloaded")
    return callout("plain", "Unloaded", html("p", {}, "This generation was taken out, and has no rows in the table."));
  if (load.duplicate_of)
    return callout("plain", "Duplicate", other("It added no rows, since its records are in load ", load.duplicate_of));
  if (load.state === "replaced") {
    const text = load.error
      ? "It failed, and a later upload has corrected it: load "
      : "Its rows are not in the table. They gave way to load ";
    return callout("plain", "Replaced", other(text, load.superseded_by), load.error && message(load.error));
  }
  if (!load.error) return null;
  if (load.state !== "failed") return callout("warn", "Why it waits", message(load.error));
  const remedy = load.command && [
    small("Upload a corrected file, or change the feed's rules and then:"),
    command(load.command),
  ];
  return callout("bad", "Why it failed", message(load.error), remedy);
}

function loadCard(load) {
  const details = facts([
    ["Load id", [code(load.load_id), " ", copyButton(load.load_id, "the load id"), small("As in the column _load_id")]],
    ["Generation", [code(load.generation), small(bytes(load.size))]],
    ["Table", [feedLink(load.feed), ` in ${load.destination}`]],
    ["Engine", load.engine && [load.engine, small(load.engine_reason)]],
    ["Replaces", load.supersedes.length > 0 && load.supersedes.map((id) => html("div", {}, loadLink(load.name, id)))],
    ["New columns", load.new_columns.length > 0 && code(load.new_columns.join(", "))],
    ["Notes", load.notes.length > 0 && load.notes.map(message)],
  ]);
  const step = ({ state, at, batch_id: batch, reason }) =>
    html(
      "li",
      {},
      html("strong", {}, state),
      small(moment(at)),
      state === "running" && batch && code(batch),
      state === "queued" && reason && message(reason),
    );
  const steps = [{ state: "landed", at: load.landed_at }, ...load.steps].map(step);
  const times = html("div", {}, html("ol", { class: "timeline", "aria-label": "Steps" }, steps));
  return card("load", `This ${load.kind}`, null, outcome(load), html("div", { class: "split" }, details, times));
}

const loadFigures = (load) =>
  figures([
    ["Records", count(load.records)],
    ["Rows", count(load.rows)],
    ["Rejected", count(load.rejected, "bad")],
    ["Rescued", count(load.rescued, "warn")],
    ["Landing to rows", delay(load.delay_seconds)],
    ["Attempts", count(load.attempts)],
  ]);

function loadsCard({ name, loads, paging, load: chosen }) {
  const columns = [
    ["Load id", (load) => [loadLink(name, load.load_id), load.kind !== "load" && badge(load.kind)], "main"],
    ["State", (load) => badge(load.state)],
    ["Generation", (load) => code(load.generation)],
    ["Landed", (load) => moment(load.landed_at)],
    ["Engine", (load) => load.engine ?? "–"],
    ["Rows", (load) => count(load.rows, load.state === "loaded" ? "" : "zero"), "number"],
  ];
  const table = grid(columns, loads, (load) => load.load_id === chosen.load_id);
  return card("loads", `${number(paging.total)} loads of this name`, null, table, pager(paging, loads.length));
}

function reject({ source_record: record, reason, text, is_cut: isCut }) {
  const withheld = "Its text is not kept, since the feed drops or hashes a value. Read it in the raw object.";
  const shown = text == null ? note(withheld) : html("pre", {}, visible(text), isCut && "…");
  return html("li", {}, record != null && html("strong", {}, `Record ${number(record)}`), message(reason ?? ""), shown);
}

function rejectsCard(load) {
  if (load.rejects_error)
    return card(
      "rejects",
      "Rejected records",
      null,
      callout("bad", "They could not be read", message(load.rejects_error)),
    );
  if (!load.rejects.length) return null;
  const title =
    load.rejected > load.rejects.length
      ? `The first ${load.rejects.length} of ${number(load.rejected)} rejected records`
      : counted(load.rejected, "rejected record");
  return card(
    "rejects",
    title,
    null,
    html("ul", { class: "rejects" }, load.rejects.map(reject)),
    note(["All are in ", code(load.rejects_in)]),
  );
}

async function logCard(load, isOpen) {
  if (!load.batch_id) return null;
  const toggle = html(
    "a",
    { href: changed({ load: load.load_id, log: isOpen ? "" : "1" }) },
    isOpen ? "Hide the log" : "Show the log",
  );
  if (!isOpen) return card("log", "Log", toggle);
  const log = await read("log", { name: load.name, load: load.load_id }).catch((error) => ({ error: error.message }));
  if (log.error) return card("log", "Log", toggle, callout("bad", "It could not be read", message(log.error)));
  const where = log.location.startsWith("https://")
    ? html("a", { href: log.location }, "Google Cloud")
    : code(log.location);
  const text = log.text
    ? html("pre", { class: "log", tabindex: 0, "aria-label": "Log" }, visible(log.text))
    : note("The log is empty.");
  return card("log", "Log", toggle, text, note([log.is_cut ? "This is its end. All of it is in " : "From ", where]));
}

export async function file({ name, load: id, page, log }) {
  const answer = await read("file", { name, load: id, page });
  const { load, ignored } = answer;
  const trail = load
    ? [link({ view: "files" }, "Files"), feedLink(load.feed)]
    : [link({ view: "ignored" }, "Ignored objects")];
  const parts = [
    heading(trail, objectName(name), badge(load?.state ?? "ignored"), note(code(visible(answer.location)))),
    ignored &&
      card(
        "ignored",
        null,
        null,
        callout(
          "warn",
          load ? "No feed takes its newest upload" : "No feed takes this object",
          message(ignored.reason),
        ),
      ),
  ];
  if (load) {
    parts.push(
      answer.paging.total > 1 && loadsCard(answer),
      load.kind !== "unload" && loadFigures(load),
      loadCard(load),
    );
    parts.push(rejectsCard(load), await logCard(load, log));
  }
  return { title: visible(name), parts };
}
