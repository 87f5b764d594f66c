// Calls to the server, and the key that they carry.
import { $, showDialog } from "./dom.js";

const storedKey = () => sessionStorage.apiKey ?? localStorage.apiKey ?? "";

function storeKey(key, storage) {
  sessionStorage.removeItem("apiKey");
  localStorage.removeItem("apiKey");
  storage.apiKey = key;
}

/** Resolves to whether one was entered. */
async function enterKey(problem) {
  $("key-problem").textContent = problem;
  const entered = await showDialog($("key-dialog"));
  if (entered) storeKey($("key").value.trim(), $("remember").checked ? localStorage : sessionStorage);
  $("key").value = "";
  return entered;
}

/**
 * Keeps the key of the address that the server printed, for every tab. No other key is taken from an address, or a
 * link could make its reader teach the sender's pocket.
 */
export async function adoptPrintedKey(key) {
  if (!/^\w+$/.test(key)) return false;
  const response = await fetch("page/session", { headers: { Authorization: `Bearer ${key}` } });
  const isPrinted = response.ok && (await response.json()).has_printed_key;
  if (isPrinted) storeKey(key, localStorage);
  return isPrinted;
}

let keyRequest = null;

/** A `body` is sent as JSON, unless it is a Blob. A failure is an Error, with a `status` if the server answered. */
export async function call(method, path, { body, query, signal } = {}) {
  const address = query ? `${path}?${new URLSearchParams(query)}` : path;
  const content = body instanceof Blob ? body : body && JSON.stringify(body);
  for (;;) {
    const key = storedKey();
    const options = { method, signal, body: content, headers: { Authorization: `Bearer ${key}` } };
    const response = await fetch(address, options).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({ error: { message: `Error ${response.status}` } }));
    if (response.status === 401) {
      if (key !== storedKey()) continue;
      keyRequest ??= enterKey(key && "That key was not accepted.").finally(() => {
        keyRequest = null;
      });
      if (await keyRequest) continue;
    }
    throw Object.assign(new Error(error.message), { status: response.status });
  }
}

export async function callJson(method, path, options) {
  return (await call(method, path, options)).json();
}

/** Yields the data of each server-sent event. */
export async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The server broke off.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}
