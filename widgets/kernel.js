// The way to Python: calls that keep their order, and news of the kernel's going away.

/**
 * @typedef {object} Model The part of anywidget's model that is used.
 * @property {(name: string) => any} get
 * @property {(name: string, value: any) => void} set
 * @property {() => void} save_changes
 * @property {(event: string, listener: (message: any) => void) => void} on
 * @property {(event: string, listener: (message: any) => void) => void} [off]
 * @property {(message: any) => void} send
 * @property {any} [widget_manager]
 *
 * @typedef {Record<string, unknown>} Args
 * @typedef {{action: string, args: Args | (() => Args | undefined), seen: object}} Call
 */

const ENDED = ["restarting", "autorestarting", "terminating", "dead", "disconnected"];

/** Python answers calls in the order in which they were made. */
export class Calls {
  /** @type {(Call & {resolve: (result: any) => void})[]} */
  #waiting = [];
  /** @type {Map<string, (result: any) => void>} */
  #sent = new Map();
  #send;

  /** @param {(message: object) => void} send */
  constructor(send) {
    this.#send = send;
  }

  get count() {
    return this.#waiting.length + this.#sent.size;
  }

  /** @param {Call} call @returns {Promise<any>} */
  add(call) {
    return new Promise((resolve) => {
      this.#waiting.push({ ...call, resolve });
      this.#sendReady();
    });
  }

  /** @param {string} id @param {unknown} result */
  answer(id, result) {
    this.#sent.get(id)?.(result ?? undefined);
    this.#sent.delete(id);
    this.#sendReady();
  }

  /** Stop waiting for answers that a broken connection may have lost. */
  giveUp() {
    for (const id of [...this.#sent.keys()]) this.answer(id, undefined);
  }

  #sendReady() {
    while (this.#waiting.length && !(this.#sent.size && typeof this.#waiting[0].args === "function")) {
      const [{ action, args: given, seen, resolve }] = this.#waiting.splice(0, 1);
      const args = typeof given === "function" ? given() : given;
      const id = Math.random().toString(36).slice(2);
      if (args) {
        this.#sent.set(id, resolve);
        this.#send({ id, action, args, seen });
      } else resolve(undefined);
    }
  }
}

/**
 * Call `onGone` when the kernel ends, or if the widget was brought back from saved state without one.
 * Gives a function that ends the watch. Only JupyterLab's manager has a `kernel`; other hosts tell through the model.
 * @param {Model} model
 * @param {() => void} onGone
 * @param {() => void} onReconnect
 */
export function watchKernel(model, onGone, onReconnect) {
  const manager = model.widget_manager;
  const check = async () => {
    const whole = await manager?.get_model?.(model.get("_id")).catch(() => null);
    if (whole?.comm_live === false) onGone();
  };
  const follow = (/** @type {unknown} */ _kernel, /** @type {string | undefined} */ status) => {
    if (status === undefined || ENDED.includes(status)) onGone();
    else if (status === "connected") onReconnect();
  };
  const kernel = manager?.kernel;
  const signals = [kernel?.statusChanged, kernel?.connectionStatusChanged, kernel?.disposed];
  for (const signal of signals) signal?.connect?.(follow);
  model.on("comm_live_update", check);
  check();
  return () => {
    for (const signal of signals) signal?.disconnect?.(follow);
    model.off?.("comm_live_update", check);
  };
}

/**
 * anywidget drops all of a widget's messages, for good, if its script took two seconds to load, as on a busy page.
 * If so, go round its handler to that of Jupyter's own models, and ask for what was missed.
 * @param {Model} model
 */
export async function mendIfDeaf(model) {
  const whole = await model.widget_manager.get_model?.(model.get("_id")).catch(() => null);
  if (!whole?.comm) return;
  try {
    await whole._handle_comm_msg?.({ content: { data: { method: "probe" } } });
  } catch {
    whole._handle_comm_msg = Object.getPrototypeOf(Object.getPrototypeOf(whole))._handle_comm_msg;
    whole.comm.on_msg(whole._handle_comm_msg.bind(whole));
    whole.comm.send({ method: "request_state" }, {});
  }
}
