// The views of hosts, of one host, of failed URLs, and of one URL. Each returns its elements.

import { chart, shape } from "./chart.js";
import { offer } from "./orders.js";
import { badge, count, duration, element, link, quiet, rate, table } from "./text.js";

const heading = (text) => element("h3", {}, text);
const part = (...children) => element("div", {}, ...children);

export const queueTable = (queues) => table(
  ["Origin", "State", "Next try", "#Queued", "#Pages", "#Failed tries", "#Pages/s", "Cause"],
  queues.map((q) => [
    link("host", q.origin), badge(q.condition), q.next_try, count(q.queued), count(q.pages),
    count(q.failures), q.rate === null ? "" : rate(q.rate), q.cause,
  ]),
);

// Several requests may look the same once they are masked, so the link names the entry.
const whyOf = ({ url, id }) => link("why", url, url, url.includes("***") ? { entry: id } : {});

const logTable = (entries) => table(
  ["URL", "Time", "Outcome", "#Status", "#Seconds", "Detail", "Found on"],
  entries.map((entry) => [
    whyOf(entry), new Date(1000 * entry.start).toLocaleString("sv"),
    badge(entry.outcome.replaceAll("_", " ")), entry.status, entry.duration?.toFixed(2),
    entry.detail ?? entry.redirect, entry.found_on && link("why", entry.found_on),
  ]),
  entries.map((entry) => entry.id),
);

function pages({ view, subject, options }, hasMore) {
  const page = Number(options.page ?? 1);
  const to = (text, number) => link(view, subject, text, { ...options, page: number });
  if (page === 1 && !hasMore) return part();
  return element(
    "nav", { ariaLabel: "Pages" },
    part(page > 1 ? to("Previous", page - 1) : ""),
    part(`Page ${page}`),
    part(hasMore ? to("Next", page + 1) : ""),
  );
}

function hosts({ queues, has_more }, route) {
  return [queues.length ? queueTable(queues) : quiet("No host matches."), pages(route, has_more)];
}

function failed({ entries, has_more, note }, route) {
  const list = entries.length ? logTable(entries) : quiet("No failed URL matches.");
  return [quiet(note), list, pages(route, has_more)];
}

function host({ queues, requests, has_more, limits, pace, log, note }, route) {
  const [{ address }] = queues;
  const isFrozen = queues.every((queue) => queue.condition === "frozen");
  offer("freeze", ...(isFrozen ? ["unfreeze", "Unfreeze"] : ["freeze", "Freeze"]));
  const size = { width: document.getElementById("detail-body").clientWidth, height: 160 };
  const label = { id: "pace", role: "img", "aria-label": "Fetches per second over time" };
  const queued = [
    ...queues.flatMap((queue) => queue.in_process).map((url) => [link("why", url), "", "under way"]),
    ...requests.map((each) => [link("why", each.url), count(each.priority), each.failures.join(", ")]),
  ];
  const limitRows = [["Address", address, ""], ...limits.map((each) => [each.name, each.value, each.source])];
  return [
    queueTable(queues),
    heading("Fetches per second"),
    shape("svg", label, ...chart(size, pace, (speed) => `${rate(speed)} a second`)),
    heading("Limits"),
    table(["Limit", "Value", "From"], limitRows.filter(([, value]) => value)),
    heading(`Queue: ${count(queues.reduce((sum, queue) => sum + queue.queued, 0))} waiting`),
    part(queued.length ? table(["Next requests", "#Priority", "Note"], queued) : ""),
    pages(route, has_more),
    heading("Recent log"),
    part(log.length ? logTable(log) : quiet(note || "Nothing yet.")),
    element("p", {}, link("failed", "", "Its failed URLs", { host: route.subject })),
  ];
}

function why({ text, note, queues, attempts, found_via }) {
  const chain = found_via.map((url) => element("li", {}, link("why", url)));
  return [
    element("p", {}, text),
    element("p", {}, note),
    part(queues.length ? queueTable(queues) : ""),
    part(...(attempts.length ? [heading("Attempts"), logTable(attempts)] : [])),
    part(...(chain.length ? [heading("Found by way of"), element("ol", {}, ...chain)] : [])),
  ];
}

export const VIEWS = {
  hosts: { title: () => "Hosts", show: hosts, hasFilters: true },
  failed: { title: () => "Failed URLs", show: failed, hasFilters: true },
  host: { title: (subject) => subject, show: host },
  why: { title: () => "Why", show: why },
};
