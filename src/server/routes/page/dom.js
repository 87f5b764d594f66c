// Elements and dialogs. Text from a model, a file or a user only ever becomes text nodes.

export const $ = (id) => document.getElementById(id);

/** `kind` is a tag with its classes, as in "p.faint". Children that are false, null or undefined are left out. */
export function make(kind, properties = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes);
  for (const child of children.flat()) {
    if (child !== false && child != null) node.append(child);
  }
  return node;
}

function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS($("icons").namespaceURI, tag));
  use.setAttribute("href", `#icon-${name}`);
  svg.ariaHidden = "true";
  svg.append(use);
  return svg;
}

export function button(kind, label, onclick) {
  return make(`button${kind}`, { type: "button", onclick }, label);
}

export function iconButton(name, label, onclick) {
  return Object.assign(button(`.icon.${name}`, icon(name), onclick), { title: label, ariaLabel: label });
}

// A page that comes over plain HTTP from another machine has no navigator.clipboard.
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  document.execCommand("copy");
}

export function copyButton(getText) {
  const node = iconButton("copy", "Copy", async () => {
    await copy(getText());
    node.replaceChildren(icon("check"));
    setTimeout(() => node.replaceChildren(icon("copy")), 1500);
  });
  return node;
}

/** Leaves in place the children that stay, so that they keep their focus, selection and scroll position. */
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.childNodes]) {
    if (!wanted.has(child)) child.remove();
  }
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

export function fitHeight(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

/** Grows with its text. Enter submits its form, unless the keyboard is on the screen and has no Shift for a new line. */
export function messageBox(textarea) {
  textarea.oninput = () => fitHeight(textarea);
  textarea.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  };
  return textarea;
}

/** Resolves to whether it was confirmed. */
export function showDialog(dialog) {
  for (const cancel of dialog.querySelectorAll(".cancel")) cancel.onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}

/** Asks for a confirmation or, with `value`, for a text. Resolves to false if it is cancelled. */
export async function ask({ title, detail = "", action, value, pattern = ".*\\S.*" }) {
  const hasInput = value !== undefined;
  $("ask-title").textContent = title;
  $("ask-detail").textContent = detail;
  $("ask-yes").textContent = action;
  Object.assign($("ask-input"), { hidden: !hasInput, disabled: !hasInput, value: value ?? "", pattern });
  const answer = showDialog($("ask-dialog"));
  $("ask-input").select();
  return (await answer) && (!hasInput || $("ask-input").value.trim());
}

export function showNotice(message) {
  $("notice").textContent = message;
}

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function fileName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

export function hasWords(text, query) {
  const lower = text.toLowerCase();
  return query
    .toLowerCase()
    .split(/\s+/)
    .every((word) => lower.includes(word));
}

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
