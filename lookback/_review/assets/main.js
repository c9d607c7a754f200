// Chooses the view, draws what is around it, and turns keys and buttons into its actions.

import { examples, reloadExamples } from "./examples.js";
import { grid } from "./grid.js";
import { forgetSkips, giveAllBack, hand, topUp } from "./hand.js";
import { one } from "./one.js";
import { outbox } from "./outbox.js";
import { chooseByKey, classes, drawPicker, openField, setUpPicker } from "./picker.js";
import { keepCurrent } from "./pulse.js";
import { explain, post } from "./server.js";
import { byId, count, counted, onPress, say } from "./show.js";
import { changed, onChange, person, setPerson, state } from "./state.js";
import { canUndo, describeLast, undo } from "./steps.js";
import { drawWarnings } from "./warnings.js";

const VIEWS = ["one", "grid", "classes"];

function currentView() {
  if (!state.run?.classes) return null;
  if (state.view === "classes" || state.run.is_replay) return examples;
  return hand.rounds.length ? (hand.rounds[0].isGrid ? grid : one) : null;
}

function show(view) {
  state.view = view;
  if (view === "classes") reloadExamples();
  topUp();
  changed();
}

function whyIdle() {
  const { run } = state;
  if (!run) return ["Loading…", ""];
  if (run.no_queue) return ["This run has no queue", run.no_queue];
  if (run.is_listing) return ["Loading…", "The run is being read, to find what to ask for."];
  if (!run.is_ready && run.learner.state === "stopped") return ["Waiting for the learner…", "The images appear here once it runs."];
  if (run.learner.state === "starting" && !run.waiting) {
    return ["Loading the model…", "The images appear here as soon as it has looked at them. The first start may have to download its network."];
  }
  if (!run.is_ready || !hand.isEmpty) return ["Loading…", ""];
  if (!run.images) return ["Waiting for images…", "None has come yet. They appear here a few seconds after they do."];
  const others = run.with_others ? ` Other people have ${counted(run.with_others, "image")} open.` : "";
  return ["Nothing to label", `The queue is empty. New images appear here as they come.${others}`];
}

function drawSaved() {
  const { unsent, saved, failure } = outbox;
  const waiting = failure ? `${counted(unsent.length, "answer")} not saved yet` : `Saving ${count(unsent.length)}…`;
  say("saved", unsent.length ? waiting : saved ? `${counted(saved, "answer")} saved` : "");
  byId("saved").className = !unsent.length ? "good" : failure ? "bad" : "";
}

function drawPanel(view) {
  const acceptText = view?.acceptText?.();
  say("accept-text", acceptText ?? "Accept");
  [byId("accept").hidden, byId("withdraw").hidden, byId("skip").hidden] = [view === examples, view !== examples, view === examples];
  [byId("accept").disabled, byId("undo").disabled] = [!acceptText, !canUndo()];
  byId("skip").disabled = byId("zoom").disabled = !view;
  say("last", describeLast());
  drawPicker(view?.suggested?.());
  const labels = classes().reduce((sum, { labels }) => sum + labels, 0);
  const { images, waiting, learner } = state.run;
  const starting = learner.state === "starting" ? " The learner is starting, and will then take the answers." : "";
  say("counts", `${counted(images, "image")}, ${count(labels)} labeled, ${count(waiting)} in the queue.${starting}`);
}

function draw() {
  const [{ run, needsToken }, view] = [state, currentView()];
  const canLabel = Boolean(run?.classes) && !run.is_replay;
  [byId("login").hidden, byId("main").hidden, byId("views").hidden] = [!needsToken, needsToken, needsToken || !run];
  byId("panel").hidden = byId("progress").hidden = !canLabel;
  say("run", run?.name ?? "");
  for (const name of VIEWS) {
    byId(name).hidden = view?.id !== name;
    byId(`view-${name}`).hidden = !canLabel;
    byId(`view-${name}`).setAttribute("aria-current", name === state.view);
  }
  byId("idle").hidden = Boolean(view);
  if (view) view.draw();
  else {
    const [title, text] = whyIdle();
    say("idle-title", title);
    say("idle-text", text);
    say("unskip", `Show the ${counted(hand.skipped.size, "image")} that you skipped`);
    byId("unskip").hidden = !(hand.skipped.size && hand.isEmpty);
  }
  if (canLabel) drawPanel(view);
  drawSaved();
  drawWarnings(needsToken ? null : outbox.failure);
}

const act = (name, ...values) => () => {
  const result = currentView()?.[name]?.(...values);
  changed();
  return result;
};
const onTiles = (name) => () => {
  currentView()?.tiles?.[name]();
  changed();
};
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const KEYS = new Map(Object.entries({
  enter: act("accept"), s: act("skip"), z: act("zoom"), delete: act("withdraw"), u: undo,
  " ": onTiles("select"), a: onTiles("selectAll"), escape: onTiles("clear"),
  o: () => show("one"), g: () => show("grid"), c: () => show("classes"),
  "/": () => openField(false), n: () => openField(true),
}));

function onKey(event) {
  const [key, { target }] = [event.key?.toLowerCase(), event];
  if (key === "z" && byId("large").open) return byId("large").close();
  if (!state.run?.classes || target.closest("input, dialog") || event.altKey) return;
  if (target.closest("select")) return (key === "enter" || key === "escape") && target.blur();
  if ((key === "enter" || key === " ") && target.closest("a, button:not(.tile)")) return;
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey && !event.repeat && undo();
  if (Object.hasOwn(ARROWS, key)) act("move", ...ARROWS[key])();
  else if (event.repeat && (KEYS.has(key) || key.length === 1)) event.preventDefault(); // A held key must not label image after image.
  else if (KEYS.has(key)) KEYS.get(key)();
  else if (!chooseByKey(key)) return;
  event.preventDefault();
}

async function logIn(event) {
  event.preventDefault();
  try {
    await post("login", { token: byId("token").value });
    byId("token").value = "";
    byId("token").blur();
    say("login-error", "");
  } catch (error) {
    say("login-error", explain(error));
  }
}

for (const name of VIEWS) onPress(byId(`view-${name}`), () => show(name));
for (const name of ["accept", "skip", "zoom", "withdraw"]) onPress(byId(name), act(name));
onPress(byId("undo"), undo);
onPress(byId("unskip"), forgetSkips);
setUpPicker((label) => act("choose", label)());
byId("login").addEventListener("submit", logIn);
byId("name").value = person();
byId("name").addEventListener("change", ({ target }) => {
  giveAllBack();
  setPerson(target.value);
  target.value = person();
  target.blur();
});
addEventListener("keydown", onKey);
addEventListener("pagehide", giveAllBack);
onChange(draw);
keepCurrent();
