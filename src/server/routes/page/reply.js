// Generates a reply. Its state is "streaming", and then "done", "cut off", "stopped" or "failed".
import { call, callJson, readEvents } from "./api.js";
import { MarkdownParser } from "./markdown.js";

export function newReply(label = "") {
  return { label, state: "streaming", content: "", reasoning: "", tree: [], parsed: 0 };
}

export async function streamReply(reply, request, signal, onChange) {
  const parser = new MarkdownParser(reply, onChange);
  let started;
  let state = "done";
  try {
    const response = await call("POST", "v1/chat/completions", { body: { ...request, stream: true }, signal });
    for await (const { choices, usage, error } of readEvents(response)) {
      if (error) throw new Error(error.message);
      const { delta, finish_reason: finish } = choices[0];
      if (delta.content || delta.reasoning_content) started ??= performance.now();
      reply.content += delta.content ?? "";
      reply.reasoning += delta.reasoning_content ?? "";
      if (finish === "length") state = "cut off";
      if (usage) {
        reply.tokens = usage.completion_tokens;
        reply.speed = (1000 * (reply.tokens - 1)) / (performance.now() - started);
      }
      if (delta.content) parser.catchUp();
      else onChange();
    }
  } catch (error) {
    state = signal.aborted ? "stopped" : "failed";
    if (!signal.aborted) reply.error = error.message;
  }
  await parser.catchUp();
  reply.state = state;
  onChange();
}

/** Notes which taught passages the request's last message fires. */
export async function findFired(reply, { model, messages, enable_thinking }) {
  try {
    reply.fired = (await callJson("POST", "v1/slide/fired", { body: { model, messages, enable_thinking } })).facts;
  } catch (error) {
    reply.error = `Which passages fired is not known: ${error.message}`;
  }
}
