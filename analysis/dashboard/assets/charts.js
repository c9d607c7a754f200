// The charts, drawn by uPlot.

import { byId, count, duration, element, percent } from "./show.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");
export const scheme = () => (DARK.matches ? "dark" : "light");

/** uPlot calls a colour that is a function at each drawing, so a chart follows the scheme. */
const either = (light, dark = light) => () => (DARK.matches ? dark : light);
const COLORS = [
  ["#0072b2", "#3d9be0"], ["#e69f00"], ["#009e73"], ["#cc79a7"], ["#56b4e9", "#b3e0fa"],
  ["#d55e00"], ["#f0e442"], ["#332288", "#8f7fe8"], ["#882255", "#c23a6b"], ["#117733", "#86c45a"],
].map((pair) => either(...pair));
const [BLUE, ORANGE, , PINK] = COLORS;
const INK = either("#1c2430", "#e4e8ee");
const GREY = either("#b8bfca", "#566173");
const RED = either("#b3261e", "#ff6b5e");
const faint = (color, opacity) => () => color() + opacity;
const LINES = { stroke: either("#596273", "#a3adbd"), grid: { stroke: either("#edf0f4", "#29313d"), width: 1 }, ticks: { show: false } };
const SHARES = { ...LINES, values: (_, ticks) => ticks.map((tick) => `${Math.round(100 * tick)}%`) };
const TIMES = {
  ...LINES,
  space: 68,
  size: 45,
  // Each row gives a least tick spacing, the tick format from there up, and what to add where the day changes.
  values: [
    [86400, "{MMM} {D}", "\n{YYYY}", null, null, null, null, null, 1],
    [60, "{HH}:{mm}", "\n{MMM} {D}", null, "\n{MMM} {D}", null, null, null, 1],
    [0.001, "{HH}:{mm}:{ss}", "\n{MMM} {D}", null, "\n{MMM} {D}", null, null, null, 1],
  ],
};

const drawn = new Map();
const resizer = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const chart = drawn.get(target.id)?.chart;
    chart?.setSize({ width: target.clientWidth, height: chart.height });
  }
});

/** Draws each series' `data`. The chart is rebuilt only when the set of series changes, so hovering is not disturbed. */
function draw(id, x, series, options) {
  const key = JSON.stringify([scheme(), ...series.map(({ label }) => label)]);
  const data = [x, ...series.map(({ data }) => data)];
  if (drawn.get(id)?.key === key) return drawn.get(id).chart.setData(data);
  drawn.get(id)?.chart.destroy();
  const { first = {}, ...rest } = options;
  const usual = { width: byId(id).clientWidth, height: 190, padding: [10, 30, 0, 0], axes: [TIMES, SHARES], cursor: { drag: { x: false } } };
  const chart = new uPlot({ ...usual, ...rest, series: [first, ...series] }, data, byId(id));
  drawn.set(id, { key, chart });
  resizer.observe(byId(id));
  byId(id).onkeydown = (event) => moveCursor(chart, event);
}

/** The arrow keys, Home and End step through a chart. Its legend gives the values, as under a pointer. */
function moveCursor(chart, event) {
  const [at, last] = [chart.cursor.idx, chart.data[0].length - 1];
  const to = { ArrowLeft: (at ?? last + 1) - 1, ArrowRight: (at ?? -1) + 1, Home: 0, End: last }[event.key];
  if (to == null || last < 0) return;
  event.preventDefault();
  chart.setCursor({ left: chart.valToPos(chart.data[0][Math.min(Math.max(to, 0), last)], "x"), top: 0 });
}

const tenSecondsOrMore = (_, first, last) => (first != null && last - first < 10 ? [first, first + 10] : [first, last]);
const overTime = (scales = {}) => ({ scales: { x: { range: tenSecondsOrMore }, y: { range: [0, 1] }, ...scales } });

/** A value between two gaps has no line, so it gets a dot. */
function lonely(chart, place) {
  const data = chart.data[place];
  return [...data.keys()].filter((at) => data[at] != null && data[at - 1] == null && data[at + 1] == null);
}

function line(label, data, stroke, more = {}) {
  const value = (_, share) => (share == null ? "" : percent(share));
  return { label, data, stroke, width: 2, value, points: { show: false, filter: lonely, fill: stroke }, ...more };
}

export function accuracy(stream, error) {
  const series = [line("Labels still out", stream.out, GREY, { width: 0, fill: faint(GREY, "66") })];
  const bands = [];
  if (error != null) {
    const edge = (sign) => stream.estimated.map((share) => (share == null ? null : share + sign * error));
    const hidden = { width: 0, class: "u-hidden", points: { show: false } };
    series.push(line("above", edge(1), BLUE, hidden), line("below", edge(-1), BLUE, hidden));
    series.push(line("Estimated ± past error", stream.estimated, BLUE));
    bands.push({ series: [2, 3], fill: faint(BLUE, "2a") });
  }
  series.push(line("Measured", stream.measured, ORANGE));
  if (stream.doubted.includes(true)) {
    const paths = uPlot.paths.bars({ size: [1, Infinity] });
    const more = { width: 0, fill: faint(RED, "30"), paths, points: { show: false }, value: (_, is) => (is ? "yes" : "") };
    series.push(line("Estimate not trusted", stream.doubted.map((is) => (is ? 1 : null)), RED, more));
  }
  if (stream.true.some((share) => share != null)) {
    series.push(line("True (replay only)", stream.true, INK, { width: 1, dash: [3, 3] }));
  }
  draw("accuracy-chart", stream.times, series, { ...overTime(), height: 230, bands });
}

export function novelty(stream) {
  const series = [line("Unfamiliar", stream.unfamiliar, PINK)];
  if (stream.unknown.some(Boolean)) series.push(line("Answered as unknown", stream.unknown, INK, { width: 1 }));
  draw("novelty-chart", stream.times, series, overTime({ y: { range: (_, __, most) => [0, Math.min(Math.max(1.1 * most, 0.2), 1)] } }));
}

/** Stacks the classes most predicted in the span shown, and the rest as one. */
export function mix(stream, classes) {
  const weight = ({ shares }) => shares.reduce((sum, share, at) => sum + share * stream.images[at], 0);
  const most = classes.filter((one) => one.shares && weight(one)).sort((a, b) => weight(b) - weight(a));
  let below = stream.images.map((images) => (images ? 0 : null));
  const layer = (label, color, shares) => {
    below = below.map((sum, at) => (sum == null ? null : sum + shares(at)));
    const value = (chart, top, place, at) => (top == null ? "" : percent(top - (chart.data[place + 1]?.[at] ?? 0)));
    const paths = uPlot.paths.bars({ size: [1, Infinity], gap: -1 });
    return { label, data: below, fill: color, stroke: color, width: 0, value, paths, points: { show: false } };
  };
  const shown = most.slice(0, COLORS.length).sort((a, b) => a.column - b.column);
  const series = shown.map((one, place) => layer(one.name, COLORS[place], (at) => one.shares[at]));
  if (below.some((sum) => sum != null && sum < 0.999)) series.push(layer("Other or none", GREY, (at) => 1 - below[at]));
  draw("mix-chart", stream.times, series.reverse(), overTime());
}

export function delays({ seconds, shares }) {
  const named = [0.1, 1, 10, 60, 600, 3600, 21600, 86400, 604800, 2592000, 31536000];
  const splits = (_, __, low, high) => {
    const within = named.filter((at) => at >= low && at <= high);
    return within.length > 1 ? within : [low, Math.sqrt(low * high), high];
  };
  draw("delay-chart", seconds, [line("Labels that had come", shares, BLUE)], {
    first: { label: "Delay", value: (_, at) => duration(at) },
    scales: { x: { time: false, distr: 3, range: (_, low, high) => [low ?? 0.1, high ?? 10] }, y: { range: [0, 1] } },
    axes: [{ ...LINES, splits, filter: (_, all) => all, values: (_, all) => all.map(duration) }, SHARES],
  });
}

export function pool({ times, pool, budget }) {
  const examples = line("Examples in the pool", pool, ORANGE, { scale: "pool", value: (_, size) => count(size) });
  draw("pool-chart", times, [line("Budget used", budget, BLUE), examples], {
    ...overTime({
      y: { range: (_, __, most) => [0, Math.max(most, 1)] },
      pool: { range: (_, __, most) => [0, Math.max(1.1 * most, 10)] },
    }),
    padding: [10, 0, 0, 0],
    axes: [TIMES, SHARES, { ...LINES, scale: "pool", side: 1, grid: { show: false } }],
  });
}

/** One pixel for each bucket, from red through grey to blue. */
export function strip(shares) {
  const canvas = element("canvas", { width: Math.max(shares.length, 1), height: 1 });
  const known = shares.filter((share) => share != null);
  Object.assign(canvas, { role: "img", ariaLabel: known.length ? `From ${percent(known[0])} to ${percent(known.at(-1))}` : "No label" });
  const pen = canvas.getContext("2d");
  shares.forEach((share, at) => {
    if (share == null) return;
    const strength = 2 * Math.abs(share - 0.5);
    const lightness = DARK.matches ? 35 + 23 * strength : 85 - 47 * strength;
    pen.fillStyle = `hsl(${share < 0.5 ? 8 : 203} ${75 * Math.sqrt(strength)}% ${lightness}%)`;
    pen.fillRect(at, 0, 1, 1);
  });
  return canvas;
}
