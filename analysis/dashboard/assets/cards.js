// Images as cards, and the dialog that says why one got its answer.

import { byId, clock, element, fill, get, percent, say } from "./show.js";

const answer = (card) => card.predicted ?? (card.unknown ? "Unknown" : "No answer");
const address = (id, more = {}) => `picture?${new URLSearchParams({ id, ...more })}`;
let opened = null;

/** An id may be shown whole beside the picture, so the picture itself has no text. */
function picture({ id, jpeg, picture: isArchived }, isLarge = false) {
  const thumbnail = jpeg && `data:image/jpeg;base64,${jpeg}`;
  const src = isLarge && isArchived ? address(id, { large: 1 }) : thumbnail || (isArchived && address(id));
  return src ? element("img", { src, alt: "" }) : element("span", { className: "no-picture" }, "No picture");
}

/** A small card leaves the id and the answer to its dialog. */
export function card(about, isSmall = false) {
  const lines = [
    element("span", { className: about.label != null || about.unknown ? "bad" : "" }, answer(about)),
    element("span", {}, about.label != null ? `is ${about.label}` : about.confidence == null || about.unknown ? "" : percent(about.confidence)),
    element("span", { className: "note id" }, about.id),
  ];
  const made = element("button", { type: "button", className: "card", onclick: () => explain(about) }, picture(about));
  made.append(...(isSmall ? [] : lines));
  if (isSmall) made.ariaLabel = `${answer(about)}: ${about.id}`;
  made.dataset.key = about.id;
  return made;
}

export function showCards(id, cards, none) {
  fill(id, cards.length ? cards.map((one) => card(one)) : [element("p", { className: "note" }, none)]);
}

async function explain(about) {
  opened = about;
  showDetails(about, []);
  byId("why").showModal();
  const now = ({ id }) => get("image", { id }).catch(() => ({}));
  const whole = { ...about, ...(await now(about)) };
  const others = await Promise.all((whole.similar ?? []).map(now));
  if (opened === about) showDetails(whole, others);
}

function showDetails(about, archived) {
  const why = about.unknown ? ": too unlike all labeled images" : about.predicted == null ? ": no class was known yet" : "";
  const facts = [
    ["Image", about.id],
    ["Source", about.source],
    ["Time", clock(about.time / 1e6)],
    ["Answer", answer(about) + why],
    ["Confidence", about.confidence == null || about.unknown ? null : percent(about.confidence)],
    ["Novelty", about.novelty?.toFixed(3)],
    ["Label", about.standing ?? about.label],
    ["Label before", about.replaces],
  ];
  fill("why-picture", [picture(about, true)]);
  fill("why-facts", facts.filter(([, value]) => value != null).flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  const similar = (about.similar ?? []).map(({ id, label, similarity }, at) => {
    const { standing = label, picture: isArchived } = archived[at] ?? {};
    return element(
      "figure",
      { className: "card" },
      picture({ id, picture: isArchived }),
      element("span", {}, label),
      element("span", { className: "bad" }, standing === label ? "" : standing == null ? "withdrawn since" : `corrected since to ${standing}`),
      element("span", { className: "note" }, `similarity ${similarity.toFixed(2)}`),
      element("span", { className: "note id" }, id),
    );
  });
  fill("why-similar", similar);
  const none = about.similar ? "It has none: too little was labeled when it came, or this run measures no novelty." : "They are kept only for recent images, and for mistakes whose label came soon. For this one, give its file to lookback predict.";
  say("why-note", similar.length ? "Those nearest when the model answered, with the labels that they have now." : none);
}

byId("why").addEventListener("click", ({ target }) => target === byId("why") && byId("why").close());
