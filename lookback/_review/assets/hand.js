// The images that are leased to this person, as rounds: one image, or one grid. The first round is on the screen.

import { outbox } from "./outbox.js";
import { picture } from "./pictures.js";
import { post } from "./server.js";
import { changed, state } from "./state.js";
import { doStep } from "./steps.js";

const AHEAD = 4, GRID = 25, GRIDS_AHEAD = 2, MOST_SKIPPED = 5000;
export const hand = { rounds: [], skipped: new Set(), isEmpty: false };
let [isTaking, dealtFor, returning] = [false, "one", Promise.resolve()];

const offersOf = (rounds) => rounds.flatMap(({ offers }) => offers);
export const heldOffers = () => offersOf(hand.rounds);

/** If this fails, the leases run out by themselves. */
function giveBack(offers) {
  const ids = offers.map(({ id }) => id);
  if (ids.length) returning = Promise.allSettled([returning, post("give-back", { ids }, { keepalive: true })]).then(() => {});
}

export function giveAllBack() {
  giveBack(offersOf(hand.rounds.splice(0)));
  hand.isEmpty = false;
}

function needsMore() {
  if (dealtFor === "one") return hand.rounds.length < AHEAD;
  return hand.rounds.filter(({ isGrid }) => isGrid).length < GRIDS_AHEAD && hand.rounds.length < GRID;
}

/** An audit is never in a grid, whose heading would suggest a class. Nor is a suspect, which has a label. */
function asRounds(offers, isAlike) {
  const together = offers.filter(({ reason }) => isAlike && reason !== "audit" && reason !== "suspect");
  for (const offer of offers) offer.picture = picture(offer.id, !together.includes(offer));
  const alone = offers.filter((offer) => !together.includes(offer)).map((offer) => ({ offers: [offer] }));
  return together.length ? [{ offers: together, isGrid: true }, ...alone] : alone;
}

/** Takes images before they are needed, so that the next one is there at once. A failure is tried again at the next pulse. */
export async function topUp() {
  if (state.view === "classes" || !state.run?.is_ready) return;
  if (state.view !== dealtFor) giveAllBack();
  dealtFor = state.view;
  if (isTaking) return;
  isTaking = true;
  try {
    while (needsMore()) {
      await returning;
      const [view, mine] = [dealtFor, [...heldOffers(), ...outbox.unsent].map(({ id }) => id)];
      const wanted = view === "grid" ? { count: GRID, alike: true } : { count: AHEAD + 1 - hand.rounds.length };
      const { offers } = await post("take", { ...wanted, unwanted: [...mine, ...[...hand.skipped].slice(-MOST_SKIPPED)] });
      if (view !== dealtFor) {
        giveBack(offers);
        continue;
      }
      const held = new Set(heldOffers().map(({ id }) => id));
      hand.rounds.push(...asRounds(offers.filter(({ id }) => !held.has(id)), view === "grid"));
      hand.isEmpty = !offers.length;
      changed();
      if (hand.isEmpty) break;
    }
  } catch {
    // The pulse reports what is wrong.
  }
  isTaking = false;
}

/** Follows the model's newest suggestions, and drops what others have taken. What is on the screen is never dropped. */
export function refresh(offers, lost) {
  const newest = new Map(offers.map((offer) => [offer.id, offer]));
  for (const offer of heldOffers()) {
    const update = newest.get(offer.id);
    if (!update || offer.reason === "audit" || (offer.reason === "suspect") !== (update.reason === "suspect")) continue;
    if (update.predicted !== offer.predicted) offer.changedAt = performance.now();
    Object.assign(offer, update);
  }
  for (const round of hand.rounds.slice(1)) if (!round.wasSeen) round.offers = round.offers.filter(({ id }) => !lost.includes(id));
  hand.rounds = hand.rounds.filter((round) => round.offers.length);
}

/** Ends the round on the screen. An image whose label is null is skipped: it goes to others, and not again to this person. */
export function finishRound(labelOf) {
  const round = hand.rounds.shift();
  const skipped = round.offers.filter((offer) => labelOf(offer) == null);
  const answers = round.offers.filter((offer) => !skipped.includes(offer)).map((offer) => ({ id: offer.id, label: labelOf(offer) }));
  for (const { id } of skipped) hand.skipped.add(id);
  giveBack(skipped);
  doStep(answers, skipped.length, () => {
    const ids = new Set(round.offers.map(({ id }) => id));
    for (const id of ids) hand.skipped.delete(id);
    for (const other of hand.rounds) other.offers = other.offers.filter(({ id }) => !ids.has(id));
    hand.rounds = [Object.assign(round, { wasSeen: true }), ...hand.rounds.filter(({ offers }) => offers.length)];
    if (state.view === "classes") state.view = dealtFor;
  });
  topUp();
}

export function forgetSkips() {
  hand.skipped.clear();
  topUp();
}
