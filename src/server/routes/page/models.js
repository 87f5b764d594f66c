// The choice of model and pocket. The empty name is the key's own pocket.
import { callJson } from "./api.js";
import { $, ask, fileName, make } from "./dom.js";

const newPocket = "+"; // which no pocket can be named

/** What the server offers to this key. */
export const session = { models: [] };

export async function loadSession() {
  Object.assign(session, await callJson("GET", "page/session"));
}

export function lastChoice() {
  return JSON.parse(localStorage.choice ?? "{}");
}

/** The nearest to a chat's choice that the server has. `name` stands for both in a request. */
export function resolveChoice(wanted) {
  const { models } = session;
  const model = models.find(({ name }) => name === wanted.model) ?? models.find(({ loaded }) => loaded) ?? models[0];
  if (!model) return null;
  const exists = !wanted.pocket || model.pockets.includes(wanted.pocket);
  const pocket = exists || session.makes_pockets ? (wanted.pocket ?? "") : "";
  const name = pocket ? `${model.name}@${pocket}` : model.name;
  const { pockets, vision } = model;
  return { model: model.name, pocket, pockets, vision, isNew: Boolean(pocket) && !exists, name };
}

function fill(select, options, value) {
  const listed = JSON.stringify(options);
  if (select.dataset.listed !== listed) {
    select.replaceChildren(...options.map(([value, label]) => make("option", { value }, label)));
  }
  select.dataset.listed = listed;
  select.value = value;
  select.hidden = options.length === 0;
}

export function showChoice(choice) {
  const named = (name) => [name, name];
  const publishers = Map.groupBy(session.models, ({ name }) => fileName(name));
  const shorten = (name) => (publishers.get(fileName(name)).length === 1 ? fileName(name) : name);
  const models = session.models.map(({ name }) => [name, shorten(name)]);
  const pockets = choice && [
    ["", session.own_pocket || "Default pocket"],
    ...[...choice.pockets, ...(choice.isNew ? [choice.pocket] : [])].map(named),
    ...(session.makes_pockets ? [[newPocket, "New pocket…"]] : []),
  ];
  fill($("model"), models, choice?.model);
  fill($("pocket"), pockets?.length > 1 || (pockets && session.own_pocket) ? pockets : [], choice?.pocket);
}

/** `listener` gets the new choice, or nothing if it stays as it was. */
export function onChoice(listener) {
  $("model").onchange = $("pocket").onchange = async () => {
    const choice = { model: $("model").value, pocket: $("pocket").value };
    if (choice.pocket === newPocket) {
      const name = await ask({
        title: "Name the new pocket",
        detail: "A pocket is a memory of its own, for a person or a team. Use letters, digits, - and _.",
        action: "Create",
        value: "",
        pattern: " *[\\w\\-]{1,64} *",
      });
      if (!name) return listener({});
      choice.pocket = name.toLowerCase();
    }
    localStorage.choice = JSON.stringify(choice);
    listener(choice);
  };
}
