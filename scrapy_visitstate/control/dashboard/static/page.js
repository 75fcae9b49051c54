// Keeps the header, and the view that the URL names, up to date.

import { VIEWS } from "./lists.js";
import { showOverview } from "./overview.js";
import { address, element, fill, inState, quiet, rate } from "./text.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 30000;
// An overview that takes this long is not waited for in silence.
const LATE_MS = 8000;
// The token stays in the page's URL, which reloads and links to other views keep. A cookie would go
// to every port of this machine, and storage would be open to the next server on this port.
const TOKEN = new URLSearchParams(location.search).get("token");
const byId = (id) => document.getElementById(id);
const filters = byId("filters");
let overview = null;

async function ask(path, question = {}) {
  const url = `api/${path}?${new URLSearchParams({ ...question, token: TOKEN })}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error("scrapy visitstate dashboard does not answer. This page keeps trying.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function route() {
  const [[view, subject] = [], ...options] = new URLSearchParams(location.hash.slice(1));
  const known = Object.hasOwn(VIEWS, view) ? view : "overview";
  return { view: known, subject: subject ?? "", options: Object.fromEntries(options) };
}

function showBadge(state, text) {
  inState(state, byId("state"));
  fill("state", text);
}

function showHeader({ status, words, names }) {
  const running = status.condition === "running";
  const name = status.spider ?? "visitstate";
  document.title = `${running ? `${rate(status.pages_per_second)}/s` : status.condition} · ${name}`;
  fill("spider", name);
  showBadge(status.condition, words.state);
  fill("job", `${status.jobdir} · run ${status.run}`);
  if (!byId("state-choices").length) {
    const choice = (value, text = value) => element("option", { value }, text);
    const states = names.conditions.map((each) => choice(each));
    fill("state-choices", choice("", "any"), choice("trouble", "any trouble"), ...states);
    filters.state.value = route().options.state ?? "";
  }
}

function showProblem(message) {
  document.title = "No data · visitstate";
  showBadge("unknown", "unknown");
  fill("problem", message);
  byId("problem").hidden = false;
}

async function showView() {
  const [hash, current] = [location.hash, route()];
  if (current.view === "overview") return overview && showOverview(overview);
  const body = await ask(current.view, { ...current.options, q: current.subject }).then(
    (answer) => VIEWS[current.view].show(answer, current),
    (error) => [quiet(error.message)],
  );
  if (hash === location.hash) fill("detail-body", ...body);
}

function openView() {
  const { view, subject, options } = route();
  byId("overview").hidden = view !== "overview";
  byId("detail").hidden = view === "overview";
  filters.hidden = !VIEWS[view]?.hasFilters;
  [filters.q.value, filters.state.value] = [subject, options.state ?? ""];
  filters.sort.value = options.sort ?? "";
  for (const each of filters.querySelectorAll("[data-view]")) each.hidden = each.dataset.view !== view;
  for (const each of document.querySelectorAll("nav [data-view]")) {
    each.ariaCurrent = each.dataset.view === view ? "page" : null;
  }
  byId("detail-title").textContent = VIEWS[view]?.title(subject) ?? "";
  byId("detail-body").replaceChildren();
  // The link that was followed has gone, and the keyboard needs a place to go on from.
  if (!document.activeElement.matches("input, select, button")) byId("detail-title").focus();
  return showView();
}

async function refresh() {
  const late = setTimeout(showProblem, LATE_MS, "scrapy visitstate dashboard is slow to answer.");
  try {
    overview = await ask("overview").finally(() => clearTimeout(late));
    showHeader(overview);
    byId("problem").hidden = true;
    await showView();
  } catch (error) {
    showProblem(error.message);
  }
  setTimeout(refresh, REFRESH_MS);
}

function applyFilters(event) {
  event.preventDefault();
  const { view } = route();
  const options = view === "hosts" ? { state: filters.state.value, sort: filters.sort.value } : {};
  location.hash = address(view, filters.q.value.trim(), options);
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  const question = byId("question").value.trim();
  const isUrl = question.includes("/") && !/^[\d.:a-f]+\/\d+$/.test(question);
  location.hash = address(isUrl ? "why" : "hosts", question);
});
filters.addEventListener("submit", applyFilters);
filters.addEventListener("change", (event) => event.target.matches("select") && applyFilters(event));
byId("span").addEventListener("change", showView);
addEventListener("resize", () => route().view === "overview" && showView());
addEventListener("hashchange", () => { scrollTo(0, 0); openView(); });
openView();
refresh();
