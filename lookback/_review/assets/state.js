// What the parts of the page share, and what the browser keeps across a reload.

export const state = {
  /** The server's last answer to the pulse. */
  run: null,
  /** Why the server cannot be reached or used, if it cannot. */
  trouble: null,
  needsToken: false,
  view: "one",
};

const changes = new EventTarget();
export const onChange = (listener) => changes.addEventListener("change", listener);
export const changed = () => changes.dispatchEvent(new Event("change"));

export const randomKey = () => crypto.getRandomValues(new Uint32Array(3)).reduce((text, n) => text + n.toString(36), "");

// A browser may refuse storage, or have none left. The page then works without it until it is closed.
function attempt(work) {
  try {
    return work();
  } catch {
    return null;
  }
}
const read = (key) => attempt(() => JSON.parse(localStorage.getItem(key)));
const write = (key, value) =>
  attempt(() => (value == null ? localStorage.removeItem(key) : localStorage.setItem(key, JSON.stringify(value))));
const ofRun = (name) => `lookback ${state.run.run} ${name}`;

export const recall = (name) => read(ofRun(name));
export const remember = (name, value) => write(ofRun(name), value);
export const recallAll = (prefix) =>
  (attempt(() => Object.keys(localStorage)) ?? []).filter((key) => key.startsWith(ofRun(prefix))).map(read).filter(Boolean);

let name = read("lookback person");
export const person = () => name;
export function setPerson(text) {
  name = text.trim() || `guest-${randomKey().slice(-5)}`;
  write("lookback person", name);
}
setPerson(name ?? "");
