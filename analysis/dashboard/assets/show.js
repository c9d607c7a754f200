// Values as people read them. Text only ever enters the page as text nodes, so no name can become markup.

export const byId = (id) => document.getElementById(id);
export const count = (value) => (value == null ? "" : Math.round(value).toLocaleString("en-US"));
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

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.map((child) => child ?? ""));
  return made;
}

export function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** Leaves unchanged content in place, so that a selection survives and a screen reader does not repeat it. */
export function fill(id, children) {
  const drawn = element("div", {}, ...children);
  if (drawn.innerHTML !== byId(id).innerHTML || drawn.querySelector("canvas")) byId(id).replaceChildren(...drawn.children);
}

/** Each column is [heading, class]. Each cell is text, an element, or {text, className, title}. */
export function table(id, columns, rows) {
  const head = element("tr", {}, ...columns.map(([text, className = ""]) => element("th", { className }, text)));
  const cell = (value, place) => {
    const { text, className = "", title = "" } = value?.constructor === Object ? value : { text: value };
    return element("td", { className: `${columns[place][1] ?? ""} ${className}`, title }, text);
  };
  fill(id, rows.length ? [head, ...rows.map((row) => element("tr", {}, ...row.map(cell)))] : []);
}
