// Shows a text that may still be growing as Markdown. The server parses it, and sends a tree of elements.
import { callJson } from "./api.js";
import { copyButton, make, pause, setChildren } from "./dom.js";

const plainTags = new Set("p h1 h2 h3 h4 h5 h6 blockquote hr br em strong del code tr".split(" "));
const minPause = 50; // milliseconds between two parses

function buildCode(language, children) {
  const code = make("pre", {}, children);
  const copy = copyButton(() => code.textContent.replace(/\n$/, ""));
  return make("div.code", {}, make("div.tools", {}, make("span", {}, language), copy), code);
}

// No tag and no attribute's name is taken from the tree unchecked.
function build(node) {
  if (typeof node === "string") return document.createTextNode(node);
  const [tag, attributes, ...rest] = node;
  const children = rest.map(build);
  switch (tag) {
    case "pre":
      return buildCode(attributes.language, children);
    case "table":
      return make("div.table", {}, make("table", {}, children));
    case "a": {
      const { href } = attributes;
      return make("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
    }
    case "ul":
    case "ol":
      return make(tag, { className: attributes.tight ? "tight" : "", start: attributes.start }, children);
    case "li": {
      const { checked } = attributes;
      const box = checked !== undefined && make("input", { type: "checkbox", checked, disabled: true });
      return make("li", {}, box, children);
    }
    case "span":
    case "td":
    case "th":
      return make(tag, { className: attributes.class ?? "" }, children);
    default:
      return make(plainTags.has(tag) ? tag : "span", {}, children);
  }
}

/** Keeps `reply.tree` up with `reply.content`. Without an answer from the server the text is shown as it is. */
export class MarkdownParser {
  #running = null;

  constructor(reply, onChange) {
    this.reply = reply;
    this.onChange = onChange;
  }

  /** Resolves when the tree is that of the whole text. */
  catchUp() {
    this.#running ??= this.#run().finally(() => {
      this.#running = null;
    });
    return this.#running;
  }

  async #run() {
    const { reply } = this;
    while (reply.parsed !== reply.content.length) {
      const [text, started] = [reply.content, performance.now()];
      const plain = { tree: [["p", {}, text]] };
      reply.tree = (await callJson("POST", "page/markdown", { body: { text } }).catch(() => plain)).tree;
      reply.parsed = text.length;
      this.onChange();
      if (reply.state === "streaming") await pause(Math.max(minPause, 2 * (performance.now() - started)));
    }
  }
}

/** Returns a function that shows a tree in `parent`, and builds only the blocks that have changed. */
export function markdownView(parent) {
  let shown = [];
  return (tree) => {
    shown = tree.map((block, index) => {
      const source = JSON.stringify(block);
      return shown[index]?.source === source ? shown[index] : { source, node: build(block) };
    });
    setChildren(
      parent,
      shown.map(({ node }) => node),
    );
  };
}
