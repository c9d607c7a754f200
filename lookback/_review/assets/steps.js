// What the person has done, so that it can be undone, one step at a time.

import { send } from "./outbox.js";
import { counted } from "./show.js";
import { changed } from "./state.js";

const MOST = 200;
const steps = [];
let last = null;

/** `restore` puts the page back as it was before the step. */
export function doStep(given, skipped, restore) {
  const labels = new Set(given.map(({ label }) => label));
  const what = labels.size > 1 ? `${labels.size} classes` : (given[0]?.label ?? "no label");
  const text = given.length ? `${what} for ${given.length > 1 ? counted(given.length, "image") : given[0].id}` : "";
  last = { text: text || counted(skipped, "image"), answers: send(given), restore };
  steps.push(last);
  if (steps.length > MOST) steps.shift();
  changed();
}

/** Undo cannot take such a change back, and must not reach past it. */
export function noteFinal(text) {
  steps.length = 0;
  last = { final: text };
}

export const canUndo = () => steps.length > 0;

export function undo() {
  const step = steps.pop();
  if (!step) return;
  const standing = step.answers.filter(({ result }) => !result?.refused);
  last = { text: step.text, isUndo: true, answers: send(standing.map(({ id, key }) => ({ id, undoes: key }))) };
  step.restore();
  changed();
}

export function describeLast() {
  if (!last) return "";
  const { answers, text, isUndo, final } = last;
  if (final) return final;
  if (answers.some(({ result }) => !result)) return `${isUndo ? "Undoing" : "Saving"}: ${text}`;
  if (answers.some(({ result }) => result.refused)) return `${isUndo ? "Not undone" : "Not saved"}: ${text}`;
  return `${isUndo ? "Undone" : answers.length ? "Saved" : "Skipped"}: ${text}`;
}
