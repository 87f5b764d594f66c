// The chat and the facts. Text from the model or a user only ever becomes text nodes.
const $ = (id) => document.getElementById(id);
const mostFactsShown = 200;
const largestFile = 16e6;

function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// ---- The server

let keyRequest = null;

function askForKey() {
  keyRequest ??= new Promise((resolve) => {
    $("key-problem").textContent = sessionStorage.apiKey ? "That key was not accepted." : "";
    $("key-dialog").showModal();
    $("key-dialog").onclose = () => keyRequest && $("key-dialog").showModal();
    $("key-form").onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.apiKey = $("key").value.trim();
      keyRequest = null;
      $("key-form").reset();
      $("key-dialog").close();
      resolve();
    };
  });
  return keyRequest;
}

async function call(method, path, body, signal) {
  for (;;) {
    const headers = { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.apiKey ?? ""}` };
    const response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
    if (response.ok) return response;
    if (response.status !== 401) throw new Error((await response.json()).error.message);
    await askForKey();
  }
}

// Yields each server-sent event as [name, data].
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the server broke off");
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const field = (name) => block.split("\n").find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      if (field("data") === "[DONE]") return;
      if (field("data")) yield [field("event"), JSON.parse(field("data"))];
    }
  }
}

// ---- The chat

let conversation = [];
let talking = null;

// Code blocks, code and bold. Links and pictures are left as they are written.
function formatted(text) {
  return text.split(/^```.*\n?/m).flatMap((part, index) => {
    if (index % 2) return make("pre", "", part);
    return part.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((piece, place) => {
      if (place % 2 === 0) return piece;
      return piece[0] === "`" ? make("code", "", piece.slice(1, -1)) : make("strong", "", piece.slice(2, -2));
    });
  });
}

// Streams a reply into a new element of `parent`, and returns it as a message.
async function reply(parent, title, request) {
  const thought = make("p", "");
  const reasoning = make("details", "reasoning", make("summary", "", "Reasoning"), thought);
  const answer = make("div", "answer");
  const footnote = make("p", "footnote");
  const node = make("article", "reply", title ? make("h3", "", title) : "", reasoning, answer, footnote);
  const message = { role: "assistant", content: "", reasoning_content: "" };
  reasoning.hidden = true;
  node.ariaBusy = "true";
  parent.append(node);
  let started;
  try {
    const response = await call("POST", "v1/chat/completions", { ...request, stream: true }, talking.signal);
    for await (const [, { choices, usage, error }] of events(response)) {
      if (error) throw new Error(error.message);
      const scroller = $("scroller");
      const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
      const { delta, finish_reason: finish } = choices[0];
      if (delta.content || delta.reasoning_content) started ??= performance.now();
      if (delta.reasoning_content) thought.textContent = message.reasoning_content += delta.reasoning_content;
      if (delta.content) answer.replaceChildren(...formatted((message.content += delta.content)));
      reasoning.hidden = !message.reasoning_content;
      if (usage) {
        const speed = (1000 * (usage.completion_tokens - 1)) / (performance.now() - started);
        const notes = [`${usage.completion_tokens} tokens`, speed > 0 && `${speed.toFixed(0)} a second`];
        footnote.textContent = [...notes, finish === "length" && "cut off"].filter(Boolean).join(" · ");
      }
      if (following) scroller.scrollTop = scroller.scrollHeight;
    }
  } catch (error) {
    node.append(error.name === "AbortError" ? make("p", "footnote", "Stopped") : make("p", "error", error.message));
  }
  node.ariaBusy = "false";
  return message;
}

function setTalking(controller) {
  talking = controller;
  $("send").hidden = Boolean(talking);
  $("stop").hidden = !talking;
}

async function ask(text) {
  const question = { role: "user", content: text };
  const turns = conversation;
  setTalking(new AbortController());
  $("turns").append(make("div", "question", text));
  let replies;
  if ($("compare").checked) {
    // On its own and without chance, so that the facts are the only difference.
    const request = { messages: [question], temperature: 0, max_tokens: 1024, enable_thinking: false };
    const pair = $("turns").appendChild(make("div", "pair"));
    replies = [reply(pair, "With the facts", request), reply(pair, "Without", { ...request, pocket: false })];
  } else {
    replies = [reply($("turns"), "", { messages: [...turns, question] })];
  }
  $("scroller").scrollTop = $("scroller").scrollHeight;
  const [message] = await Promise.all(replies);
  if (message.content) turns.push(question, message);
  setTalking(null);
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = $("question").value.trim();
  if (!text || talking) return;
  $("question").value = "";
  ask(text);
};
$("question").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("stop").onclick = () => talking.abort();
$("new-chat").onclick = () => {
  talking?.abort();
  conversation = [];
  $("turns").replaceChildren();
  $("question").focus();
};

// ---- The facts

let facts = [];
let changing = null;

function showFacts() {
  const words = $("search").value.toLowerCase().split(/\s+/);
  const found = facts.filter((fact) => words.every((word) => fact.text.toLowerCase().includes(word)));
  const rows = found.slice(0, mostFactsShown).map((fact) => {
    const pin = make("button", "quiet", fact.pinned ? "Pinned" : "Pin");
    const forget = make("button", "quiet", "Forget");
    pin.ariaPressed = String(fact.pinned);
    pin.disabled = Boolean(changing);
    forget.disabled = fact.pinned || Boolean(changing);
    pin.onclick = () => change(() => call("POST", `v1/slide/facts/${fact.id}/pin`, { pinned: !fact.pinned }));
    forget.onclick = () => change(async () => follow(await call("DELETE", `v1/slide/fact/${fact.id}`)));
    return make("li", "", make("span", "", fact.text), pin, forget);
  });
  $("facts").replaceChildren(...rows);
  $("count").textContent = facts.length || "";
  $("more").textContent = found.length > rows.length ? `${found.length - rows.length} more; search to find them.` : "";
  if (!found.length) $("more").textContent = facts.length ? "No fact matches." : "Nothing has been taught yet.";
}

async function loadFacts() {
  facts = (await (await call("GET", "v1/slide/graph")).json()).facts;
  showFacts();
}

function showProblem(error) {
  $("problem").textContent = error.name === "AbortError" ? "Cancelled." : error.message;
}

// Shows the events of a lesson or of forgetting, and returns whether anything was saved.
async function follow(response) {
  const rows = new Map();
  let saved = false;
  const mark = (id, state, reason) => {
    rows.get(id).className = state.toLowerCase();
    rows.get(id).firstChild.textContent = state;
    if (reason) rows.get(id).append(make("p", "faint", reason));
  };
  for await (const [name, data] of events(response)) {
    if (name === "failed") throw new Error(data.message);
    if (name === "fact" && !rows.has(data.id)) {
      rows.set(data.id, $("verdicts").appendChild(make("li", "", make("b", "", "…"), data.text)));
    }
    if (name === "learned") mark(data.id, data.recalled ? "Learned" : "Missed", data.message);
    if (name === "forgot") mark(data.id, "Forgotten");
    if (name === "saved") saved = data.saved;
    if (name === "progress") {
      $("phase").textContent = data.phase;
      $("bar").value = data.at / Math.max(data.of, 1);
    }
  }
  return saved;
}

function setChanging(controller) {
  changing = controller;
  $("teaching").disabled = Boolean(changing);
  $("progress").hidden = !changing;
  showFacts();
}

// One change at a time. Only a lesson can be cancelled.
async function change(work, cancellable = false) {
  if (changing) return;
  setChanging(new AbortController());
  $("verdicts").replaceChildren();
  $("problem").textContent = "";
  $("phase").textContent = "starting";
  $("bar").removeAttribute("value");
  $("cancel").hidden = !cancellable;
  await work().catch(showProblem);
  await loadFacts().catch(showProblem);
  setChanging(null);
}

async function teach(text, source) {
  return follow(await call("POST", "v1/slide/learn", { text, source }, changing.signal));
}

function teachFile(file) {
  if (!file || $("teaching").disabled) return;
  change(async () => {
    if (!/\.(txt|md|csv|tsv|jsonl)$/i.test(file.name)) throw new Error("Use a .txt, .md, .csv, .tsv or .jsonl file.");
    if (file.size > largestFile) throw new Error(`${file.name} is larger than ${largestFile / 1e6} MB; split it up.`);
    const bytes = await file.arrayBuffer();
    let text;
    try {
      text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    } catch {
      throw new Error(`${file.name} is not UTF-8 text; save it as UTF-8.`);
    }
    await teach(text, file.name);
  }, true);
}

$("teach").onsubmit = (event) => {
  event.preventDefault();
  change(async () => (await teach($("lesson").value)) && $("teach").reset(), true);
};
$("cancel").onclick = () => changing.abort();
$("search").oninput = showFacts;
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  teachFile($("file").files[0]);
  $("file").value = "";
};
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") teachFile(event.dataTransfer.files[0]);
  });
}

try {
  const [model] = (await (await call("GET", "v1/models")).json()).data;
  $("model").textContent = `${model.id} · ${model.device}`;
  $("teaching").disabled = $("search").disabled = !model.teaching;
  $("teaching-off").hidden = model.teaching;
  if (model.teaching) {
    window.onfocus = () => loadFacts().catch(showProblem);
    await loadFacts();
  }
} catch (error) {
  showProblem(error);
}
