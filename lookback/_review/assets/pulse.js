// Asks the server what is new, renews the leases, and notices when the server is away.

import { updateCurve } from "./curve.js";
import { heldOffers, refresh, topUp } from "./hand.js";
import { restoreUnsent } from "./outbox.js";
import { loadAgain } from "./pictures.js";
import { explain, pause, post } from "./server.js";
import { changed, recall, remember, state } from "./state.js";
import { notify, restoreNotices } from "./warnings.js";

const EVERY_S = 0.5, HIDDEN_EVERY_S = 5, CURVE_MS = 2000, RENEW_MS = 30_000;
/** The images of a person who has been away for this long go back to the others. */
const AWAY_MS = 600_000;
let [told, usedAt, renewedAt, curveAt] = [{}, Date.now(), 0, 0];

async function beat() {
  const renew = Date.now() - renewedAt > RENEW_MS && Date.now() - usedAt < AWAY_MS;
  const [isFirst, wasAway] = [!state.run, state.trouble];
  const run = await post("pulse", { held: heldOffers().slice(0, 500).map(({ id }) => id), renew, ...told });
  Object.assign(state, { run, trouble: null, needsToken: false });
  if (renew) renewedAt = Date.now();
  if (wasAway) loadAgain([...heldOffers().map(({ picture }) => picture), ...document.images]);
  if (isFirst) {
    restoreNotices();
    restoreUnsent();
    told = recall("told") ?? {};
  }
  if (!run.notices) return;
  for (const [id, text] of run.notices) notify(`${id}: ${text}`);
  // The first pulse did not know the run, and so could not say how far this browser has been told.
  if (!isFirst || told.checked_after == null) remember("told", (told = { replaced_after: run.replaced_after, checked_after: run.checked_after }));
  refresh(run.offers, run.lost);
  topUp();
  if (Date.now() - curveAt > CURVE_MS) {
    curveAt = Date.now();
    updateCurve().catch(() => {}); // The next pulse reports what is wrong.
  }
}

export async function keepCurrent() {
  for (const name of ["keydown", "pointerdown"]) addEventListener(name, () => (usedAt = Date.now()), true);
  for (;;) {
    try {
      await beat();
    } catch (error) {
      state.needsToken = error.status === 401;
      state.trouble = state.needsToken ? null : explain(error);
    }
    changed();
    await pause(document.hidden ? HIDDEN_EVERY_S : EVERY_S);
  }
}
