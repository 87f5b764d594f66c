// The system prompt and sampling. Settings are the dialog's fields that are not empty, as they were typed.
import { $, showDialog } from "./dom.js";

export function lastSettings() {
  return JSON.parse(localStorage.settings ?? "{}");
}

/** Resolves to the new settings, or to false. */
export async function editSettings(settings) {
  for (const field of $("settings").querySelectorAll("[name]")) field.value = settings[field.name] ?? "";
  if (!(await showDialog($("settings-dialog")))) return false;
  const edited = Object.fromEntries([...new FormData($("settings"))].filter(([, value]) => value.trim()));
  localStorage.settings = JSON.stringify(edited);
  return edited;
}

export function chatRequest({ system, thinking, ...sampling }, messages) {
  return {
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    enable_thinking: thinking ? thinking === "on" : undefined,
    ...Object.fromEntries(Object.entries(sampling).map(([name, value]) => [name, Number(value)])),
  };
}
