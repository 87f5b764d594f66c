// Shows the open branch of a chat.
import { thumbnail } from "./attachments.js";
import { $, button, copyButton, count, fileName, fitHeight, iconButton, make, messageBox, setChildren } from "./dom.js";
import { markdownView } from "./markdown.js";

const followingDistance = 60; // pixels from the end, within which the view follows a reply
const endings = { streaming: "Unfinished", stopped: "Stopped", "cut off": "Cut off" };

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function firedView(facts) {
  const row = ({ text, source, line }) =>
    make("li", {}, text, source ? make("cite", { title: source }, `${fileName(source)}:${line}`) : null);
  const summary = make("summary", {}, `${count(facts.length, "taught passage")} fired`);
  return make("details.fired", { open: true }, summary, make("ul", {}, facts.map(row)));
}

function footnoteOf({ state, tokens, speed, fired }) {
  const notes = [
    endings[state],
    tokens && count(tokens, "token"),
    speed > 0 && `${speed.toFixed(speed < 10 ? 1 : 0)} a second`,
    fired?.length === 0 && "no taught passage fired",
  ];
  return notes.filter(Boolean).join(" · ");
}

function replyView(reply, model, tools) {
  const thought = make("p");
  const reasoning = make("details.reasoning", {}, make("summary", {}, "Reasoning"), thought);
  const [answer, error, footnote] = [make("div.answer"), make("p.error"), make("span.footnote", { title: model })];
  const copy = copyButton(() => reply.content.trim());
  const label = reply.label ? make("h3.label", {}, reply.label) : null;
  const toolbar = make("div.tools", {}, copy, tools, footnote);
  const node = make("article.reply", {}, label, reasoning, answer, error, toolbar);
  const showMarkdown = markdownView(answer);
  let shownTree;
  const update = (isActive) => {
    node.ariaBusy = String(isActive && reply.state === "streaming");
    reasoning.hidden = !reply.reasoning.trim();
    setText(thought, reply.reasoning.trim());
    if (shownTree !== reply.tree) showMarkdown(reply.tree);
    shownTree = reply.tree;
    if (reply.fired?.length && !node.querySelector(".fired")) error.before(firedView(reply.fired));
    setText(error, reply.error ?? "");
    setText(footnote, footnoteOf(reply));
  };
  return { node, update };
}

function editorView(question, onSend, onCancel) {
  const text = messageBox(make("textarea", { value: question, required: true, rows: 1, ariaLabel: "Edited message" }));
  const buttons = [button(".quiet", "Cancel", onCancel), make("button", {}, "Send")];
  const form = make("form.editor.box", {}, text, make("div.row", {}, make("span.spacer"), buttons));
  form.onkeydown = (event) => void (event.key === "Escape" && onCancel());
  form.onsubmit = (event) => {
    event.preventDefault();
    if (text.value.trim()) onSend(text.value.trim());
  };
  return { form, text };
}

function turnView(chat, turn, send) {
  const siblings = () => chat.childrenOf(turn.parent);
  const step = (by) => chat.showBranchOf(siblings()[siblings().indexOf(turn) + by]);
  const previous = iconButton("previous", "Previous version", () => step(-1));
  const next = iconButton("next", "Next version", () => step(1));
  const place = make("span");
  const pager = make("span.pager", {}, previous, place, next);
  const again = iconButton("again", "Regenerate", () => send(turn));
  const edit = iconButton("edit", "Edit", () => {
    const close = () => form.replaceWith(asked);
    const { form, text } = editorView(turn.question, (question) => send({ ...turn, question }) && close(), close);
    asked.replaceWith(form);
    fitHeight(text);
    text.focus();
  });
  const copy = copyButton(() => turn.question);
  const pictures = turn.images?.length ? make("div.pictures", {}, turn.images.map(thumbnail)) : null;
  const words = make("div.question", {}, pictures, turn.question);
  const asked = make("div.asked", {}, words, make("div.tools", {}, copy, edit));
  const replies = turn.replies.map((reply, at) => replyView(reply, turn.model, at === 0 ? [again, pager] : []));
  const nodes = replies.map(({ node }) => node);
  const update = (active) => {
    const all = siblings();
    const at = all.indexOf(turn);
    pager.hidden = all.length < 2;
    setText(place, `${at + 1}/${all.length}`);
    again.disabled = edit.disabled = Boolean(active);
    previous.disabled = Boolean(active) || at === 0;
    next.disabled = Boolean(active) || at === all.length - 1;
    for (const reply of replies) reply.update(active === turn);
  };
  return { node: make("section.turn", {}, asked, turn.compare ? make("div.pair", {}, nodes) : nodes), update };
}

const views = new WeakMap(); // by turn
let shownLeaf;

/** `send` takes a question with its parent, and returns whether it was sent. */
export function showThread(chat, send) {
  const scroller = $("scroller");
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < followingDistance;
  const active = chat.activeTurn();
  const nodes = chat.branch().map((turn) => {
    if (views.get(turn)?.chat !== chat) views.set(turn, { chat, ...turnView(chat, turn, send) });
    views.get(turn).update(active);
    return views.get(turn).node;
  });
  const isOtherChat = !chat.turns.has(shownLeaf);
  setChildren($("turns"), nodes);
  if (isAtEnd || isOtherChat || (active && active.id !== shownLeaf)) scroller.scrollTop = scroller.scrollHeight;
  shownLeaf = chat.record.leaf;
}
