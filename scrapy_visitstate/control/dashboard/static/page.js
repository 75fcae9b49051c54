import { draw } from "./chart.js";
import {
  badge, count, counts, duration, element, fill, inState, link, quiet, rate, table,
} from "./text.js";

const REFRESH_MS = 2000;
const STATES = ["busy", "ready", "snoozed", "inactive", "empty", "discarded", "frozen", "purged"];
const byId = (id) => document.getElementById(id);
let progress = [];

async function ask(path, question = "") {
  const url = `api/${path}?q=${encodeURIComponent(question)}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(30000) }).catch(() => {
    throw new Error("scrapy visitstate dashboard does not answer. This page keeps trying.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function showHeader(status) {
  const running = status.state === "running";
  const reason = status.finish_reason ? ` (${status.finish_reason})` : "";
  const name = status.spider ?? "visitstate";
  document.title = `${running ? `${rate(status.pages_per_second)}/s` : status.state} · ${name}`;
  fill("spider", name);
  inState(status.state, byId("state"));
  fill("state", running ? "running" : `${status.state} ${duration(status.age)} ago${reason}`);
  fill("job", `${status.jobdir} · run ${status.run}`);
}

function showFigures(status) {
  const { fetched, replaced, ...unfetched } = status.endings;
  const running = status.state === "running";
  const backlog = { under_way: status.under_way, frozen: status.frozen };
  const figures = [
    ["Pages per second", rate(status.pages_per_second), running ? "last 30 s" : "when it last ran"],
    ["Queued", count(status.queued), counts({ ...backlog, to_be_added: status.urls_in_inbox })],
    ["Fetched", count(fetched), counts({ redirected_or_retried: replaced })],
    ["Not fetched", count(Object.values(unfetched).reduce((a, b) => a + b)), counts(unfetched)],
    ["Time left", duration(status.finish_in), "for what is queued now"],
  ];
  if (status.revisit_pages || status.dormant) {
    const revisits = counts({ not_due: status.dormant, a_day: status.revisit_per_day });
    figures.push(["Revisited pages", count(status.revisit_pages), revisits]);
  }
  fill("figures", ...figures.map(([name, figure, note]) => element(
    "div", {},
    element("dt", {}, name),
    element("dd", { className: "figure" }, figure),
    element("dd", { className: "quiet" }, note),
  )));
}

function showCharts() {
  const since = progress.at(-1)?.[0] - Number(byId("span").value);
  // The point before the span is kept, so that a crawl that has long been waiting has a line.
  const points = progress.filter((_, n) => (progress[n + 1]?.[0] ?? Infinity) > since);
  const speeds = [];
  let [from, fetchedBefore] = points[0] ?? [];
  for (const [time, fetched] of points) {
    // A shorter step has too few pages in it to give a steady rate.
    if (time - from < Math.max(1.5, (points.at(-1)[0] - points[0][0]) / 75)) continue;
    const speed = (fetched - fetchedBefore) / (time - from);
    if (!speeds.length) speeds.push([from, speed]);
    speeds.push([time, speed]);
    [from, fetchedBefore] = [time, fetched];
  }
  draw(byId("speed"), speeds, (speed) => `${rate(speed)} pages/s`);
  draw(byId("backlog"), points.map(([time, , queued]) => [time, queued]), (n) => `${count(n)} queued`);
}

function showStates({ hosts, hosts_are_estimated: estimated }) {
  const present = STATES.filter((state) => hosts[state]);
  const total = present.reduce((sum, state) => sum + hosts[state], 0);
  fill("host-note", `${estimated ? "about " : ""}${count(total)} in all`);
  fill("state-bar", ...present.map((state) => {
    const part = inState(state, element("div", { title: state }));
    part.style.flexGrow = hosts[state];
    return part;
  }));
  fill("states", ...present.map((state) =>
    inState(state, element("li", {}, element("b", {}, count(hosts[state])), ` ${state}`))));
}

function showBottleneck({ bottleneck, bounds, queued, frozen }) {
  const name = (bound) =>
    ({ host: link("host", bound.name), address: `address ${bound.name}` })[bound.kind] ?? bound.name;
  if (bottleneck) {
    const cause = element("b", {}, bottleneck.cause);
    const verdict = element("p", { className: "verdict" }, cause, " on ", name(bottleneck));
    fill("bottleneck", verdict, quiet(bottleneck.advice ? `${bottleneck.advice}.` : ""));
  } else {
    fill("bottleneck", quiet(queued > frozen ? "Not known yet." : "Nothing waits to be fetched."));
  }
  const rows = bounds.map((b) => [name(b), count(b.queued), rate(b.rate), duration(b.seconds), b.cause]);
  const headings = ["Slowest to finish", "#Queued", "#Pages/s", "#Needs", "Limited by"];
  fill("bounds", rows.length ? table(headings, rows) : "");
}

const stateOf = (queue) => badge(queue.broken ? "broken" : queue.state);

function showTrouble(queues, status) {
  const totals = { broken: status.broken_hosts, purged: status.hosts.purged, frozen: status.hosts.frozen };
  const isAll = queues.length >= totals.broken + totals.purged + totals.frozen;
  fill("trouble-note", (isAll ? "" : "some of ") + counts(totals));
  const rows = queues.map((q) => [link("host", q.origin), stateOf(q), count(q.queued), q.reason]);
  fill("troubled", rows.length ? table(["Origin", "State", "#Queued", "Cause"], rows) : quiet("None."));
}

function showWorkers({ workers }) {
  byId("worker-panel").hidden = !workers.length;
  fill("workers", table(
    ["Worker", "State", "#Up for", "#Last heard", "#Addresses", "#Under way", "#Fetched"],
    workers.map((each) => [
      each.name, badge(each.state), duration(each.age), `${duration(each.silence)} ago`,
      count(each.addresses), count(each.under_way), count(each.fetched),
    ]),
  ));
}

function showTasks(tasks, { waiting, running, finished }) {
  byId("task-panel").hidden = !tasks.length;
  fill("task-note", counts({ running, waiting, finished }));
  fill("tasks", table(
    ["Start URL", "Task", "State", "#Open", "#Downloaded", "#Failed", "Stopped by"],
    tasks.map((task) => [
      task.url, task.id, badge(task.state),
      count(task.open), count(task.downloaded), count(task.failed), task.stop_reason,
    ]),
  ));
}

function queueTable(queues) {
  const wait = (q) => [q.waits_for, q.due_in && duration(q.due_in)].filter(Boolean).join(", ");
  const headings = [
    "Origin", "State", "Waits for", "#Queued", "#Responses", "#Failures", "#Pages/s", "#Delay",
    "#Concurrency", "Address", "Cause",
  ];
  return table(headings, queues.map((q) => [
    link("host", q.origin), stateOf(q), wait(q), count(q.queued), count(q.responses),
    count(q.failures), rate(q.rate), duration(q.delay), q.concurrency, q.address, q.reason,
  ]));
}

async function detailOf(kind, subject) {
  if (kind === "why") {
    const { text, queue } = await ask("why", subject);
    return [element("p", {}, `${text}.`), queue ? queueTable([queue]) : ""];
  }
  const { queues, requests } = await ask("host", subject);
  const rows = [
    ...queues.flatMap((queue) => queue.in_process).map((url) => [link("why", url), "", "under way"]),
    ...requests.map((each) => [link("why", each.url), each.priority, each.failures.join(", ")]),
  ];
  return [queueTable(queues), rows.length ? table(["Next requests", "#Priority", ""], rows) : ""];
}

async function showDetail() {
  const hash = location.hash;
  const [kind, subject] = [...new URLSearchParams(hash.slice(1))][0] ?? [];
  const body = subject && await detailOf(kind, subject).catch((error) => [quiet(error.message)]);
  if (hash !== location.hash) return;
  byId("detail").hidden = !subject;
  if (subject) {
    fill("detail-title", kind === "why" ? "Why" : subject);
    fill("detail-body", ...body);
  }
}

async function refresh() {
  try {
    const { status, history, troubled, tasks } = await ask("overview");
    progress = history;
    showHeader(status);
    showFigures(status);
    showCharts();
    showStates(status);
    showBottleneck(status);
    showTrouble(troubled, status);
    showWorkers(status);
    showTasks(tasks, status.tasks);
    byId("problem").hidden = true;
    await showDetail();
  } catch (error) {
    document.title = "No data · visitstate";
    fill("problem", error.message);
    byId("problem").hidden = false;
  }
  setTimeout(refresh, REFRESH_MS);
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  const question = byId("question").value.trim();
  location.hash = `${question.includes("/") ? "why" : "host"}=${encodeURIComponent(question)}`;
});
byId("close").addEventListener("click", () => { location.hash = ""; });
byId("span").addEventListener("change", showCharts);
addEventListener("resize", showCharts);
addEventListener("hashchange", () => showDetail().then(() => scrollTo(0, 0)));
refresh();
