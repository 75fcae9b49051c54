// A chart of points, each of which is the seconds from now and a value for each line.

const MARGIN = { left: 44, right: 6, top: 8, bottom: 20 };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * (1 - 1e-9));
}

function clockTime(seconds, span) {
  const day = span > 86400 ? { month: "short", day: "numeric" } : {};
  const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const options = { ...day, ...time, ...(span < 900 && { second: "2-digit" }) };
  return new Date(Date.now() + 1000 * seconds).toLocaleString("en", options);
}

// Returns the shapes for an svg element of that size.
export function chart({ width, height }, points, describe, names = [""]) {
  if (points.length < 2) {
    const middle = { x: width / 2, y: height / 2, "text-anchor": "middle" };
    return [shape("text", middle, "Nothing to show yet")];
  }
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
  const first = points[0][0];
  const span = points.at(-1)[0] - first || 1;
  const most = roundUp(Math.max(...points.flatMap((point) => point.slice(1))) || 1);
  const x = (time) => left + ((time - first) / span) * (right - left);
  const y = (value) => bottom - (value / most) * (bottom - top);

  const levels = [0, most / 2, most].flatMap((value) => [
    shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    shape("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, compact.format(value)),
  ]);
  const times = ["start", "middle", "end"].map((anchor, n) => {
    const time = first + (span * n) / 2;
    return shape("text", { x: x(time), y: height - 4, "text-anchor": anchor }, clockTime(time, span));
  });
  const tips = points.slice(1).map(([time, ...values], n) => {
    const from = x(points[n][0]);
    const tip = shape("title", {}, `${clockTime(time, span)}: ${describe(...values)}`);
    return shape("rect", { x: from, y: top, width: x(time) - from, height: bottom - top }, tip);
  });
  const lines = names.flatMap((name, n) => {
    const line = points.map((point) => `${x(point[0])},${y(point[n + 1])}`).join(" ");
    const tone = name ? { "data-state": name } : {};
    const area = shape("polygon", { ...tone, points: `${left},${bottom} ${line} ${right},${bottom}` });
    return [...(n ? [] : [area]), shape("polyline", { ...tone, points: line })];
  });
  return [...levels, ...times, ...lines, ...tips];
}
