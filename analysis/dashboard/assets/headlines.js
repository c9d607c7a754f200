// The header and the first row of figures.

import { byId, count, counted, duration, percent, say } from "./show.js";

const COUNTS = ["images", "labeled", "waiting", "updates"];

export const learnerState = (status) => status.stages.find(({ stage }) => stage === "learner").state;
export const isRunning = (status) => ["running", "impaired", "stalled"].includes(learnerState(status));

function kindOfRun(status) {
  const state = learnerState(status);
  if (status.finished) return "A finished replay";
  if (state === "running") return status.live ? "Live" : "A replay";
  const isDown = ["silent", "stopped", "failed", "absent"].includes(state);
  if (status.live) return isDown ? "Not running" : `The learner is ${state}`;
  return isDown ? "An interrupted replay" : `A replay whose learner is ${state}`;
}

export function showStatus(status) {
  const { learner, estimate_doubt: doubt } = status;
  const { estimate_error: error, estimated_accuracy: estimate } = learner;
  say("about", `${kindOfRun(status)}, with strategy ${status.strategy} and budget ${status.budget}`);
  say("estimate-name", isRunning(status) ? "Accuracy now, estimated" : "Last estimate of accuracy");
  byId("lead").classList.toggle("doubted", Boolean(doubt));
  if (doubt) {
    say("estimate", "Cannot be trusted");
    say("estimate-note", doubt);
  } else if (error == null || estimate == null) {
    say("estimate", "n/a");
    say("estimate-note", Object.keys(learner).length ? "It needs 128 labels first" : "The learner has left no heartbeat here");
  } else {
    say("estimate", `${percent(estimate)} ± ${(100 * error).toFixed(1)}`);
    say("estimate-note", `${isRunning(status) ? "of the last 256 images" : "when the learner last ran"}, ± its past error`);
  }
  showAudits(learner);
  say("measured", percent(learner.measured_accuracy));
  const silence = isRunning(status) ? learner.label_silence_seconds : null;
  say("silence", silence == null ? "" : silence < 2 ? "labels are coming" : `last label ${duration(silence)} ago`);
}

function showAudits({ audits, audits_unanswered: missing, audit_accuracy: accuracy, audit_low: low, audit_high: high, labels_biased: isBiased }) {
  for (const note of document.querySelectorAll(".bias")) note.hidden = !isBiased;
  byId("audited").hidden = !audits;
  byId("lead").hidden = Boolean(isBiased) && accuracy != null; // The estimate cannot be trusted then.
  if (!audits) return;
  const labeled = counted(audits - missing, "random audit");
  say("audit_accuracy", percent(accuracy));
  say("audit-note", accuracy == null ? "It needs 5 labeled audits that got an answer on arrival" : `95% interval ${percent(low)} to ${percent(high)}, from ${labeled}`);
  const worst = accuracy == null ? "" : `; were they all wrong, near ${Math.round(100 * accuracy * (1 - missing / audits))}%`;
  say("audit-gap", missing ? `${counted(missing, "audit")} with no label${worst}` : "");
}

export function showTotals({ totals, answers, keeps_evicted: keepsEvicted }) {
  for (const name of COUNTS) say(name, count(totals[name]));
  say("unused", unused(totals, keepsEvicted));
  say("observed_accuracy", percent(totals.observed_accuracy));
  say("online-note", totals.online_accuracy == null ? "against the labels that came" : `${percent(totals.online_accuracy)} against the truth`);
  const { unanswered, unknown, unanswered_labeled: wrong, answered_accuracy: accuracy } = answers;
  const without = accuracy == null ? "" : `; ${percent(accuracy)} without them`;
  say("answered-note", wrong ? `counts ${count(wrong)} unanswered as wrong${without}` : "");
  say("unanswered", count(unanswered));
  say("unanswered-note", [
    unanswered > unknown && `${count(unanswered - unknown)} before any class was known`,
    unknown && `${count(unknown)} unknown`,
  ].filter(Boolean).join("; "));
}

/** Without an archive, a run may know only the labels that its pool evicted. Others may have gone unused too. */
function unused({ unlearned, archived, evicted }, keepsEvicted) {
  if (unlearned == null) return evicted && !keepsEvicted ? `at least ${counted(evicted, "label")} never used` : "";
  return `${counted(unlearned, "label")} not learned${archived ? `; ${count(archived)} archived` : ""}`;
}
