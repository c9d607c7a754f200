// Asks for the stages' status each second, and for the figures whenever a checkpoint has changed them.

import * as charts from "./charts.js";
import { byId, clock, count, duration, element, fill, percent, rate, say, table } from "./show.js";

const MOST_CLASSES = 30;
const COUNTS = ["images", "labeled", "waiting", "updates", "expired", "rejected", "repeated"];
const CALM = ["running", "finished", "starting", "unknown"];
let shown = null; // The version and width of the figures on the page.
let findings = []; // The warnings that came with those figures.

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(5000) });
  const found = await response.json();
  if (!response.ok) throw new RangeError(found.error);
  return found;
}

function warn(warnings, className = "") {
  fill("warnings", warnings.map((text) => element("p", { className }, text)));
}

function showStatus(status) {
  const { learner } = status;
  const kind = status.live ? "Live" : status.finished ? "A finished replay" : "A replay";
  say("about", `${kind}, with strategy ${status.strategy} and budget ${status.budget}`);

  const error = learner.estimate_error;
  const isRunning = status.stages.some(({ stage, state }) => stage === "learner" && state === "running");
  say("estimate", error == null ? "n/a" : `${percent(learner.estimated_accuracy)} ± ${(100 * error).toFixed(1)}`);
  const covers = isRunning ? "of the last 256 images" : "when the learner last ran";
  say("estimate-note", error == null ? "It needs 128 labels first" : `${covers}, ± its past error`);
  say("measured", percent(learner.measured_accuracy));
  const silence = isRunning ? learner.label_silence_seconds : null;
  say("silence", silence == null ? "" : silence < 2 ? "labels are coming" : `last label ${duration(silence)} ago`);

  const columns = [["Stage", "text"], ["State", "text"], ["Images/s"], ["Labels/s"], ["Lag"]];
  table("stages", columns, status.stages.map((row) => [
    { text: row.stage, title: row.process ?? "" },
    { text: row.state, className: row.state === "running" ? "good" : CALM.includes(row.state) ? "" : "bad" },
    rate(row.images_per_s),
    rate(row.labels_per_s),
    { text: count(row.lag), title: "Records on its topics that it has not dealt with" },
  ]));
}

function showFigures(figures, error) {
  const { observed_accuracy: observed, online_accuracy: online } = figures.totals;
  for (const name of COUNTS) say(name, count(figures.totals[name]));
  say("unused", unused(figures));
  findings = figures.findings;
  say("observed_accuracy", percent(observed));
  say("online-note", online == null ? "against the labels that came" : `${percent(online)} against the truth`);

  const span = byId("span");
  if (!span.length) span.append(new Option(""), ...figures.spans.map(([width, s]) => new Option(duration(s), width)));
  if (!span.value) span.options[0].text = `${duration(figures.spans.find(([w]) => w === figures.width_s)[1])} (auto)`;
  span.options[0].value = "";

  charts.accuracy(figures.stream, error);
  charts.mix(figures.stream, figures.classes);
  charts.pool(figures.learner);
  charts.delays(figures.delays);
  const { median_s: median, p90_s: most } = figures.delays;
  const delays = `Of the labels that came, half did within ${duration(median)}, and 90% within ${duration(most)}.`;
  say("delay-note", median == null ? "No label has come yet." : delays);
  showClasses(figures.classes);
  showCards("recent-images", figures.gallery.images, (card) => (card.confidence == null ? "" : percent(card.confidence)));
  showCards("recent-mistakes", figures.gallery.mistakes, (card) => `is ${card.label}`);
  showRejections(figures);

  byId("actions-part").hidden = !figures.actions.length;
  table("actions", [["When", "text"], ["What", "text long"]], figures.actions.map(({ time, text }) => [
    clock(time), text[0].toUpperCase() + text.slice(1),
  ]));
}

function unused({ totals: { unlearned, archived, evicted }, keeps_evicted: keepsEvicted }) {
  if (!keepsEvicted) return `${count(evicted)} labels never used`;
  return unlearned == null ? "" : `${count(unlearned)} labels not learned yet; ${count(archived)} archived`;
}

function showClasses(classes) {
  const isMany = classes.length > MOST_CLASSES;
  const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
  const listed = classes.toSorted(isMany ? (a, b) => (a.recall ?? 2) - (b.recall ?? 2) : byName).slice(0, MOST_CLASSES);
  const columns = [["Class", "text name"], ["The span shown", "text strip"], ["Whole run"], ["Labels"]];
  table("classes", columns, listed.map(({ name, recalls, recall, labeled }) => [
    { text: name, title: name }, recalls ? charts.strip(recalls) : "", percent(recall), count(labeled),
  ]));
  const which = `The ${MOST_CLASSES} weakest of ${count(classes.length)} classes. The first 100 seen have a history.`;
  say("classes-note", isMany ? which : "");
}

function showCards(id, cards, second) {
  const figures = cards.map((card) => element(
    "figure",
    { title: `${card.id}\n${clock(card.time / 1e6)}` },
    element("img", { src: `data:image/jpeg;base64,${card.jpeg}`, alt: card.id }),
    element(
      "figcaption",
      {},
      element("div", { className: card.label == null ? "" : "bad" }, card.predicted ?? "No answer"),
      element("div", { className: "note" }, second(card)),
    ),
  ));
  fill(id, figures.length ? figures : [element("p", { className: "note" }, "None")]);
}

function showRejections({ reasons, rejected, expired }) {
  const counted = reasons.map(([kind, reason, inputs]) => [reason, kind, count(inputs)]);
  table("reasons", [["Reason", "text name"], ["Of", "text"], ["Count"]], counted);
  const latest = [...rejected, ...expired].map(({ id, detail }) => [{ text: id, title: id ?? "" }, detail]);
  table("rejections", [["The latest", "text name"], ["Why", "text long"]], latest);
}

async function refresh() {
  try {
    const status = await get("status");
    say("run", status.run);
    const warnings = () => [...(status.warnings ?? []), ...findings];
    document.title = `${warnings().length ? "⚠ " : ""}${status.run} · Lookback`;
    byId("content").hidden = Boolean(status.waiting);
    byId("content").className = "";
    byId("about").hidden = Boolean(status.waiting);
    if (status.waiting) return warn(["Waiting for the run to start."], "calm");
    showStatus(status);
    warn(warnings());
    const [width, error] = [byId("span").value, status.learner.estimate_error];
    const wanted = `${status.version} ${status.finished} ${width} ${error == null}`;
    if (wanted !== shown) showFigures(await get(`figures?width=${width}`), error);
    shown = wanted;
    warn(warnings());
  } catch (error) {
    console.error(error);
    byId("content").className = "stale";
    warn([error instanceof RangeError ? error.message : "The dashboard does not answer, so these figures are old."]);
  }
}

async function keepRefreshing() {
  await refresh();
  setTimeout(keepRefreshing, 1000);
}

byId("span").addEventListener("change", refresh);
keepRefreshing();
