// Ways to put things on the page. Text only ever enters it as text nodes, so no name can become markup.

export const byId = (id) => document.getElementById(id);
export const count = (value) => value.toLocaleString("en-US");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

const drawn = new Map();

/** Makes an element's children anew only when `values` have changed, so that focus and scrolling survive. */
export function fill(id, values, make) {
  const [parent, signature] = [byId(id), JSON.stringify(values)];
  if (drawn.get(id) === signature) return;
  drawn.set(id, signature);
  const focused = [...parent.children].indexOf(document.activeElement);
  parent.replaceChildren(...make(values));
  parent.children[focused]?.focus({ preventScroll: true });
}

/** A double click counts once, since its second half would land on the next image. A click leaves the keys working. */
export function onPress(button, act) {
  button.addEventListener("click", (event) => {
    if (event.detail) button.blur();
    if (event.detail < 2) act();
  });
  return button;
}
