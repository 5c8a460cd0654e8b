// Calls to the broker, through the gateway.

/** An operation that the broker refused. */
export class Refusal extends Error {
  /** @param {{reason: string, message: string}} problem */
  constructor(problem) {
    super(problem.message);
    this.reason = problem.reason;
  }
}

/**
 * @param {string} op
 * @param {object} [message]
 * @returns {Promise<any>}
 */
export async function call(op, message = {}) {
  let response;
  let reply;
  try {
    response = await fetch(`/api/${op}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(message),
    });
    reply = await response.json();
  } catch {
    throw new Error("no answer came, so this may or may not have been done; reload the page to see");
  }
  if (!response.ok) {
    throw new Refusal(reply);
  }
  return reply;
}

/** The gateway's own markup is the only text that may become elements. */
const own = /** @type {any} */ (window).trustedTypes?.createPolicy("own", { createHTML: (/** @type {string} */ html) => html });

/**
 * Waits for the queue to differ from a revision.
 * @param {string} after
 * @param {AbortSignal} signal
 * @returns {Promise<HTMLElement | null>} null if the session has ended
 */
export async function nextQueue(after, signal) {
  const response = await fetch(`/live?after=${encodeURIComponent(after)}`, { signal });
  if (!response.ok) {
    throw new Error(`the gateway answered ${response.status}`);
  }
  const html = await response.text();
  return new DOMParser().parseFromString(own?.createHTML(html) ?? html, "text/html").getElementById("live");
}

/** @type {(base64: string) => Uint8Array<ArrayBuffer>} */
export const decode = (base64) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));

/** @type {(bytes: ArrayBuffer) => string} */
export const encode = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes)));
