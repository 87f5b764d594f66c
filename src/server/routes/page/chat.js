// A chat is a tree of turns: editing a question or regenerating a reply adds a sibling, and the old branch stays.
// The chat's `leaf` is the end of the branch that is shown.
import { findFired, newReply, streamReply } from "./reply.js";
import { chatRequest } from "./settings.js";
import * as store from "./store.js";

const titleLength = 80;
const savingInterval = 1000; // milliseconds, while a reply streams

// The turns that this tab is working on, by id. They go on while another chat is open.
const live = new Map();

/** Has "change" events, for any chat and any reply. */
export const chatEvents = new EventTarget();
const announce = () => chatEvents.dispatchEvent(new Event("change"));

function userMessage({ question, images }) {
  if (!images?.length) return { role: "user", content: question };
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: question ? [...parts, { type: "text", text: question }] : parts };
}

export class Chat {
  turns = new Map();

  /** `record` has the settings and the choice of model, and is saved with the first question. */
  constructor(record) {
    this.record = { id: store.newId(), ...record };
  }

  static async load(id) {
    const chat = new Chat({ id });
    return (await chat.reload()) ? chat : null;
  }

  /** Returns whether it still exists. A turn that has not changed stays the same object. */
  async reload() {
    const [record, turns] = await Promise.all([store.loadChat(this.record.id), store.loadTurns(this.record.id)]);
    if (!record) return false;
    for (const saved of turns) {
      const known = this.turns.get(saved.id);
      this.turns.set(saved.id, live.get(saved.id)?.turn ?? (known?.revision >= saved.revision ? known : saved));
    }
    this.record = { ...record, leaf: this.activeTurn()?.id ?? record.leaf };
    return true;
  }

  async change(changes) {
    Object.assign(this.record, changes);
    announce();
    await store.changeChat(this.record.id, changes);
  }

  branch(leaf = this.record.leaf) {
    const turns = [];
    for (let turn = this.turns.get(leaf); turn; turn = this.turns.get(turn.parent)) turns.push(turn);
    return turns.reverse();
  }

  /** Oldest first. */
  childrenOf(parent) {
    return [...this.turns.values()].filter((turn) => turn.parent === parent).sort((a, b) => a.created - b.created);
  }

  showBranchOf(turn) {
    const newest = this.childrenOf(turn.id).at(-1);
    return newest ? this.showBranchOf(newest) : this.change({ leaf: turn.id });
  }

  /** The one that this tab is generating. */
  activeTurn() {
    const isActive = ({ turn }) => turn.chat === this.record.id && turn.replies.some((r) => r.state === "streaming");
    return [...live.values()].find(isActive)?.turn;
  }

  stop() {
    live.get(this.activeTurn()?.id)?.controller.abort();
  }

  #requests(turn, target) {
    const asked = userMessage(turn);
    if (turn.compare) {
      // On its own and without chance, so that the facts are the only difference.
      const { system, max_tokens = 1024 } = this.record.settings;
      const request = { ...target, ...chatRequest({ system, max_tokens, temperature: 0, thinking: "off" }, [asked]) };
      return [request, { ...request, pocket: false }];
    }
    const earlier = this.branch(turn.parent).flatMap((before) => {
      const [{ content, reasoning }] = before.replies;
      const answer = { role: "assistant", content, reasoning_content: reasoning };
      return content ? [userMessage(before), answer] : [];
    });
    return [{ ...target, ...chatRequest(this.record.settings, [...earlier, asked]) }];
  }

  /**
   * `parent` is the id of the turn before, or null. `target` has the request's fields that choose the model and the
   * pocket. With `traced` it also finds the passages that fired.
   */
  async ask({ question, images, parent, compare }, target, traced) {
    const replies = compare ? [newReply("With the facts"), newReply("Without")] : [newReply()];
    const [id, created, model] = [store.newId(), Date.now(), target.model];
    const turn = { id, chat: this.record.id, parent, created, question, images, compare, model, replies, revision: 0 };
    const requests = this.#requests(turn, target);
    const controller = new AbortController();
    if (!this.turns.size) {
      this.record.title = [...question.replace(/\s+/g, " ")].slice(0, titleLength).join("") || "An image";
      store.addChat(this.record);
    }
    this.turns.set(id, turn);
    live.set(id, { turn, controller });
    store.saveTurn(turn);
    this.change({ leaf: id, updated: created });

    const saving = setInterval(() => store.saveTurn(turn), savingInterval);
    await Promise.all(replies.map((reply, at) => streamReply(reply, requests[at], controller.signal, announce)));
    clearInterval(saving);
    await store.saveTurn(turn);
    if (traced && replies[0].state !== "failed" && replies[0].content) {
      await findFired(replies[0], requests[0]);
      await store.saveTurn(turn);
    }
    live.delete(id);
    announce();
  }

  asMarkdown() {
    const sections = this.branch().flatMap(({ question, images = [], model, replies }) => [
      ["## You", ...images.map((url) => `![An image](${url})`), question].join("\n\n"),
      ...replies.map(({ label, content }) => `## ${label || model}\n\n${content.trim()}`),
    ]);
    return `${[`# ${this.record.title}`, ...sections].join("\n\n")}\n`;
  }
}
