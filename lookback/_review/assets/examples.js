// Each class's examples, to correct them, and to rename the class or merge it into another.

import { giveAllBack } from "./hand.js";
import { classes, followRename } from "./picker.js";
import { picture } from "./pictures.js";
import { explain, get, post } from "./server.js";
import { byId, count, element, fill, onPress, say } from "./show.js";
import { changed, state } from "./state.js";
import { doStep, noteFinal } from "./steps.js";
import { Tiles } from "./tiles.js";
import { notify } from "./warnings.js";

const tiles = new Tiles("example-tiles");
let list = { name: null, items: [] };

/** Call this when the view is opened, so that it shows the newest labels. */
export const reloadExamples = () => showClass(list.name);

function showClass(name) {
  list = { name, items: [] };
  if (name != null) loadMore();
}

async function loadMore() {
  const own = list;
  if (own.isLoading) return;
  own.isLoading = true;
  try {
    const { ids, next } = await get("examples", own.next ? { label: own.name, before: own.next } : { label: own.name });
    const added = ids.filter((id) => !own.items.some((item) => item.id === id));
    own.items.push(...added.map((id) => ({ id, label: own.name, picture: Object.assign(picture(id), { loading: "lazy" }) })));
    Object.assign(own, { next, error: null });
  } catch (error) {
    own.error = explain(error);
  }
  own.isLoading = false;
  changed();
}

/** A corrected image stays in its place, so that the others do not move under the pointer. */
function correct(label) {
  const targets = state.run.is_replay ? [] : tiles.takeTargets();
  const before = targets.map((item) => item.label);
  if (!targets.length) return false;
  for (const item of targets) item.label = label;
  doStep(targets.map(({ id }) => ({ id, label })), 0, () => targets.forEach((item, at) => (item.label = before[at])));
  return true;
}

function confirmMerge(old, other) {
  say("merge-text", `Merge “${old}” into “${other}”? All of its labels become “${other}”. This cannot be undone.`);
  const dialog = Object.assign(byId("merge"), { returnValue: "" });
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "merge")));
}

async function rename(event) {
  event.preventDefault();
  const [old, field, button] = [list.name, byId("new-name"), byId("rename-button")];
  const ask = (merge) => post("rename", { old, new: field.value, merge }, { patienceS: 180 });
  [button.disabled, button.textContent] = [true, "Renaming…"];
  try {
    let { name, would_merge: other } = await ask(false);
    if (other && (await confirmMerge(old, other))) ({ name } = await ask(true));
    if (name) {
      followRename(old, name);
      noteFinal(`Saved: “${old}” is now “${name}”`);
      const others = state.run.classes.filter(([one]) => one !== old && one !== name);
      state.run.classes = [...others, [name, 0]];
      field.value = "";
      field.blur();
      giveAllBack(); // Their suggestions may have the old name.
      showClass(name);
    }
  } catch (error) {
    notify(`“${old}” was not renamed. ${explain(error)}`);
  }
  [button.disabled, button.textContent] = [false, "Rename"];
  changed();
}

function note() {
  if (list.name == null) return "There is no class yet. Each comes with its first label.";
  if (list.error || !list.items.length) return list.error ?? (list.isLoading ? "Loading…" : "The archive has no image of this class.");
  return state.run.is_replay ? "The newest come first." : "The newest come first. Select any that are wrong, and give them their class.";
}

export const examples = {
  id: "classes",
  tiles,
  choose: correct,
  withdraw: () => correct(null),
  zoom: () => tiles.zoom(),
  move: (right, down) => tiles.move(right, down),
  draw() {
    const all = classes().sort((a, b) => a.name.localeCompare(b.name));
    if (list.name == null && all.length) showClass(all[0].name);
    if (list.name != null && !all.some(({ name }) => name === list.name)) all.push({ name: list.name, labels: 0 });
    const select = byId("shown-class");
    fill("shown-class", all.map(({ name, labels }) => [name, labels]), (pairs) =>
      pairs.map(([name, labels]) => new Option(`${name} (${count(labels)})`, name)));
    fill("class-names", all.map(({ name }) => name), (names) => names.map((value) => element("option", { value })));
    if (select.value !== list.name) select.value = list.name;
    [select.hidden, byId("rename").hidden, byId("more").hidden] = [!all.length, !all.length || state.run.is_replay, !list.next];
    say("examples-note", note());
    tiles.draw(list.items, ({ id, label }) => ({
      text: label === list.name ? "" : (label ?? "No label"),
      note: id,
      differs: label !== list.name,
      isLeftOut: label == null,
    }));
  },
};

byId("shown-class").addEventListener("change", ({ target }) => showClass(target.value));
byId("rename").addEventListener("submit", rename);
onPress(byId("more"), loadMore);
