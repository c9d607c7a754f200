// One large image, beside the labeled images that are most like it.

import { finishRound, hand } from "./hand.js";
import { isVisible, pan, picture, showIn, toggleZoom } from "./pictures.js";
import { byId, element, fill, percent, say } from "./show.js";

/** A suggestion that has only just changed may not be the one that the person has read. */
const READING_MS = 400;
const offer = () => hand.rounds[0].offers[0];
const proposed = () => (offer().reason === "suspect" ? offer().label : offer().predicted);
let shown = { offer: null, at: 0 };

function headings({ reason, predicted, confidence, label }) {
  if (reason === "audit") return ["Which class is this?", "A random check. It has no suggestion, so that your answer can measure the model."];
  if (reason === "suspect") return [`Is this really ${label}?`, `It has that label, but the images most like it say ${predicted}.`];
  if (predicted == null) return ["Which class is this?", "There is no suggestion yet. Choose a class, or type the name of a new one."];
  const why = reason === "unfamiliar" ? "It is unlike the labeled images." : "Its label would teach the model.";
  return [`${predicted}?`, `The model gives this class ${percent(confidence)}. ${why}`];
}

/** Nobody can label an image that they cannot see yet. */
function choose(label) {
  if (!isVisible(offer().picture)) return false;
  finishRound(() => label);
  return true;
}

export const one = {
  id: "one",
  choose,
  suggested: () => offer().predicted,
  acceptText: () => (proposed() == null ? null : `${offer().reason === "suspect" ? "Keep" : "Accept"} ${proposed()}`),
  accept() {
    const isUnread = offer().changedAt > shown.at && performance.now() - offer().changedAt < READING_MS;
    if (proposed() != null && !isUnread) choose(proposed());
  },
  skip: () => finishRound(() => null),
  zoom: () => toggleZoom(byId("frame")),
  move: (right, down) => pan(byId("frame"), right, down),
  draw() {
    const { id, source, similar, picture: image } = offer();
    const [title, why] = headings(offer());
    if (shown.offer !== offer()) shown = { offer: offer(), at: performance.now() };
    say("suggestion", title);
    say("why", image.complete && !isVisible(image) ? "The picture of this image cannot be loaded, so it can only be skipped." : why);
    say("image-id", source ? `${id}, from ${source}` : id);
    showIn(byId("frame"), image);
    byId("similar-part").hidden = !similar.length;
    fill("similar", similar.map((other) => [other.id, other.label]), (all) =>
      all.map(([other, label]) => element("figure", {}, picture(other), element("figcaption", {}, label))));
  },
};
