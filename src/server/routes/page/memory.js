// The panel for teaching, which follows the chosen pocket.
import { $, fitHeight, make, pause } from "./dom.js";
import { showFacts } from "./facts.js";
import { showLessons } from "./lessons.js";
import { session } from "./models.js";
import { Pocket } from "./pocket.js";

// Polling, in milliseconds. A stream for each tab would use up the six connections that a browser makes to a server.
const busyInterval = 500;
const idleInterval = 2000;

let pocket = null;
let refreshSession;

const listener = {
  onLessons(changed) {
    if (changed !== pocket) return;
    showLessons(pocket);
    $("toggle-memory").classList.toggle("busy", pocket.isBusy);
  },
  onFacts(changed) {
    if (changed !== pocket) return;
    showFacts(pocket);
    refreshSession(); // the first fact makes a pocket
  },
  onProblem({ message }) {
    $("problem").append(make("span", {}, `${message}\n`));
  },
};

export const canTeach = () => Boolean(pocket);

/** Whether a reply could fire a passage, and this key may see which. */
export const mayHaveFacts = () => Boolean(pocket) && pocket.facts?.length !== 0;

let pollingProblem = null;

async function poll(anyway) {
  if (document.hidden || !pocket) return;
  const error = await pocket.refresh(anyway).catch((failure) => failure);
  pollingProblem?.remove();
  if (!error || error.status === 404) return; // a lesson was dismissed meanwhile
  pollingProblem = $("problem").appendChild(make("span", {}, `${error.message}\n`));
  if (error.status) refreshSession(); // the server may have started again, with another key
}

/** `name` is that of the model and its pocket, if there is one. */
export function showMemory(name) {
  const wanted = session.teaching ? name : undefined;
  $("teaching").hidden = !wanted;
  $("needs-key").hidden = !session.needs_printed_key;
  $("teaching-off").hidden = session.teaching !== false || session.needs_printed_key;
  if (wanted === pocket?.name) return;
  pocket = wanted ? new Pocket(wanted, listener) : null;
  if (!pocket) return;
  $("problem").replaceChildren();
  listener.onLessons(pocket);
  showFacts(pocket);
  poll(true);
}

export async function readFiles(files) {
  const target = pocket;
  $("problem").replaceChildren();
  for (const file of target ? files : []) {
    const note = make("p.card.faint", {}, `Reading ${file.name}…`);
    $("lessons").before(note);
    await target.read(file);
    note.remove();
  }
}

async function teachTyped(event) {
  event.preventDefault();
  const [text, submit] = [$("lesson").value, event.target.querySelector("[type=submit]")];
  $("problem").replaceChildren();
  submit.disabled = true;
  if ((await pocket.teach(text)) && $("lesson").value === text) $("lesson").value = "";
  submit.disabled = false;
  fitHeight($("lesson"));
}

export async function startMemory(onSessionChange) {
  refreshSession = onSessionChange;
  $("teach").onsubmit = teachTyped;
  $("lesson").oninput = () => fitHeight($("lesson"));
  $("search").oninput = () => showFacts(pocket);
  $("carry").onclick = () => pocket.carry();
  $("choose").onclick = () => $("file").click();
  $("file").onchange = () => {
    readFiles([...$("file").files]);
    $("file").value = "";
  };
  addEventListener("focus", () => poll(true));
  document.addEventListener("visibilitychange", () => poll(true));
  for (;;) {
    await pause(pocket?.isBusy ? busyInterval : idleInterval);
    if (!$("key-dialog").open) await poll(false);
  }
}
