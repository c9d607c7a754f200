// Answers wait here, and in the browser's storage, until the server says that they are on its disk.
// Each has a key of its own, so that sending one twice does no harm.

import { explain, pause, post, Refusal } from "./server.js";
import { changed, randomKey, recallAll, remember } from "./state.js";
import { mention, notify } from "./warnings.js";

const AT_ONCE = 200;
export const outbox = { unsent: [], saved: 0, failure: null };
let [isSending, order] = [false, 0];

/** Each answer is {id, label} or {id, undoes}. Returns them with their keys. Each later gets its `result`. */
export function send(given) {
  const answers = given.map((answer) => ({ ...answer, key: randomKey(), order: (order = Math.max(order + 1, Date.now())) }));
  for (const answer of answers) remember(`unsent ${answer.key}`, answer);
  outbox.unsent.push(...answers);
  flush();
  return answers;
}

export function restoreUnsent() {
  outbox.unsent = recallAll("unsent ").sort((a, b) => a.order - b.order);
  order = outbox.unsent.at(-1)?.order ?? 0;
  flush();
}

async function flush() {
  if (isSending) return;
  isSending = true;
  while (outbox.unsent.length) {
    const batch = outbox.unsent.slice(0, AT_ONCE);
    try {
      settle(batch, (await post("answers", { answers: batch })).results);
    } catch (error) {
      if (error instanceof Refusal && error.status === 400) {
        settle(batch, batch.map(() => ({ refused: error.message })));
        continue;
      }
      outbox.failure = explain(error);
      changed();
      await pause(1);
    }
  }
  isSending = false;
}

function settle(batch, results) {
  outbox.unsent.splice(0, batch.length);
  outbox.failure = null;
  batch.forEach((answer, at) => {
    const { refused, note } = (answer.result = results[at]);
    if (refused) notify(`${answer.id}: not saved. ${refused}`);
    else outbox.saved += 1;
    if (note) mention(`${answer.id}: ${note}`);
    remember(`unsent ${answer.key}`, null);
  });
  changed();
}
