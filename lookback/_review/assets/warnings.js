// What the person must be told: the state of the run, and notices that stay until they are dismissed.

import { element, fill, onPress } from "./show.js";
import { changed, recall, remember, state } from "./state.js";

let notices = [];

export const restoreNotices = () => (notices = recall("notices") ?? []);

function keep(kept) {
  remember("notices", (notices = kept));
  changed();
}

/** Only one notice is shown at a time, so that they never crowd out the image. A failure goes before a mere note. */
export const notify = (text) => notices.includes(text) || keep([text, ...notices]);
export const mention = (text) => notices.includes(text) || keep([...notices, text]);

function conditions(unsentBecause) {
  const { run, trouble } = state;
  const failure = trouble ?? unsentBecause;
  if (failure) return [`${failure} Unsent answers stay in this browser, and are sent as soon as they can be.`];
  if (!run) return [];
  if (run.is_replay) return ["This run is a replay, which cannot take labels. You can look at its classes."];
  if (run.learner.state === "stopped") {
    return ["The learner is not running, so the suggestions will not change. Answers are saved, and it takes them at its next start."];
  }
  return run.learner.problems;
}

export function drawWarnings(unsentBecause) {
  fill("warnings", [conditions(unsentBecause), notices], ([lasting]) => {
    const dismiss = (name, rest) => onPress(element("button", {}, name), () => keep(rest));
    const line = (text, ...more) => element("p", {}, element("span", {}, text), ...more);
    const [first, ...rest] = notices;
    const all = rest.length ? [dismiss(`Dismiss all ${notices.length}`, [])] : [];
    return [...lasting.map((text) => line(text)), ...(first ? [line(first, dismiss(rest.length ? "Next" : "Dismiss", rest), ...all)] : [])];
  });
}
