// The view of the crawl as a whole.

import { chart } from "./chart.js";
import { queueTable } from "./lists.js";
import { undoForm } from "./orders.js";
import {
  badge, count, counts, duration, element, fill, inState, link, quiet, rate, table,
} from "./text.js";

const byId = (id) => document.getElementById(id);
const sum = (numbers) => Object.values(numbers).reduce((a, b) => a + b, 0);
const only = (numbers, names) => Object.fromEntries(names.map((name) => [name, numbers[name] ?? 0]));
const draw = (id, ...data) => fill(id, ...chart(byId(id).getBoundingClientRect(), ...data));

export function showOverview(overview) {
  const { status, words, names, history, troubled, patterns, exclusions, traps, tasks } = overview;
  showFigures(status, words, names);
  showSpeed(history);
  showProgress(history);
  showStates(status, names);
  showBottleneck(status, words);
  showTrouble(troubled, only(status.conditions, names.troubles));
  if (patterns) showPatterns(patterns);
  if (exclusions) showExclusions(exclusions);
  if (traps) showTraps(traps);
  showWorkers(status);
  if (tasks) showTasks(tasks, status.tasks);
}

function showFigures(status, words, names) {
  const { outcomes, under_way, frozen, to_be_refused } = status;
  const running = status.condition === "running";
  const backlog = { under_way, frozen, to_be_refused, to_be_added: status.urls_in_inbox };
  const failed = only(outcomes, names.failed);
  const figures = [
    ["Pages per second", rate(status.pages_per_second), running ? "last 30 s" : "when it last ran"],
    ["Queued", count(status.queued), counts(backlog)],
    ["Succeeded", count(outcomes.succeeded ?? 0), counts(only(outcomes, ["redirected"]))],
    ["Failed", link("failed", "", count(status.failed)), counts(failed)],
    ["Time left", duration(status.finish_in), words.finish],
  ];
  if (status.revisit_pages !== undefined && (status.revisit_pages || status.dormant)) {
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

function showSpeed(progress) {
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
  draw("speed", speeds, (speed) => `${rate(speed)} pages/s`);
}

// A crawl converges when its queue shrinks while its pages grow.
function showProgress(progress) {
  const [, , , succeededBefore, failedBefore] = progress[0] ?? [];
  const points = progress.map(([time, , queued, succeeded, failed]) =>
    [time, queued, succeeded - succeededBefore, failed - failedBefore]);
  const lines = ["queued", "succeeded", "failed"];
  const words = (...values) => lines.map((line, n) => `${count(values[n] ?? 0)} ${line}`);
  draw("progress", points, (...values) => words(...values).join(", "), lines);
  const latest = words(...(points.at(-1) ?? []).slice(1));
  fill("legend", ...lines.map((line, n) => inState(line, element("li", {}, latest[n]))));
}

function showStates({ conditions: hosts, hosts_are_estimated: estimated }, names) {
  const present = names.conditions.filter((state) => hosts[state]);
  fill("host-note", `${estimated ? "about " : ""}${count(sum(hosts))} in all`);
  fill("state-bar", ...present.map((state) => {
    const part = inState(state, element("div", { title: state }));
    part.style.flexGrow = hosts[state];
    return part;
  }));
  fill("states", ...present.map((state) =>
    inState(state, element("li", {}, link("hosts", "", `${count(hosts[state])} ${state}`, { state })))));
}

function showBottleneck({ bottleneck, bounds }, words) {
  const name = (bound) =>
    ({ host: link("host", bound.name), address: `address ${bound.name}` })[bound.kind] ?? bound.name;
  if (bottleneck) {
    const cause = element("b", {}, bottleneck.cause);
    const verdict = element("p", { className: "verdict" }, cause, " on ", name(bottleneck));
    fill("bottleneck", verdict, quiet(bottleneck.advice ? `${bottleneck.advice}.` : ""));
  } else {
    fill("bottleneck", quiet(words.no_bottleneck));
  }
  const rows = bounds.map((bound, n) => [
    name(bound), count(bound.queued), rate(bound.rate), duration(bound.seconds), words.causes[n],
  ]);
  const headings = ["Slowest to finish", "#Queued", "#Pages/s", "#Needs", "Limited by"];
  fill("bounds", rows.length ? table(headings, rows) : "");
}

function showTrouble(queues, totals) {
  const all = link("hosts", "", `Show all: ${counts(totals)}`, { state: "trouble" });
  fill("trouble-note", sum(totals) ? all : "");
  fill("troubled", queues.length ? queueTable(queues) : quiet("None."));
}

function showPatterns({ rows, has_more }) {
  byId("pattern-panel").hidden = !rows.length;
  fill("pattern-note", has_more ? "scrapy visitstate patterns lists the rest" : "");
  fill("patterns", table(
    ["Pattern", "#Fetched", "#New", "#Queued", "#Set aside", "State", "Example"],
    rows.map((each) => [
      each.pattern, count(each.fetched), count(each.new), count(each.queued), count(each.skipped),
      each.state ?? "", link("why", each.example),
    ]),
  ));
}

function showExclusions({ rows, has_more }) {
  const more = quiet(has_more ? "scrapy visitstate exclude lists the rest" : "");
  const list = table(["Pattern", "Order"], rows.map((pattern) => [pattern, undoForm(pattern)]));
  fill("exclusions", rows.length ? list : "", more);
}

function showTraps({ rules, has_more }) {
  byId("trap-panel").hidden = !rules.length;
  fill("trap-note", has_more ? "scrapy visitstate traps lists the rest" : "");
  fill("traps", table(
    ["Trap", "Rule", "#Skipped", "Evidence", "Example"],
    rules.map((rule) => [
      rule.name, [rule.id, rule.verdict].filter(Boolean).join(", "), count(rule.skipped),
      rule.evidence, link("why", rule.examples[0]),
    ]),
  ));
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
  const cut = running + waiting + finished > tasks.length ? `${tasks.length} of ` : "";
  fill("task-note", cut + counts({ running, waiting, finished }));
  fill("tasks", table(
    ["Start URL", "Task", "State", "#Open", "#Downloaded", "#Failed", "Stopped by"],
    tasks.map((task) => [
      task.url, task.id, badge(task.state),
      count(task.open), count(task.downloaded), count(task.failed), task.stop_reason,
    ]),
    tasks.map((task) => task.id),
  ));
}
