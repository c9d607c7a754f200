// Asks for the stages' status each second, and for the figures and lists whenever a checkpoint has changed them.

import { showCards } from "./cards.js";
import * as charts from "./charts.js";
import { isRunning, showStatus, showTotals } from "./headlines.js";
import { PagedList } from "./lists.js";
import { byId, choices, clock, count, counted, duration, element, fill, get, percent, rate, say, table } from "./show.js";
import { refreshSources } from "./sources.js";

const FEW_CLASSES = 15;
const CALM = ["running", "finished", "starting", "unknown"];
let shown = null; // The version and width of the figures on the page.
let figures = null;
let showsAllClasses = false;

function warn(warnings, className = "") {
  fill("warnings", warnings.map((text) => element("p", { className }, text)));
}

function showStages(stages) {
  const isOneOfSeveral = (row) => stages.filter(({ stage }) => stage === row.stage).length > 1;
  table("stages", [["Stage", "text long"], ["State", "text"], ["Images/s"], ["Labels/s"], ["Lag"]], stages.map((row) => [
    isOneOfSeveral(row) ? `${row.stage} ${row.process}` : row.stage,
    { text: row.state, className: row.state === "running" ? "good" : CALM.includes(row.state) ? "" : "bad" },
    rate(row.images_per_s),
    rate(row.labels_per_s),
    count(row.lag),
  ]));
  byId("lag-note").hidden = stages.every(({ lag }) => lag == null);
}

function showFigures(error) {
  showTotals(figures);
  const span = byId("span");
  if (!span.length) span.append(new Option(""), ...figures.spans.map(([width, s]) => new Option(duration(s), width)));
  if (!span.value) span.options[0].text = `${duration(figures.spans.find(([w]) => w === figures.width_s)[1])} (auto)`;
  span.options[0].value = "";

  charts.accuracy(figures.stream, error);
  charts.novelty(figures.stream);
  charts.mix(figures.stream, figures.classes);
  charts.pool(figures.learner);
  charts.delays(figures.delays);
  const { unfamiliar } = figures.answers;
  const novelty = `${percent(unfamiliar)} over the whole run. About 5% is usual, when nothing is new.`;
  say("novelty-note", unfamiliar == null ? "No image has a novelty: too little is labeled, or this run does not measure it." : novelty);
  const { median_s: median, p90_s: most } = figures.delays;
  const delays = `Of the labels that came, half did within ${duration(median)}, and 90% within ${duration(most)}.`;
  say("delay-note", median == null ? "No label has come yet." : delays);
  showClasses();
  showCards("recent-images", figures.gallery.images, figures.totals.images ? "The run folder keeps none." : "No image has come yet.");
  say("pictures-note", figures.thumbnails ? "" : "No pictures are shown, because output.thumbnails is off.");
  const mistaken = figures.classes.filter((one) => one.mistakes).sort((a, b) => b.mistakes - a.mistakes);
  choices("mistakes-class", "All classes", mistaken.map(({ name, mistakes }) => [name, `${count(mistakes)}: ${name}`]));

  byId("actions-part").hidden = !figures.actions.length;
  table("actions", [["When", "text long"], ["What", "text long"]], figures.actions.map(({ time, text, subject, new_name: name }) => {
    const whole = text.includes("…") ? ` (${[subject, name].filter(Boolean).join(" → ")})` : "";
    return [clock(time), text[0].toUpperCase() + text.slice(1) + whole];
  }));
}

function showClasses() {
  const { classes } = figures;
  const isMany = classes.length > FEW_CLASSES;
  const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
  const sorted = classes.toSorted((a, b) => (isMany ? (a.recall ?? 2) - (b.recall ?? 2) : 0) || byName(a, b));
  const listed = showsAllClasses ? sorted : sorted.slice(0, FEW_CLASSES);
  const columns = [["Class", "text long name"], ["The span shown", "text strip"], ["Whole run"], ["Labels"]];
  table("classes", columns, listed.map(({ name, recalls, recall, labeled }) => [
    name, recalls ? charts.strip(recalls) : "", percent(recall), count(labeled),
  ]));
  const history = listed.every(({ recalls }) => recalls) ? "" : " Only the first 100 seen have a history.";
  say("classes-note", isMany ? `${count(listed.length)} of ${count(classes.length)} classes, the weakest first.${history}` : "");
  byId("all-classes").hidden = !isMany;
  say("all-classes", showsAllClasses ? "Show fewer" : "Show all classes");
}

const mistakes = new PagedList("mistakes", ({ rows, total }) => {
  const label = byId("mistakes-class").value;
  say("mistakes-count", `${counted(total, "image")}${label ? ` labeled ${label}` : ""} got another answer than the label that stands.`);
  showCards("recent-mistakes", rows, "");
  const isLacking = figures.thumbnails && rows.some((row) => !row.picture);
  const why = figures.has_archive ? "An image that was erased, or that the archive does not hold, has no picture." : "This run has no archive, so only its last mistakes have pictures.";
  say("mistakes-note", isLacking ? why : byId("pictures-note").textContent);
}, { query: () => ({ label: byId("mistakes-class").value || null }) });

const rejections = new PagedList("rejections", ({ rows, reasons, mended }) => {
  const { totals } = figures;
  for (const name of ["rejected", "expired", "repeated"]) say(name, count(totals[name]));
  const expiries = reasons.filter(([, reason]) => ["expired", "too_late"].includes(reason)).reduce((sum, [, , n]) => sum + n, 0);
  say("mended", [
    mended && `${count(mended)} of the rejected were mended since, and are not listed.`,
    expiries > totals.expired && `The list also has ${counted(expiries - totals.expired, "image")} whose label came after the wait, and was used.`,
  ].filter(Boolean).join(" "));
  table("reasons", [["Reason", "text long"], ["Of", "text"], ["Count"]], reasons.map(([kind, reason, n]) => [reason, kind, count(n)]));
  choices("rejections-reason", "All reasons", reasons.map(([kind, reason]) => [JSON.stringify({ kind, reason }), `${reason} (${kind})`]));
  const columns = [["Id", "text long"], ["Of", "text"], ["Why", "text long"]];
  table("rejections", columns, rows.map(({ id, kind, detail }) => [id, kind, detail]));
}, { query: () => JSON.parse(byId("rejections-reason").value || "{}") });

async function refresh() {
  try {
    const status = await get("status");
    say("run", status.run);
    const warnings = () => [...(status.warnings ?? []), ...(figures?.findings ?? [])];
    document.title = `${warnings().length ? "⚠ " : ""}${status.run} · Lookback`;
    byId("content").hidden = Boolean(status.waiting);
    byId("content").className = "";
    byId("about").hidden = Boolean(status.waiting);
    if (status.waiting) return warn(["Waiting for the run to start."], "calm");
    showStatus(status);
    showStages(status.stages);
    warn(warnings());
    const [width, error] = [byId("span").value, status.learner.estimate_error];
    const version = `${status.version} ${status.finished}`;
    const wanted = `${version} ${width} ${error == null} ${charts.scheme()}`;
    if (wanted !== shown) {
      figures = await get("figures", { width }, 60);
      showFigures(error);
    }
    shown = wanted;
    warn(warnings());
    refreshSources(version, isRunning(status));
    mistakes.refresh(version);
    rejections.refresh(version);
  } catch (error) {
    console.error(error);
    byId("content").className = "stale";
    say("about", "State unknown");
    warn([error instanceof RangeError ? error.message : "The dashboard does not answer, so these figures are old."]);
  }
}

async function keepRefreshing() {
  await refresh();
  setTimeout(keepRefreshing, 1000);
}

byId("span").addEventListener("change", refresh);
byId("mistakes-class").addEventListener("change", () => mistakes.go(null));
byId("rejections-reason").addEventListener("change", () => rejections.go(null));
byId("all-classes").addEventListener("click", () => {
  showsAllClasses = !showsAllClasses;
  showClasses();
});
keepRefreshing();
