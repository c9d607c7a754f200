// What the person must be told: the state of the run, and notices that stay until they are dismissed.

import { element, fill, onPress } from "./show.js";
import { changed, recall, remember, state } from "./state.js";

const SHOWN = 3;
let notices = [];

export const restoreNotices = () => (notices = recall("notices") ?? []);

function keep(kept) {
  remember("notices", (notices = kept));
  changed();
}

export const notify = (text) => notices.includes(text) || keep([...notices, text]);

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
    const more = notices.length - SHOWN;
    return [
      ...lasting.map((text) => line(text)),
      ...notices.slice(0, SHOWN).map((text) => line(text, dismiss("Dismiss", notices.filter((other) => other !== text)))),
      ...(more > 0 ? [line(`And ${more} more.`, dismiss("Dismiss all", []))] : []),
    ];
  });
}
