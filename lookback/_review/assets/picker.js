// The list of classes: each with its key, and a field to find one or to name a new one.

import { outbox } from "./outbox.js";
import { byId, count, element, fill, onPress } from "./show.js";
import { changed, recall, remember, state } from "./state.js";

const KEYS = "1234567890bdefhijklmpqrtvwxy";
const ON_ITS_WAY_MS = 2500;
const field = byId("find");
const justUsed = new Map();
let [keys, place, isAdding, onChoice] = [null, 0, false, null];

const folded = (name) => name.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");
const rank = (key) => (key ? KEYS.indexOf(key) : KEYS.length);

/** Each class as {name, labels, key}, in the order of the keys. That includes those which the server has yet to hear of. */
export function classes() {
  const known = new Map(state.run?.classes ?? []);
  const recent = [...justUsed].filter(([, at]) => performance.now() - at < ON_ITS_WAY_MS).map(([name]) => name);
  for (const name of [...recent, ...outbox.unsent.map(({ label }) => label)]) if (name && !known.has(name)) known.set(name, 0);
  keys ??= new Map(recall("keys") ?? []);
  const keyless = [...known.keys()].filter((name) => !keys.has(name)).sort((a, b) => known.get(b) - known.get(a));
  for (const name of [...keyless.filter((one) => one.length === 1), ...keyless.filter((one) => one.length > 1)]) giveKey(name, known);
  const listed = [...known].map(([name, labels]) => ({ name, labels, key: keys.get(name) ?? "" }));
  return listed.sort((a, b) => rank(a.key) - rank(b.key) || a.name.localeCompare(b.name));
}

/** A class keeps its key, so that fingers can learn it. A class such as "7" gets the key of its own name. */
function giveKey(name, known) {
  const taken = new Set([...keys].filter(([other]) => known.has(other)).map(([, key]) => key));
  const key = [name.toLowerCase(), ...KEYS].find((one) => one.length === 1 && KEYS.includes(one) && !taken.has(one));
  if (!key) return;
  keys = new Map([...keys].filter(([, other]) => other !== key)).set(name, key);
  remember("keys", [...keys]);
}

export function followRename(old, name) {
  if (!classes().some((one) => one.name === name) && keys.has(old)) keys.set(name, keys.get(old));
  keys.delete(old);
  justUsed.delete(old);
  remember("keys", [...keys]);
}

function options() {
  const [all, text] = [classes(), folded(field.value)];
  if (!text) return all;
  const closeness = ({ name }) => (folded(name) === text ? 0 : folded(name).startsWith(text) ? 1 : 2);
  const found = all.filter(({ name }) => text.split(" ").every((word) => folded(name).includes(word)));
  found.sort((a, b) => closeness(a) - closeness(b));
  if (found.length && !closeness(found[0])) return found;
  const added = { name: field.value.trim().replace(/\s+/g, " ").normalize("NFC"), isNew: true, key: "" };
  return isAdding ? [added, ...found] : [...found, added];
}

/** What was typed stays in the field until a view has taken it. */
function choose(name) {
  if (!onChoice(name)) return;
  justUsed.set(name, performance.now());
  close();
}

function close() {
  [field.value, place, isAdding] = ["", 0, false];
  field.blur();
  changed();
}

export function chooseByKey(key) {
  const found = classes().find((one) => one.key === key);
  if (found) choose(found.name);
  return Boolean(found);
}

/** With `adding`, Enter makes a new class even if an existing one begins with the same letters. */
export function openField(adding) {
  isAdding = adding;
  field.focus();
}

export function drawPicker(suggested) {
  const listed = options();
  const marked = field.value.trim() ? listed[Math.min(place, listed.length - 1)].name : suggested;
  fill("picker", listed.map(({ name, key, isNew }) => [name, key, isNew]), () =>
    listed.map(({ name, key, isNew }) => {
      const text = element("span", {}, isNew ? `New class “${name}”` : name);
      const button = element("button", {}, element("kbd", {}, key.toUpperCase()), text, element("span", { className: "note" }));
      return onPress(button, () => choose(name));
    }));
  [...byId("picker").children].forEach((button, at) => {
    button.classList.toggle("marked", listed[at].name === marked);
    button.lastChild.textContent = listed[at].labels ? count(listed[at].labels) : "";
  });
}

/** `listener` gets each class that is chosen, and returns whether it could use it. */
export function setUpPicker(listener) {
  onChoice = listener;
  field.addEventListener("input", () => {
    place = 0;
    changed();
  });
  field.addEventListener("keydown", (event) => {
    const [listed, step] = [options(), { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (event.isComposing) return;
    if (event.key === "Escape" || (event.key === "Enter" && !field.value.trim())) close();
    else if (event.key === "Enter") choose(listed[Math.min(place, listed.length - 1)].name);
    else if (step && listed.length) {
      place = (place + step + listed.length) % listed.length;
      changed();
      byId("picker").children[place].scrollIntoView({ block: "nearest" });
    } else return;
    event.preventDefault();
  });
}
