// The service's API. The token is kept in this tab's storage.

export const workspace = () => sessionStorage.getItem("workspace");

export function signIn(name, token) {
  sessionStorage.setItem("workspace", name.trim());
  sessionStorage.setItem("token", token.trim());
}

export const signOut = () => sessionStorage.clear();

const failure = (message, details) => Object.assign(new Error(message), details);
const NOT_ANSWERING = "The lineage service is not answering. It may have been stopped, or be restarting.";
const WRONG_TOKEN = "That token cannot read that workspace. Check both: the token must be active, with read or write scope.";

let waiting = 0;

/** Shows that the page is loading for as long as any call is under way. */
function call(path, options) {
  const count = (change) => (document.getElementById("loading").hidden = !(waiting += change));
  count(1);
  return request(path, options).finally(() => count(-1));
}

async function request(path, options = {}) {
  // A header cannot hold every character that can be pasted.
  const token = encodeURIComponent(sessionStorage.getItem("token"));
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw failure(NOT_ANSWERING, { mayPass: true });
  });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const { status } = response;
  // A read is refused only when the token is not valid for the workspace.
  if (status === 401 || (status === 403 && !options.method)) throw failure(WRONG_TOKEN, { needsSignIn: true });
  throw failure(answer.error ?? NOT_ANSWERING, { status, mayPass: status === 503 || !answer.error });
}

const withWorkspace = (query) =>
  new URLSearchParams(Object.entries({ ...query, workspace_id: workspace() }).filter(([, value]) => value));

/** One page of an answer. Its `next` fetches the following page, if there is one. */
export async function read(path, query = {}) {
  const page = await call(`${path}?${withWorkspace(query)}`);
  return { ...page, next: page.next_page_token && (() => read(path, { ...query, page_token: page.next_page_token })) };
}

export const post = (path, body) =>
  call(path, { method: "POST", body: JSON.stringify({ ...body, workspace_id: workspace() }) });

export const remove = (path, query) => call(`${path}?${withWorkspace(query)}`, { method: "DELETE" });

/** Wraps `load` so that its result is null once it has been called again, and a slow answer never wins. */
export function latest(load) {
  let turn = 0;
  return async (...given) => {
    const mine = ++turn;
    const result = await load(...given);
    return mine === turn ? result : null;
  };
}
