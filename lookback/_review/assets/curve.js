// The learning curve: accuracy on the audits, against the number of labels that the model had.

import { get } from "./server.js";
import { byId, count, counted, element, fill, percent, say } from "./show.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [32, 294, 6, 112];

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function chart(points) {
  if (!points.length) return [];
  const most = Math.max(1, ...points.map(({ labels }) => labels));
  const x = (labels) => LEFT + ((RIGHT - LEFT) * labels) / most;
  const y = (share) => BOTTOM - (BOTTOM - TOP) * share;
  const line = (name) => points.map((point) => `${x(point.labels)},${y(point[name])}`);
  return [
    ...[0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
      shape("line", { x1: LEFT, x2: RIGHT, y1: y(share), y2: y(share) }),
      shape("text", { x: LEFT - 4, y: y(share) + 3, "text-anchor": "end" }, percent(share)),
    ]),
    shape("text", { x: LEFT, y: BOTTOM + 14 }, "0"),
    shape("text", { x: RIGHT, y: BOTTOM + 14, "text-anchor": "end" }, counted(most, "label")),
    shape("polygon", { points: [...line("high"), ...line("low").reverse()].join(" ") }),
    shape("polyline", { points: line("accuracy").join(" ") }),
    shape("circle", { cx: x(points.at(-1).labels), cy: y(points.at(-1).accuracy), r: 3 }),
  ];
}

export async function updateCurve() {
  const { points, audits, least, unanswered } = await get("curve");
  const last = points.at(-1);
  fill("curve", points, chart);
  fill("accuracy", [last], () =>
    last ? [element("strong", {}, percent(last.accuracy)), ` (95% interval: ${percent(last.low)} to ${percent(last.high)})`] : []);
  byId("accuracy").hidden = !last;
  const basis = last
    ? `From the last ${last.audits} checks, at ${count(last.since)} to ${count(last.labels)} labels, so it lags while the model improves. When the curve is flat, more labels buy little.`
    : `Some images are drawn at random to measure the model. The curve begins after ${least} of them, and has ${audits}.`;
  say("curve-note", basis + (unanswered ? ` ${counted(unanswered, "check")} so far skipped or put back will come again.` : ""));
}
