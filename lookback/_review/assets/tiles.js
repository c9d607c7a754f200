// A grid of pictures, of which some can be selected, by pointer or with the arrow keys.

import { enlarge } from "./pictures.js";
import { byId, element } from "./show.js";
import { changed } from "./state.js";

export class Tiles {
  #box;
  #items = [];
  #buttons = new WeakMap();
  #selected = new Set();
  #cursor = null;

  constructor(id) {
    this.#box = byId(id);
  }

  /** Each item has an `id` and a `picture`. `describe` gives its {text, note, differs, isLeftOut}. */
  draw(items, describe) {
    if (items.length !== this.#items.length || items.some((item, at) => item !== this.#items[at])) {
      this.#items = [...items];
      this.#selected = new Set(items.filter((item) => this.#selected.has(item)));
      if (!items.includes(this.#cursor)) this.#cursor = null;
      this.#box.replaceChildren(...items.map((item) => this.#button(item)));
    }
    for (const item of items) {
      const [button, { text, note = "", differs = false, isLeftOut = false }] = [this.#button(item), describe(item)];
      [button.children[1].textContent, button.children[2].textContent] = [text, note];
      button.setAttribute("aria-pressed", this.#selected.has(item));
      for (const [name, is] of [["differs", differs], ["left-out", isLeftOut], ["at", item === this.#cursor]]) button.classList.toggle(name, is);
    }
  }

  /** The selected items, or else the one under the cursor. The selection is then cleared. */
  takeTargets() {
    const targets = this.#selected.size ? [...this.#selected] : this.#cursor ? [this.#cursor] : [];
    this.#selected.clear();
    return targets;
  }

  move(right, down) {
    const columns = getComputedStyle(this.#box).gridTemplateColumns.split(" ").length;
    const place = this.#cursor ? this.#items.indexOf(this.#cursor) + right + down * columns : 0;
    this.#cursor = this.#items[place] ?? this.#cursor;
    if (this.#cursor) this.#button(this.#cursor).focus();
  }

  select() {
    if (this.#cursor) this.#toggle(this.#cursor);
  }

  selectAll() {
    this.#selected = new Set(this.#selected.size < this.#items.length ? this.#items : []);
  }

  clear() {
    this.#selected.clear();
    this.#cursor = null;
  }

  zoom() {
    const item = this.#cursor ?? [...this.#selected].at(-1) ?? this.#items[0];
    if (item) enlarge(item.id);
  }

  #toggle(item) {
    if (!this.#selected.delete(item)) this.#selected.add(item);
  }

  #button(item) {
    if (!this.#buttons.has(item)) {
      const onclick = () => {
        this.#cursor = null;
        this.#toggle(item);
        changed();
      };
      const parts = [item.picture, element("span", {}), element("span", { className: "note" })];
      this.#buttons.set(item, element("button", { className: "tile", tabIndex: -1, onclick }, ...parts));
    }
    return this.#buttons.get(item);
  }
}
