// A card for each lesson: what was read, then its progress, then what was learned and what may be outdated.
import { $, button, count, fileName, iconButton, make, setChildren } from "./dom.js";
import { confirmForgetting } from "./facts.js";

const rowsAtOnce = 200;
const titles = { carry: "Carrying facts over", forget: "Forgetting" };

export const isActive = ({ state }) => state === "waiting" || state === "running";

function duration(seconds) {
  if (seconds < 55) return count(Math.max(5 * Math.round(seconds / 5), 5), "second");
  return seconds < 5400 ? count(Math.round(seconds / 60), "minute") : count(Math.round(seconds / 3600), "hour");
}

function longList(items, makeRow) {
  const list = make("ul");
  const extend = (from) => {
    list.append(...items.slice(from, from + rowsAtOnce).map((item, at) => makeRow(item, from + at)));
    if (items.length <= from + rowsAtOnce) return;
    const showMore = () => {
      list.lastChild.remove();
      extend(from + rowsAtOnce);
    };
    list.append(make("li", {}, button(".quiet", "Show more", showMore)));
  };
  extend(0);
  return items.length ? list : null;
}

function placeOf(line) {
  return line > 0 && make("small.place", { title: "Its line; in a PDF its page, in a docx its paragraph" }, line);
}

function skippedView({ skipped, skipped_count: total }) {
  const row = ({ line, text, reason }) =>
    make("li.row", {}, make("div", {}, text, make("small", {}, reason)), placeOf(line));
  const summary = make("summary", {}, `${count(total, "line")} skipped`);
  return total ? make("details.skipped", {}, summary, longList(skipped, row)) : null;
}

function readingView(lesson, pocket) {
  const { passages, seconds, preparation_seconds: preparation } = lesson.details;
  const fresh = passages.filter(({ known }) => !known).length;
  const leftOut = new Set();
  const start = button(".start", "", () => pocket.start(lesson, [...leftOut]));
  const time = make("p.faint");
  const recount = () => {
    const chosen = fresh - leftOut.size;
    const first = pocket.facts?.length ? "" : `, and ${duration(preparation)} more for a model’s first lesson`;
    start.textContent = fresh ? `Teach ${count(chosen, "passage")}` : "Look for facts that left it";
    start.disabled = leftOut.size === passages.length;
    time.textContent = chosen ? `About ${duration((seconds * chosen) / fresh)}${first}.` : "";
  };
  const row = ({ text, heading, line, known }, index) => {
    const onchange = ({ target }) => {
      leftOut[target.checked ? "delete" : "add"](index);
      recount();
    };
    const box = make("input", { type: "checkbox", checked: true, disabled: known, onchange });
    const note = make("small", {}, [heading, known && "already taught"].filter(Boolean).join(" · "));
    const words = make("div.spacer", {}, make("span", {}, text), note);
    return make("li.passage", {}, make("label", {}, box, words, placeOf(line)));
  };
  recount();
  const known = fresh < passages.length ? `, of which ${fresh} new` : "";
  const skipped = skippedView(lesson.details);
  if (skipped) skipped.open = !passages.length;
  const read = make("p.faint", {}, `Read as ${count(passages.length, "passage")}${known}.`);
  return [read, longList(passages, row), skipped, time, passages.length > 0 && start];
}

// The facts stay until the user says otherwise. That one is outdated is a guess, so each must be ticked.
function offerView(kind, note, ids, pocket) {
  const facts = ids.map((id) => pocket.factsById.get(id)).filter((fact) => fact && !fact.pinned);
  const checked = kind === "departed";
  const chosen = new Set(checked ? facts : []);
  const forget = button("", "Forget those ticked", () => confirmForgetting([...chosen], pocket));
  forget.disabled = !checked;
  const row = (fact) => {
    const onchange = ({ target }) => {
      chosen[target.checked ? "add" : "delete"](fact);
      forget.disabled = !chosen.size;
    };
    return make("li", {}, make("label", {}, make("input", { type: "checkbox", checked, onchange }), fact.text));
  };
  return facts.length ? make(`div.offer.${kind}`, {}, make("p", {}, note), longList(facts, row), forget) : null;
}

function outcomeView({ details }, pocket) {
  const learned = details.learned.map((id) => pocket.factsById.get(id)).filter(Boolean);
  const row = ({ text, reason }) => {
    const verdict = make("b", {}, reason ? "Missed" : "Learned");
    return make(reason ? "li.missed" : "li.learned", {}, verdict, text, reason && make("small", {}, reason));
  };
  const missed = details.missed.length ? ` and missed ${details.missed.length}` : "";
  return [
    make("p.faint", {}, `Learned ${count(details.learned.length, "passage")}${missed}.`),
    offerView("outdated", "These older facts may be outdated now. They were kept.", details.outdated, pocket),
    offerView("departed", "These facts are no longer in the file. They were kept.", details.departed, pocket),
    longList([...details.missed, ...learned], row),
    skippedView(details),
  ];
}

function bodyOf(lesson, pocket) {
  if (isActive(lesson)) return [make("p.faint.status"), make("progress", { ariaLabel: "Progress" })];
  if (lesson.state === "read") return readingView(lesson, pocket);
  if (lesson.state === "done") return outcomeView(lesson, pocket);
  const cancelled = make("p.faint", {}, "Cancelled. What it had saved is kept.");
  const again = lesson.can_start && button(".start", "Try again", () => pocket.start(lesson, []));
  return [lesson.state === "failed" ? make("p.error", {}, lesson.message) : cancelled, again];
}

function lessonCard(lesson, pocket) {
  const title = titles[lesson.kind] ?? (fileName(lesson.source) || lesson.opening || "Typed text");
  const end = () => pocket.end(lesson);
  const cancel = lesson.kind !== "forget" && button(".quiet.cancel", "Cancel", end);
  const close = isActive(lesson) ? cancel : iconButton("close", "Dismiss", end);
  const head = make("div.row", {}, make("h3", { title }, title), close);
  return make(`section.card.lesson.${lesson.state}`, {}, head, bodyOf(lesson, pocket));
}

function showProgress(card, { state, phase, at, of }) {
  const share = state === "running" && at > 0 ? at / of : null;
  const doing = state === "waiting" ? "waiting for its turn" : phase;
  card.querySelector(".status").textContent = share ? `${doing} · ${Math.floor(100 * share)}%` : doing;
  if (share) card.querySelector("progress").value = share;
  else card.querySelector("progress").removeAttribute("value");
}

let cards = new Map(); // by id

export function showLessons(pocket) {
  const entries = pocket.lessons.map((lesson) => {
    const old = cards.get(lesson.id);
    const facts = lesson.state === "done" ? pocket.facts : null;
    const isSame = old?.state === lesson.state && old.facts === facts && old.pocket === pocket;
    const card = isSame ? old : { state: lesson.state, facts, pocket, node: lessonCard(lesson, pocket) };
    if (isActive(lesson)) showProgress(card.node, lesson);
    return [lesson.id, card];
  });
  cards = new Map(entries);
  setChildren($("lessons"), entries.map(([, { node }]) => node).reverse());
}
