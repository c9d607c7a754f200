// A long list, of which the server gives one page at a time.

import { byId, count, element, get } from "./show.js";

const REST = 10; // A list that is slow to read waits this many times as long before it reads again by itself.

export class PagedList {
  #end = null; // Null follows the newest rows. Any other page stays where it is while rows are added.
  #page = { total: 0, end: 0, size: 1 };
  #version = null;
  #restsUntil = 0;
  #asked = 0;

  /** `query` gives the route's parameters, `show` draws a page, and `words` name the four buttons. */
  constructor(route, show, { query = () => ({}), words = ["Newest", "Newer", "Older", "Oldest"] } = {}) {
    Object.assign(this, { route, show, query });
    const ends = [
      () => null,
      ({ end, size, total }) => (end + size >= total ? null : end + size),
      ({ end, size }) => end - size,
      ({ end, size }) => end % size || size,
    ];
    this.place = element("span", { className: "place" });
    this.buttons = words.map((word, at) => element("button", {
      type: "button",
      onclick: ({ target }) => target.ariaDisabled === "true" || this.go(ends[at](this.#page)),
    }, word));
    byId(`${route}-pager`).append(this.place, ...this.buttons);
  }

  refresh(version) {
    if (version === this.#version || performance.now() < this.#restsUntil) return;
    this.#version = version;
    this.go(this.#end);
  }

  async go(end) {
    const [asked, began] = [++this.#asked, performance.now()];
    [this.#end, this.#restsUntil] = [end, Infinity];
    try {
      const page = await get(this.route, { ...this.query(), end }, 600);
      if (asked !== this.#asked) return;
      this.show((this.#page = page));
      this.#showPlace(page);
    } catch (error) {
      if (asked !== this.#asked) return;
      this.#version = null;
      byId(`${this.route}-pager`).hidden = false;
      this.place.textContent = error instanceof RangeError ? error.message : "This list could not be loaded.";
    }
    this.#restsUntil = performance.now() + Math.min(REST * (performance.now() - began), 30000);
  }

  #showPlace({ total, end, size, rows }) {
    byId(`${this.route}-pager`).hidden = total <= size && end === total;
    this.place.textContent = `${count(total - end + 1)} to ${count(total - end + rows.length)} of ${count(total)}`;
    // A disabled button would drop the keyboard's focus.
    this.buttons.forEach((button, at) => (button.ariaDisabled = String(at < 2 ? end === total : end <= size)));
  }
}
