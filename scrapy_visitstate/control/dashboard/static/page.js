// Keeps the header, and the view that the URL names, up to date.

import { VIEWS } from "./lists.js";
import { clearAnswer, offer, takeOrders } from "./orders.js";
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
// The address of the list that is shown, less its page.
let shownList = null;

async function call(url, options = {}) {
  const headers = { Authorization: `Bearer ${TOKEN}` };
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(url, { ...options, headers, signal }).catch(() => {
    throw new Error("scrapy visitstate dashboard does not answer. This page keeps trying.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const ask = (path, question = {}) => call(`api/${path}?${new URLSearchParams(question)}`);
const send = (fields) => call("api/order", { method: "POST", body: new URLSearchParams(fields) });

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
  const running = words.tone === "running";
  const name = status.spider ?? "visitstate";
  document.title = `${running ? `${rate(status.pages_per_second)}/s` : words.tone} · ${name}`;
  fill("spider", name);
  showBadge(words.tone, words.state);
  offer("pause", ...(status.is_paused ? ["resume", "Resume"] : ["pause", "Pause"]));
  fill("job", `${status.jobdir} · run ${status.run}`);
  if (!byId("state-choices").length) {
    const choice = (value, text = value) => element("option", { value }, text);
    const states = names.conditions.map((each) => choice(each));
    fill("state-choices", choice("", "any"), choice("trouble", "any trouble"), ...states);
    const outcomes = names.failed.map((each) => choice(each, each.replaceAll("_", " ")));
    fill("outcome-choices", choice("", "any"), ...outcomes);
    fillFilters();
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
  const answer = await ask(current.view, { ...current.options, q: current.subject }).catch((error) => error);
  if (hash !== location.hash) return;
  const body = answer instanceof Error ? [quiet(answer.message)] : VIEWS[current.view].show(answer, current);
  fill("detail-body", ...body);
}

function fillFilters() {
  const { subject, options } = route();
  for (const field of filters.querySelectorAll("[name]")) {
    field.value = field.name === "q" ? subject : (options[field.name] ?? "");
  }
}

function openView() {
  const { view, subject, options } = route();
  const list = address(view, subject, { ...options, page: "" });
  // Another page of the same list is filled in place, so the focus stays on Next.
  if (list === shownList) return showView();
  shownList = list;
  scrollTo(0, 0);
  clearAnswer();
  byId("overview").hidden = view !== "overview";
  byId("detail").hidden = view === "overview";
  filters.hidden = !VIEWS[view]?.hasFilters;
  fillFilters();
  for (const each of byId("detail").querySelectorAll("[data-view]")) each.hidden = each.dataset.view !== view;
  for (const each of document.querySelectorAll("nav [data-view]")) {
    each.ariaCurrent = each.dataset.view === view ? "page" : null;
  }
  offer("freeze", "freeze", "Freeze");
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
}

async function keepFresh() {
  await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

function applyFilters(event) {
  event.preventDefault();
  const { view } = route();
  const fields = filters.querySelectorAll(`[data-view="${view}"] [name]`);
  const options = Object.fromEntries([...fields].map((field) => [field.name, field.value.trim()]));
  location.hash = address(view, filters.q.value.trim(), options);
}

byId("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  const question = byId("question").value.trim();
  // The view itself tells of any error.
  const { view } = await ask("find", { q: question }).catch(() => ({ view: "why" }));
  location.hash = address(view, question);
});
filters.addEventListener("submit", applyFilters);
filters.addEventListener("change", (event) => event.target.matches("select") && applyFilters(event));
byId("span").addEventListener("change", showView);
addEventListener("resize", () => route().view === "overview" && showView());
addEventListener("hashchange", openView);
takeOrders(send, route, refresh);
openView();
keepFresh();
