// The list of a pocket's facts, by the file that they came from.
import { $, ask, button, count, fileName, hasWords, iconButton, make } from "./dom.js";

const maxShown = 200;
const maxQuoted = 20;

export async function confirmForgetting(facts, pocket) {
  const quoted = facts.slice(0, maxQuoted).map(({ text }) => text);
  if (facts.length > maxQuoted) quoted.push(`…and ${facts.length - maxQuoted} more.`);
  const title = `Forget ${facts.length === 1 ? "this fact" : count(facts.length, "fact")}?`;
  if (await ask({ title, detail: quoted.join("\n\n"), action: "Forget" })) pocket.forget(facts);
}

function factRow(fact, pocket) {
  const pin = iconButton("pin", fact.pinned ? "Unpin" : "Pin, so that it cannot be forgotten", () => pocket.pin(fact));
  const forget = iconButton("delete", "Forget", () => confirmForgetting([fact], pocket));
  pin.ariaPressed = String(fact.pinned);
  pin.disabled = pocket.isBusy;
  forget.disabled = fact.pinned;
  const title = [fact.heading, fact.source && `line ${fact.line}`, fact.date].filter(Boolean).join(" · ");
  return make("li", { className: fact.state }, make("span", { title }, fact.text), forget, pin);
}

function sourceRow(source, facts, pocket) {
  const loose = facts.filter(({ pinned }) => !pinned);
  const forget = loose.length > 1 && button(".quiet", `Forget ${loose.length}`, () => confirmForgetting(loose, pocket));
  return make("div.row.source", {}, make("h3", { title: source }, fileName(source) || "Typed"), forget);
}

export function showFacts(pocket) {
  const facts = pocket.facts ?? [];
  const found = facts.filter((fact) => hasWords(`${fact.text} ${fact.heading} ${fact.source}`, $("search").value));
  const shown = new Set(found.slice(0, maxShown));
  const sections = [...Map.groupBy(found, ({ source }) => source)].flatMap(([source, members]) => {
    const rows = members.filter((fact) => shown.has(fact)).map((fact) => factRow(fact, pocket));
    return rows.length ? [sourceRow(source, members, pocket), make("ul", {}, rows)] : [];
  });
  const needsModel = !pocket.facts && pocket.isLoaded === false;
  if (needsModel) sections.push(button(".quiet", "Load the model to list its facts", () => pocket.loadModel()));
  $("facts").replaceChildren(...sections);
  $("count").textContent = facts.length || "";
  $("search").hidden = !facts.length;

  const absence = facts.length ? "No fact matches." : "Nothing has been taught yet.";
  const more = found.length > shown.size ? `${found.length - shown.size} more; search to find them.` : "";
  $("more").textContent = pocket.facts && !found.length ? absence : more;

  const waiting = facts.filter(({ state }) => state === "waiting").length;
  $("waiting").hidden = !waiting || pocket.isBusy;
  $("waiting-note").textContent =
    `These weights have no neurons yet for ${count(waiting, "fact")}, which the next lesson carries over.`;
}
