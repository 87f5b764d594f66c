// Joins the parts of the page. The address names the open chat, as #chat=ID.
import { adoptPrintedKey } from "./api.js";
import { allowImages, attach, attachedImages, clearAttachments, isImage } from "./attachments.js";
import { Chat, chatEvents } from "./chat.js";
import { showChatList } from "./chat_list.js";
import { $, fitHeight, messageBox, showNotice } from "./dom.js";
import { canTeach, mayHaveFacts, readFiles, showMemory, startMemory } from "./memory.js";
import { lastChoice, loadSession, onChoice, resolveChoice, session, showChoice } from "./models.js";
import { editSettings, lastSettings } from "./settings.js";
import { onChangeElsewhere } from "./store.js";
import { showThread } from "./thread.js";

const narrow = matchMedia("(width < 1100px)"); // as in frame.css
const newChat = () => new Chat({ settings: lastSettings(), ...lastChoice() });
let chat = newChat();

// ---- The side panels

function showPanel(name, isOpen) {
  $(`${name}-panel`).hidden = !isOpen;
  $(`toggle-${name}`).ariaExpanded = String(isOpen);
}

function resetPanels() {
  for (const name of ["chats", "memory"]) showPanel(name, !narrow.matches && localStorage[`${name}Panel`] !== "closed");
}

for (const name of ["chats", "memory"]) {
  $(`toggle-${name}`).onclick = () => {
    const isOpen = $(`${name}-panel`).hidden;
    if (!narrow.matches) localStorage[`${name}Panel`] = isOpen ? "open" : "closed";
    showPanel(name, isOpen);
  };
}
narrow.onchange = $("shade").onclick = $("close-memory").onclick = resetPanels;
$("chats").onclick = ({ target }) => void (target.closest("a") && narrow.matches && resetPanels());
document.onkeydown = ({ key }) => void (key === "Escape" && narrow.matches && resetPanels());

// ---- The open chat

function showReplies() {
  showThread(chat, send);
  $("send").hidden = Boolean(chat.activeTurn());
  $("stop").hidden = !$("send").hidden;
}

function showAll() {
  const choice = resolveChoice(chat.record);
  showChoice(choice);
  showMemory(choice?.name);
  allowImages(Boolean(choice?.vision));
  showReplies();
  showChatList(chat.record.id, reloadChat);
  $("open-settings").classList.toggle("changed", Object.keys(chat.record.settings).length > 0);
  document.title = chat.record.title ? `${chat.record.title} · silt` : "silt";
}

function setAddress(method) {
  history[method](null, "", chat.turns.size ? `#chat=${chat.record.id}` : location.pathname);
}

/** Returns whether the question was sent. */
function send(question) {
  const choice = resolveChoice(chat.record);
  if (!choice || chat.activeTurn()) return false;
  // A pocket has no file before its first fact, and until then is the untaught model.
  const target = choice.isNew ? { model: choice.model, pocket: false } : { model: choice.name };
  Object.assign(chat.record, { model: choice.model, pocket: choice.pocket });
  chat.ask(question, target, !choice.isNew && mayHaveFacts());
  setAddress("replaceState");
  showAll();
  return true;
}

async function reloadChat() {
  const open = chat;
  if (open.turns.size && !(await open.reload()) && open === chat) {
    open.stop();
    chat = newChat();
    setAddress("replaceState");
  }
  showAll();
}

async function refreshSession() {
  try {
    await loadSession();
    showNotice(session.models.length ? "" : "No model is installed. Download one with: silt pull NAME");
  } catch (error) {
    showNotice(error.message);
  }
  showAll();
}

async function followAddress() {
  const named = new URLSearchParams(location.hash.slice(1));
  if (named.has("key")) {
    setAddress("replaceState");
    await adoptPrintedKey(named.get("key")).catch(() => {});
    return refreshSession();
  }
  chat = (named.has("chat") && (await Chat.load(named.get("chat")))) || newChat();
  return session.models.length ? showAll() : refreshSession();
}

async function changeChat(changes) {
  const changed = chat.change(changes);
  showAll();
  await changed;
}

messageBox($("question"));
$("composer").onsubmit = async (event) => {
  event.preventDefault();
  const images = await attachedImages();
  const question = $("question").value.trim();
  if (!question && !images.length) return;
  if (!send({ question, images, parent: chat.record.leaf ?? null, compare: $("compare").checked })) return;
  clearAttachments();
  $("question").value = "";
  fitHeight($("question"));
};
$("stop").onclick = () => chat.stop();
$("new-chat").onclick = () => {
  const wasSaved = chat.turns.size > 0;
  chat = newChat();
  if (wasSaved) setAddress("pushState");
  if (narrow.matches) resetPanels();
  showAll();
  $("question").focus();
};
$("open-settings").onclick = async () => {
  const settings = await editSettings(chat.record.settings);
  if (settings) changeChat({ settings });
};
$("chat-search").oninput = () => showChatList(chat.record.id, reloadChat);
onChoice(changeChat);
onChangeElsewhere(reloadChat);

// A dropped image goes with the next message, and any other file is taught.
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    const purpose = [...event.dataTransfer.items].every(isImage)
      ? "Drop images to send them with your next message."
      : canTeach() && "Drop files to read them. Nothing is taught until you say so.";
    document.body.dataset.dropping = (name === "dragover" && purpose) || "";
    if (name !== "drop") return;
    const { true: images = [], false: documents } = Object.groupBy([...event.dataTransfer.files], isImage);
    attach(images);
    if (!documents) return;
    showPanel("memory", true);
    readFiles(documents);
  });
}

// Tokens may come faster than frames.
let isFrameRequested = false;
chatEvents.addEventListener("change", () => {
  if (isFrameRequested) return;
  isFrameRequested = true;
  requestAnimationFrame(() => {
    isFrameRequested = false;
    showReplies();
  });
});
addEventListener("hashchange", followAddress);
addEventListener("storage", ({ key }) => key === "apiKey" && refreshSession());
addEventListener("focus", () => $("key-dialog").open || refreshSession());

resetPanels();
startMemory(refreshSession);
if (!narrow.matches) $("question").focus();
await followAddress();
