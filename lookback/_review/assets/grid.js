// Like images, to accept together once the exceptions are fixed.

import { finishRound, hand } from "./hand.js";
import { isVisible } from "./pictures.js";
import { counted, say } from "./show.js";
import { Tiles } from "./tiles.js";

const tiles = new Tiles("grid-tiles");

/** A tile's class is fixed when the grid is first shown, so that none changes after the person has checked it. */
function round() {
  const shown = hand.rounds[0];
  if (!shown.labels) {
    shown.labels = new Map(shown.offers.map((offer) => [offer, offer.predicted]));
    shown.decided = new Set();
    scrollTo(0, 0);
    shown.usual = commonest([...shown.labels.values()]);
    shown.offers.sort((a, b) => (a.predicted !== shown.usual) - (b.predicted !== shown.usual));
  }
  return shown;
}

function commonest(labels) {
  const often = (label) => labels.filter((other) => other === label).length;
  return labels.reduce((best, label) => (often(label) > often(best) ? label : best));
}

const labelOf = (offer, shown = round()) => (isVisible(offer.picture) ? shown.labels.get(offer) : null);
const ready = () => round().offers.filter((offer) => labelOf(offer) != null);

function decide(offers, label) {
  for (const offer of offers) {
    round().labels.set(offer, label);
    round().decided.add(offer);
  }
}

export const grid = {
  id: "grid",
  tiles,
  suggested: () => round().usual,
  acceptText: () => (ready().length ? `Save ${counted(ready().length, "label")}` : null),
  accept() {
    const shown = round();
    if (ready().length && shown.offers.every(({ picture }) => picture.complete)) finishRound((offer) => labelOf(offer, shown));
  },
  choose(label) {
    const targets = tiles.takeTargets();
    if (targets.length) decide(targets, label);
    else for (const offer of round().offers) if (!round().decided.has(offer)) round().labels.set(offer, label);
    if (!targets.length || targets.length === round().offers.length) round().usual = label;
    return true;
  },
  skip() {
    const targets = tiles.takeTargets();
    if (targets.length) decide(targets, null);
    else finishRound(() => null);
  },
  zoom: () => tiles.zoom(),
  move: (right, down) => tiles.move(right, down),
  draw() {
    const { offers, labels, decided, usual } = round();
    say("grid-title", usual == null ? "Which class are these?" : `${offers.length > 1 ? "Are these" : "Is this"} ${usual}?`);
    tiles.draw(offers, (offer) => {
      const [label, isDecided] = [labels.get(offer), decided.has(offer)];
      return {
        text: label ?? (isDecided ? "Skipped" : "No class yet"),
        note: !isDecided && offer.predicted != null && offer.predicted !== label ? `Now suggested: ${offer.predicted}` : "",
        differs: label != null && label !== usual,
        isLeftOut: isDecided && label == null,
      };
    });
  },
};
