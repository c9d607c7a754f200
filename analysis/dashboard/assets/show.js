// Values as people read them, and the ways to get them and put them on the page.
// Text only ever enters the page as text nodes, so no name can become markup.

export const byId = (id) => document.getElementById(id);
export const count = (value) => (value == null ? "" : Math.round(value).toLocaleString("en-US"));
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "n/a" : `${(100 * share).toFixed(1)}%`);
export const rate = (value) => (value > 0 && value < 10 ? value.toFixed(1) : count(value));
export const clock = (seconds) => new Date(1000 * seconds).toLocaleString();

export function duration(seconds) {
  if (seconds == null) return "";
  const units = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
  const [unit, length] = units.find(([, length]) => seconds >= length) ?? (seconds ? ["ms", 0.001] : ["s", 1]);
  const value = seconds / length;
  return `${value < 10 ? Number(value.toFixed(1)) : Math.round(value)} ${unit}`;
}

/** Parameters that are null are left out. The server's own refusal is thrown as a RangeError. */
export async function get(route, parameters = {}, patienceS = 5) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
  const response = await fetch(`${route}?${query}`, { signal: AbortSignal.timeout(1000 * patienceS) });
  const found = await response.json();
  if (!response.ok) throw new RangeError(found.error);
  return found;
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.map((child) => child ?? ""));
  return made;
}

export function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** Leaves unchanged children in place, so that a selection survives and a screen reader does not repeat them. */
export function fill(id, children) {
  const parent = byId(id);
  const buttons = () => [...parent.querySelectorAll("[data-key]")];
  const [focused, place] = [document.activeElement, buttons().indexOf(document.activeElement)];
  const old = new Map([...parent.children].filter((one) => !one.querySelector("canvas")).map((one) => [one.outerHTML, one]));
  const wanted = children.map((child) => {
    const same = old.get(child.outerHTML);
    old.delete(child.outerHTML);
    return same ?? child;
  });
  if (wanted.length === parent.children.length && wanted.every((child, at) => child === parent.children[at])) return;
  parent.replaceChildren(...wanted);
  if (place < 0) return;
  // The keyboard stays on its card, or where that card was.
  const same = buttons().find(({ dataset }) => dataset.key === focused.dataset.key);
  (same ?? buttons()[place] ?? buttons().at(-1))?.focus({ preventScroll: true });
}

/** Each column is [heading, class]. Each cell is text, an element, or {text, className}. */
export function table(id, columns, rows) {
  const head = element("tr", {}, ...columns.map(([text, className = ""]) => element("th", { className, scope: "col" }, text)));
  const cell = (value, place) => {
    const { text, className = "" } = value?.constructor === Object ? value : { text: value };
    const made = element("td", { className: `${columns[place][1] ?? ""} ${className}` }, text);
    made.dataset.heading = columns[place][0];
    return made;
  };
  fill(id, rows.length ? [head, ...rows.map((row) => element("tr", {}, ...row.map(cell)))] : []);
}

/** Gives a select these [value, text] pairs. The choice that was made stays, and an open select is not disturbed. */
export function choices(id, all, pairs) {
  const select = byId(id);
  if (select === document.activeElement) return;
  const { value: chosen, selectedOptions: [option] } = select;
  const kept = chosen && !pairs.some(([value]) => value === chosen) ? [[chosen, option.text.replace(/^[\d,]+:/, "0:")]] : [];
  fill(id, [["", all], ...pairs, ...kept].map(([value, text]) => new Option(text, value)));
  [select.value, select.hidden] = [chosen, select.length < 2];
}
