// Saved chats, in the browser's IndexedDB. A turn is a record of its own, so two tabs never overwrite each other's.
import { showNotice } from "./dom.js";

const otherTabs = new BroadcastChannel("chats");

const database = new Promise((resolve, reject) => {
  const request = indexedDB.open("silt", 1);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("chats", { keyPath: "id" });
    request.result.createObjectStore("turns", { keyPath: "id" }).createIndex("chat", "chat");
  };
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

// Resolves to the result of the request that `work` returns, or to nothing after a failure.
async function transact(mode, work) {
  try {
    const transaction = (await database).transaction(["chats", "turns"], mode);
    const request = work(transaction.objectStore("chats"), transaction.objectStore("turns"));
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    if (mode === "readwrite") otherTabs.postMessage("changed");
    return request.result;
  } catch (error) {
    showNotice(`This browser cannot save chats: ${error.message}`);
  }
}

function then(request, next) {
  request.onsuccess = () => next(request.result);
  return request;
}

export function newId() {
  return crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
}

export const loadChats = async () => (await transact("readonly", (chats) => chats.getAll())) ?? [];

export const loadChat = (id) => transact("readonly", (chats) => chats.get(id));

/** Those of one chat, or of all. */
export async function loadTurns(chatId) {
  return (await transact("readonly", (_, turns) => turns.index("chat").getAll(chatId))) ?? [];
}

export const addChat = (chat) => transact("readwrite", (chats) => chats.put(chat));

// Neither of these brings back a chat that another tab has deleted.

export function changeChat(id, changes) {
  return transact("readwrite", (chats) => then(chats.get(id), (chat) => chat && chats.put({ ...chat, ...changes })));
}

export function saveTurn(turn) {
  turn.revision++;
  return transact("readwrite", (chats, turns) => then(chats.count(turn.chat), (found) => found && turns.put(turn)));
}

export function deleteChat(id) {
  return transact("readwrite", (chats, turns) => {
    chats.delete(id);
    return then(turns.index("chat").getAllKeys(id), (keys) => keys.map((key) => turns.delete(key)));
  });
}

export function onChangeElsewhere(listener) {
  otherTabs.addEventListener("message", listener);
}
