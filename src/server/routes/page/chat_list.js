// The list of saved chats.
import { Chat } from "./chat.js";
import { $, ask, hasWords, iconButton, make } from "./dom.js";
import * as store from "./store.js";

const day = 24 * 60 * 60 * 1000;

function periodOf(time) {
  const before = new Date().setHours(0, 0, 0, 0) - time;
  if (before <= 0) return "Today";
  if (before <= day) return "Yesterday";
  if (before <= 7 * day) return "Past week";
  return new Date(time).toLocaleDateString("en", { month: "long", year: "numeric" });
}

async function download({ id, title }) {
  const href = URL.createObjectURL(new Blob([(await Chat.load(id)).asMarkdown()], { type: "text/markdown" }));
  make("a", { href, download: `${title}.md` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function chatRow(record, isOpen, onChange) {
  const { id, title } = record;
  const rename = async () => {
    const renamed = await ask({ title: "Rename this chat", action: "Rename", value: title });
    if (renamed) await store.changeChat(id, { title: renamed }).then(onChange);
  };
  const remove = async () => {
    if (!(await ask({ title: "Delete this chat?", detail: title, action: "Delete" }))) return;
    new Chat(record).stop();
    await store.deleteChat(id).then(onChange);
  };
  return make(
    "li",
    {},
    make("a", { href: `#chat=${id}`, title, ariaCurrent: isOpen ? "page" : null }, title),
    iconButton("edit", "Rename", rename),
    iconButton("download", "Download as Markdown", () => download(record)),
    iconButton("delete", "Delete", remove),
  );
}

async function findChats(query) {
  const chats = (await store.loadChats()).sort((a, b) => b.updated - a.updated);
  if (!query) return chats;
  const textOf = ({ question, replies }) => [question, ...replies.map(({ content }) => content)].join("\n");
  const found = new Set((await store.loadTurns()).filter((turn) => hasWords(textOf(turn), query)).map((t) => t.chat));
  return chats.filter(({ id, title }) => found.has(id) || hasWords(title, query));
}

let latest = 0;
let shown;

/** `onChange` is called after a chat has been renamed or deleted. */
export async function showChatList(openId, onChange) {
  const [call, query] = [++latest, $("chat-search").value.trim()];
  const chats = await findChats(query);
  const listing = JSON.stringify([
    openId,
    query,
    chats.map(({ id, title, updated }) => [id, title, periodOf(updated)]),
  ]);
  if (call !== latest || listing === shown) return;
  shown = listing;
  const periods = Map.groupBy(chats, ({ updated }) => periodOf(updated));
  const rows = [...periods].flatMap(([period, records]) => [
    make("li.period", {}, period),
    ...records.map((record) => chatRow(record, record.id === openId, onChange)),
  ]);
  $("chats").replaceChildren(...rows);
  const absence = query ? "No chat matches." : "Your chats will be saved here, in this browser.";
  $("no-chats").textContent = chats.length ? "" : absence;
}
