// Pictures, which begin to load as soon as they are made, and the zoom.

import { byId, element, say } from "./show.js";
import { changed } from "./state.js";

export function picture(id, isLarge = false) {
  const src = `review/picture?${new URLSearchParams(isLarge ? { id, large: 1 } : { id })}`;
  return element("img", { src, alt: id, draggable: false, onload: changed, onerror: changed });
}

export const isVisible = (image) => image.complete && image.naturalWidth > 0;

/** For pictures that failed while the server was away. */
export function loadAgain(images) {
  for (const image of images) if (image.complete && !image.naturalWidth) image.setAttribute("src", image.getAttribute("src"));
}

export function showIn(frame, image) {
  if (frame.firstChild === image) return;
  frame.classList.remove("zoomed");
  frame.replaceChildren(image);
}

/** The point to zoom in on is given as shares of the frame's width and height. */
export function toggleZoom(frame, x = 0.5, y = 0.5) {
  frame.classList.toggle("zoomed");
  frame.scrollTo(x * (frame.scrollWidth - frame.clientWidth), y * (frame.scrollHeight - frame.clientHeight));
}

export function pan(frame, right, down) {
  frame.scrollBy((right * frame.clientWidth) / 3, (down * frame.clientHeight) / 3);
}

export function enlarge(id) {
  showIn(byId("large-frame"), picture(id, true));
  say("large-id", id);
  byId("large").showModal();
}

for (const frame of document.querySelectorAll(".frame")) {
  frame.addEventListener("click", ({ clientX, clientY }) => {
    const box = frame.getBoundingClientRect();
    toggleZoom(frame, (clientX - box.left) / box.width, (clientY - box.top) / box.height);
  });
}
