// Shows the screen that the address names, and keeps it up to date.

import { byId } from "../shared/dom.js";
import { address, changed, keepToken, place, read } from "./api.js";
import { clock } from "./format.js";
import { feed } from "./screens/feed.js";
import { file } from "./screens/file.js";
import { files, ignored } from "./screens/files.js";
import { failure, lineage, reading, signIn } from "./screens/notices.js";
import { overview } from "./screens/overview.js";
import { update } from "./update.js";

const SCREENS = { overview, feed, files, file, ignored, lineage };
const POLL_MS = 2000;
const FIRST_POLL_MS = 300;
// Lateness and "5 min ago" change with no news from the stage.
const REDRAW_MS = 20_000;
const TYPING_MS = 150;
const STALE_MS = 60_000;

let stage = null;
let drawn = { subject: null, revision: null, at: 0 };
let turn = 0;
let pollTimer, typingTimer, scrollTimer;

function show({ title, parts }, subject) {
  const screen = byId("screen");
  const isOther = subject !== drawn.subject;
  if (isOther) screen.replaceChildren();
  update(screen, parts.filter(Boolean));
  document.title = `${title} · ${stage?.title ?? "console"} · Lakedrop`;
  if (isOther && subject) {
    if (drawn.subject) screen.focus({ preventScroll: true });
    scrollTo(0, history.state?.scrolled ?? 0);
    if (!history.state) screen.querySelector(".rejects [aria-current]")?.scrollIntoView({ block: "center" });
  }
  drawn = { subject, revision: null, at: Date.now() };
}

async function draw() {
  const mine = ++turn;
  const state = place();
  const view = Object.hasOwn(SCREENS, state.view) ? state.view : "overview";
  for (const tab of byId("tabs").children)
    tab.ariaCurrent = tab.dataset.views.split(" ").includes(view) ? "page" : null;
  if (!stage) return;
  if (!stage.read_at) return show(reading(stage), "");
  const { revision } = stage;
  const subject = address({ view, feed: state.feed, name: state.name });
  byId("screen").ariaBusy = subject !== drawn.subject;
  const screen = await SCREENS[view](state).catch((error) => ({ ...failure(error), error }));
  // A slow answer never wins over a later one.
  if (mine !== turn) return;
  byId("screen").ariaBusy = false;
  if (screen.leaveFor) return location.replace(screen.leaveFor);
  // A refresh that fails leaves what was there, and the next poll tries again.
  if (!screen.error || screen.error.status || subject !== drawn.subject) show(screen, subject);
  drawn.revision = screen.error ? null : revision;
}

function showHealth(problem) {
  const isFresh = stage?.read_at && !problem && Date.now() - new Date(stage.read_at) < STALE_MS;
  byId("stage").textContent = stage?.title ?? "";
  byId("freshness").textContent = isFresh ? "Live" : stage?.read_at ? `As of ${clock(stage.read_at)}` : "";
  byId("freshness").className = isFresh ? "good" : "warn";
  if (byId("error").textContent !== (problem ?? "")) byId("error").textContent = problem ?? "";
  byId("error").hidden = !problem;
}

async function poll() {
  try {
    stage = await read("stage");
    showHealth(stage.error);
    if (stage.revision !== drawn.revision || Date.now() - drawn.at > REDRAW_MS) await draw();
  } catch (error) {
    if (error.status === 401) {
      stage = null;
      show(signIn(), "sign-in");
    }
    showHealth(error.status === 401 ? null : error.message);
  }
  clearTimeout(pollTimer);
  // A hidden tab asks for nothing, so the stage is not read for nobody.
  if (!document.hidden) pollTimer = setTimeout(poll, stage && !stage.read_at ? FIRST_POLL_MS : POLL_MS);
}

function route() {
  const { token, ...state } = place();
  clearTimeout(typingTimer);
  clearTimeout(scrollTimer);
  if (byId("search")) byId("search").value = state.q ?? "";
  if (token) {
    keepToken(token);
    // Out of the address bar, so that a copied link does not carry the token.
    history.replaceState(null, "", address(state));
  }
  return token || !stage ? poll() : draw();
}

// The browser would scroll before the screen is drawn, so the page keeps the position for Back and Reload itself.
const keepScroll = () => drawn.subject && history.replaceState({ scrolled: scrollY }, "");
history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  clearTimeout(scrollTimer);
  scrollTimer = setTimeout(keepScroll, TYPING_MS);
});

addEventListener("hashchange", route);
document.addEventListener("visibilitychange", () => document.hidden || poll());

document.addEventListener("input", ({ target }) => {
  if (target.id !== "search") return;
  history.replaceState(history.state, "", changed({ q: target.value, page: "" }));
  clearTimeout(typingTimer);
  typingTimer = setTimeout(draw, TYPING_MS);
});

document.addEventListener("click", async ({ target }) => {
  if (target.closest("a")) keepScroll();
  if (target.closest(".pager a[href]")) target.closest(".card").scrollIntoView();
  if (!target.dataset.copy) return;
  await navigator.clipboard.writeText(target.dataset.copy);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), POLL_MS);
});

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const field = event.target.elements.token;
  keepToken(field.value.trim().split("token=").pop());
  await poll();
  if (stage) return;
  field.setCustomValidity("That is not this console's token.");
  field.reportValidity();
  field.addEventListener("input", () => field.setCustomValidity(""), { once: true });
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input") || !byId("search")) return;
  event.preventDefault();
  byId("search").select();
});

route();
