// Builds elements and words. Strings only ever become text nodes, because many come from the web.

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null && child !== undefined));
  return made;
}

export function inState(state, made) {
  made.dataset.state = state;
  return made;
}

export const badge = (state) => inState(state, element("span", { className: "badge" }, state));
export const quiet = (text) => element("p", { className: "quiet" }, text);

// The URL of one of the page's own views. Nothing links to the web.
export function address(view, subject = "", options = {}) {
  const chosen = Object.entries(options).filter(([, value]) => value);
  const first = subject ? `${view}=${encodeURIComponent(subject)}` : view;
  return `#${[first, String(new URLSearchParams(chosen))].filter(Boolean).join("&")}`;
}

export const link = (view, subject, text = subject, options = {}) =>
  element("a", { href: address(view, subject, options) }, text);

// A heading that begins with "#" is over numbers. A row is known by its first cell, or by its key.
export function table(headings, rows, keys = []) {
  const cell = (tag, content, n) => {
    const className = headings[n].startsWith("#") ? "number" : "";
    const made = element(tag, { className }, content);
    made.dataset.label = headings[n].replace("#", "");
    return made;
  };
  const head = headings.map((heading, n) => cell("th", heading.replace("#", ""), n));
  const body = rows.map((row, number) => {
    const made = element("tr", {}, ...row.map((each, n) => cell("td", each || null, n)));
    made.dataset.key = keys[number] ?? made.firstChild.textContent;
    return made;
  });
  return element("table", {}, element("thead", {}, element("tr", {}, ...head)), element("tbody", {}, ...body));
}

// Changes what is shown in place, so that the focus and a selection survive.
export function fill(id, ...children) {
  const [shown, focused] = [document.getElementById(id), document.activeElement];
  const around = focused.closest("nav, section");
  update(shown, element("div", {}, ...children));
  if (focused.isConnected || !around?.isConnected) return;
  // What had the focus has gone, so the keyboard goes on from nearby.
  const next = around.querySelector(around.matches("nav") ? "a" : "h2") ?? around;
  if (!next.matches("a")) next.tabIndex = -1;
  next.focus({ preventScroll: true });
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

const isInUse = (node) => node.contains(document.activeElement) || isSelected(node);

function update(shown, fresh) {
  if (shown.tagName === "TBODY" && isInUse(shown)) return updateRows(shown, fresh);
  const [olds, news] = [[...shown.childNodes], [...fresh.childNodes]];
  news.forEach((node, n) => {
    const old = olds[n];
    if (!old) shown.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Text) updateText(old, node.data);
    else updateElement(old, node);
  });
  olds.slice(news.length).forEach((old) => old.remove());
}

function updateText(old, text) {
  if (old.data !== text) old.data = text;
}

function updateElement(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "style") old.style.cssText = fresh.style.cssText; // The CSP forbids the attribute.
    else if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
  update(old, fresh);
}

// While a row is in use, the rows keep their order.
function updateRows(shown, fresh) {
  const rows = new Map([...fresh.rows].map((row) => [row.dataset.key, row]));
  for (const old of [...shown.rows]) {
    if (rows.has(old.dataset.key)) updateElement(old, rows.get(old.dataset.key));
    else old.remove();
    rows.delete(old.dataset.key);
  }
  shown.append(...rows.values());
}

export const count = (number) => Math.round(number).toLocaleString("en");

export function rate(number) {
  if (number === null) return "–";
  return number >= 10 ? count(number) : String(Number(number.toPrecision(2)));
}

export function duration(seconds) {
  if (seconds === null) return "–";
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.round(seconds / size)} ${unit}`;
  }
  return `${seconds >= 10 ? Math.round(seconds) : Number(seconds.toFixed(1))} s`;
}

export const counts = (numbers) =>
  Object.entries(numbers)
    .filter(([, number]) => number)
    .map(([name, number]) => `${count(number)} ${name.replaceAll("_", " ")}`)
    .join(", ");
