// The images that go with the next message, as data URLs. They are chosen, pasted or dropped.
import { $, iconButton, make, showNotice } from "./dom.js";

// Every turn sends all of a chat's images again, so a large one is scaled to the most that a model sees by default.
const sentAsItIs = /^image\/(jpeg|png|webp|gif)$/;
const largestFile = 2_000_000; // bytes
const mostPixels = 4096 * 32 * 32;

let attached = [];
let reading = Promise.resolve();
let canSee = false;

export const isImage = (file) => file.type.startsWith("image/");

export const thumbnail = (src) => make("img.thumbnail", { src, alt: "Attached image" });

async function redrawn(bitmap) {
  const scale = Math.min(1, Math.sqrt(mostPixels / (bitmap.width * bitmap.height)));
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

async function dataUrlOf(file) {
  const bitmap = await createImageBitmap(file);
  const sent = sentAsItIs.test(file.type) && file.size <= largestFile ? file : await redrawn(bitmap);
  bitmap.close();
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(sent);
  });
}

function setAttached(images) {
  attached = images;
  const view = (src, at) => {
    const remove = iconButton("close", "Remove the image", () => setAttached(attached.toSpliced(at, 1)));
    return make("li", {}, thumbnail(src), remove);
  };
  $("attachments").replaceChildren(...images.map(view));
}

export function attach(files) {
  if (!files.length) return;
  showNotice(canSee ? "" : "This model takes text only.");
  for (const file of canSee ? files : []) {
    reading = reading
      .then(() => dataUrlOf(file))
      .then((image) => setAttached([...attached, image]))
      .catch(() => showNotice(`${file.name} is not an image that this browser can read.`));
  }
}

/** Resolves once all that were attached are read. */
export const attachedImages = () => reading.then(() => attached);

export const clearAttachments = () => setAttached([]);

export function allowImages(isAllowed) {
  canSee = isAllowed;
  $("attach").hidden = !isAllowed;
}

$("attach").onclick = () => $("image-file").click();
$("image-file").onchange = () => {
  attach([...$("image-file").files]);
  $("image-file").value = "";
};
// An office program puts a picture of the selection beside its text, and then the text is what was meant.
$("question").onpaste = (event) => {
  const images = [...event.clipboardData.files].filter(isImage);
  const words = event.clipboardData.getData("text/plain").trim();
  if (!images.length || (words && event.clipboardData.types.includes("text/html"))) return;
  event.preventDefault();
  attach(images);
};
