// The sources, and the alerts about them.

import { card } from "./cards.js";
import { PagedList } from "./lists.js";
import { byId, clock, count, counted, element, fill, percent, say, table } from "./show.js";

const ofTheLast = ([part, whole], word = "") => (whole ? `${count(part)}${word} of the last ${count(whole)}` : "");

function source(row) {
  const facts = [
    ["Images", count(row.images), `${count(row.labeled)} labeled${row.unknown ? `, ${count(row.unknown)} unknown` : ""}`],
    ["Accuracy", percent(row.accuracy), ofTheLast(row.latest_right, " right")],
    ["Unfamiliar", percent(row.unfamiliar), ofTheLast(row.latest_unfamiliar)],
  ];
  const fact = ([name, value, note]) => element("div", {}, element("dt", {}, name), element("dd", {}, value), element("dd", { className: "note" }, note));
  const alerts = row.open.length ? `Alert: ${row.open.join(", ")}` : "No open alert";
  return element(
    "article",
    { className: row.open.length ? "alerted" : "" },
    element("h3", {}, row.name),
    element("p", { className: row.open.length ? "bad" : "note" }, row.alerts ? `${alerts} (${count(row.alerts)} in all)` : "No alert"),
    element("dl", {}, ...facts.map(fact)),
    element("div", { className: "small-cards" }, ...row.recent.map((one) => card(one, true))),
    element("p", { className: "note" }, `Last image: ${clock(row.last_time / 1e6)}`),
  );
}

const sources = new PagedList("sources", ({ rows, total, left_out: leftOut, nameless }) => {
  byId("sources-part").hidden = !total;
  fill("sources", rows.map(source));
  say("sources-note", [
    leftOut ? `Only the first ${count(total)} sources are listed. The others sent ${counted(leftOut, "image")}.` : "",
    nameless ? `${counted(nameless, "image")} came with no source.` : "",
  ].join(" ").trim());
}, { words: ["First", "Previous", "Next", "Last"] });

let openWord = "Open";
const alerts = new PagedList("alerts", ({ rows, total, open }) => {
  say("alerts-note", total ? `${count(open)} open, and ${count(total - open)} ended.` : "No alert has been raised.");
  const columns = [["Began", "text"], ["Source", "text long"], ["What was seen", "text long"], ["Ended", "text long"]];
  table("alerts", columns, rows.map(({ time, source: name, kind, detail, ended, why_ended: why }) => [
    clock(time / 1e6),
    name ?? "The whole run",
    element("span", {}, element("strong", {}, kind), `: ${detail}`),
    ended == null ? { text: openWord, className: "bad" } : `${clock(ended / 1e6)}. ${why}`,
  ]));
});

export function refreshSources(version, isRunning) {
  openWord = isRunning ? "Open" : "Open when the learner last ran";
  sources.refresh(version);
  alerts.refresh(`${version} ${isRunning}`);
}
