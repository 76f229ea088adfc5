// Files to and from Python. The other side is workbench/widgets/uploads.py.
/** @import { Ui } from "./base.js" */
import { button, download, el } from "./dom.js";

const PIECE_BYTES = 3 * 2 ** 20; // As base64, well within Jupyter's 10 MiB for a message.

/**
 * Call an action that returns a file, and have the browser save it.
 * @param {Ui} ui
 * @param {string} action
 * @param {Record<string, unknown>} args
 */
export async function downloadFrom(ui, action, args) {
  const file = await ui.call(action, args);
  if (file) download(file.name, new Blob([Uint8Array.from(atob(file.data), (each) => each.charCodeAt(0))]));
}

/**
 * A button that asks for files, sends them, and then calls `action` with their `names`.
 * @param {Ui} ui
 * @param {string} label
 * @param {string} action
 * @param {{accept?: string, title?: string}} options
 */
export function uploadButton(ui, label, action, { accept, ...props }) {
  const send = async () => {
    const files = [...(picker.files ?? [])];
    picker.value = ""; // So that the same file can be chosen again.
    for (const file of files) {
      if (!(await sendFile(ui, file))) return;
    }
    if (files.length) await ui.call(action, { names: files.map((file) => file.name) });
  };
  const picker = el("input", { type: "file", multiple: true, hidden: true, accept, onchange: send });
  return [button(label, () => picker.click(), props), picker];
}

/**
 * @param {Ui} ui
 * @param {File} file
 */
async function sendFile(ui, file) {
  for (let offset = 0; offset === 0 || offset < file.size; offset += PIECE_BYTES) {
    const data = await base64(file.slice(offset, offset + PIECE_BYTES));
    if (!(await ui.call("receive_piece", { name: file.name, size: file.size, offset, data }))) return false;
  }
  return true;
}

/**
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
function base64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
