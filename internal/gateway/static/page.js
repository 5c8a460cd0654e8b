// What the buttons do, and what keeps a page up to date.

import { call, nextQueue, Refusal } from "./broker.js";
import { enroll, sign, signIn } from "./passkeys.js";

/** The most requests that one assertion covers. */
const maxBatch = 20;

/** @type {(selector: string) => HTMLElement} */
const one = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
/** @type {(selector: string) => HTMLInputElement} */
const input = (selector) => /** @type {HTMLInputElement} */ (one(selector));
/** @type {(selector: string, within?: ParentNode) => HTMLElement[]} */
const all = (selector, within = document) => [.../** @type {NodeListOf<HTMLElement>} */ (within.querySelectorAll(selector))];
const boxes = () => /** @type {HTMLInputElement[]} */ (all("input[name=id]:enabled"));
/** @type {(ms: number) => Promise<void>} */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const main = one("main");
const stopDialog = () => /** @type {HTMLDialogElement} */ (one("#stop"));
const shownIDs = () => (one("[data-requests]").dataset.requests ?? "").split(",");

/** True while a button is at work, so that nothing reloads the page under a passkey's prompt. */
let busy = false;

function reload() {
  history.scrollRestoration = "manual"; // The outcome is at the top.
  location.reload();
}

/** @returns {{uses?: number, for?: number}} */
function reuse() {
  if (!document.querySelector("#reuse[open]")) {
    return {};
  }
  if (!input("#uses").reportValidity() || !input("#minutes").reportValidity()) {
    throw new Error("the uses or the minutes are out of range, so nothing was approved");
  }
  const nanosecondsPerMinute = 60e9;
  return { uses: input("#uses").valueAsNumber, for: input("#minutes").valueAsNumber * nanosecondsPerMinute };
}

/** @type {Record<string, (button: HTMLElement) => unknown>} */
const actions = {
  "sign-in": async () => {
    await signIn();
    if (main.dataset.page === "enroll") {
      location.replace("/");
    } else {
      reload();
    }
  },
  "sign-out": () => call("signout").then(reload),
  enroll: async () => {
    const { name, request } = await enroll(location.hash.slice(1));
    history.replaceState(null, "", location.pathname);
    one("[data-key]").textContent = name;
    one("[data-request]").textContent = request ?? "";
    one("#awaits").hidden = !request;
    one("#invited").hidden = true;
    one("#enrolled").hidden = false;
    one("#enrolled").focus();
  },
  approve: () => sign({ ids: shownIDs(), verdict: "approve", ...reuse() }).then(reload),
  settle: (button) => sign({ ids: shownIDs(), verdict: button.dataset.verdict ?? "" }).then(reload),
  deny: () => call("deny", { id: shownIDs()[0], note: input("#note").value }).then(reload),
  revoke: (button) => call("revoke", { id: button.dataset.request }).then(reload),
  away: () => call("away").then(reload),
  back: () => call("away", { back: true }).then(reload),
  "confirm-stop": () => stopDialog().showModal(),
  "cancel-stop": () => stopDialog().close(),
  stop: () => call("kill", { reason: "stopped from the page" }).then(reload),
  select: () => {
    const none = !boxes().some((box) => box.checked);
    for (const [i, box] of boxes().entries()) {
      box.checked = none && i < maxBatch;
    }
    showSelection();
  },
};

/** @param {unknown} error */
function wordsFor(error) {
  if (error instanceof DOMException && error.name === "NotAllowedError") {
    return "The passkey was not used, so nothing was done.";
  }
  if (error instanceof DOMException && error.name === "InvalidStateError") {
    return "This device already has your passkey. Use the link on another one.";
  }
  const text = error instanceof Error ? error.message : String(error);
  return `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;
}

/** @param {unknown} error null to clear the last one */
function showProblem(error) {
  const alert = document.querySelector("dialog[open]") ? one("dialog [data-problem]") : one("main [data-problem]");
  if (alert) {
    alert.hidden = error === null;
    alert.textContent = error === null ? "" : wordsFor(error);
  }
  if (alert && error !== null) {
    alert.scrollIntoView({ block: "nearest" });
  }
}

document.addEventListener("click", async (event) => {
  const button = /** @type {HTMLElement} */ (event.target).closest("button[data-do]");
  if (!(button instanceof HTMLButtonElement)) {
    return;
  }
  showProblem(null);
  const hadFocus = document.activeElement === button;
  const result = actions[button.dataset.do ?? ""];
  try {
    busy = true;
    const work = result?.(button);
    if (work instanceof Promise) {
      button.disabled = true;
      await work;
    }
  } catch (error) {
    if (error instanceof Refusal && error.reason === "not_signed_in") {
      reload();
    }
    showProblem(error);
  } finally {
    busy = false;
    button.disabled = false;
    if (hadFocus && document.activeElement === document.body) {
      button.focus();
    }
  }
});

function showSelection() {
  const count = boxes().filter((box) => box.checked).length;
  const review = /** @type {HTMLButtonElement | null} */ (document.querySelector("#review"));
  if (review) {
    review.disabled = count === 0 || count > maxBatch;
    review.textContent = count > maxBatch ? `At most ${maxBatch}` : `Review ${count || ""} selected`;
    one("#select").textContent = count ? "Select none" : boxes().length > maxBatch ? `Select ${maxBatch}` : "Select all";
  }
}

document.addEventListener("change", showSelection);

// An approval that is reusable says so on its button.
document.querySelector("#reuse")?.addEventListener("toggle", () => {
  one("[data-do=approve]").textContent = document.querySelector("#reuse[open]") ? "Approve for reuse" : "Approve";
});

/** How far the broker's clock is ahead of this device's. */
let ahead = 0;

/** @param {HTMLElement} holder has the broker's time */
function setClock(holder) {
  ahead = Date.parse(holder.dataset.now ?? "") - Date.now();
  showTimes();
}

function showTimes() {
  const words = new Intl.RelativeTimeFormat("en", { numeric: "auto" });
  for (const time of all("time")) {
    const at = new Date(time.getAttribute("datetime") ?? "");
    const seconds = (at.getTime() - Date.now() - ahead) / 1000;
    const minutes = Math.round(seconds / 60);
    time.title = at.toLocaleString();
    if (Math.abs(seconds) < 45) {
      time.textContent = seconds > 5 ? "in under a minute" : "just now";
    } else if (Math.abs(minutes) < 90) {
      time.textContent = words.format(minutes, "minute");
    } else if (Math.abs(minutes) < 48 * 60) {
      time.textContent = words.format(Math.round(minutes / 60), "hour");
    } else {
      time.textContent = words.format(Math.round(minutes / (24 * 60)), "day");
    }
  }
}

/**
 * Calls changed with each new state of the queue.
 * @param {string} revision
 * @param {(queue: HTMLElement) => void} changed
 */
async function follow(revision, changed) {
  const offline = document.getElementById("offline");
  let after = revision;
  for (;;) {
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
      after = "";
    }
    try {
      const queue = await nextQueue(after, AbortSignal.timeout(50_000));
      if (!queue) {
        return reload();
      }
      after = queue.dataset.revision ?? "";
      offline?.toggleAttribute("hidden", true);
      changed(queue);
      await pause(500);
    } catch {
      after = "";
      offline?.toggleAttribute("hidden", false);
      await pause(3000);
    }
  }
}

/** @param {HTMLElement} queue takes the place of the one that is shown, with the same selection and focus */
function showQueue(queue) {
  const selected = boxes().filter((box) => box.checked);
  const focused = document.activeElement?.id;
  one("#live").replaceWith(queue);
  for (const box of boxes()) {
    box.checked = selected.some((earlier) => earlier.id === box.id);
  }
  showSelection();
  if (focused) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
  setClock(queue);
  const count = Number(queue.dataset.count);
  document.title = `${count ? `(${count}) ` : ""}Queue · Countersign`;
}

/** @param {HTMLElement} queue shows whether a request on this page has moved on. What it asks for never changes */
function reloadIfMoved(queue) {
  const listed = new Map(all("[data-id]", queue).map((row) => [row.dataset.id, row.dataset.status]));
  const moved = all("article").some(({ dataset: { id, status } }) => {
    const open = status === "pending" || status === "unknown";
    return status === "running" || (open && main.dataset.partial !== "true" && listed.get(id) !== status);
  });
  if (moved && !busy && !document.querySelector("dialog[open]")) {
    reload();
  }
}

async function showInvitation() {
  try {
    const { approver } = await call("enroll.begin", { link: location.hash.slice(1) });
    showProblem(null);
    one("[data-approver]").textContent = approver;
    for (const part of all("#invited, #whom, [data-do=enroll]")) {
      part.hidden = false;
    }
    one("#enrolled").hidden = true;
  } catch (error) {
    showProblem(error);
  }
}

setInterval(showTimes, 15_000);
if (main.dataset.page === "queue") {
  showQueue(one("#live"));
  follow(one("#live").dataset.revision ?? "", showQueue);
} else if (main.dataset.page === "requests") {
  setClock(main);
  follow(main.dataset.revision ?? "", reloadIfMoved);
} else if (main.dataset.page === "enroll") {
  window.addEventListener("hashchange", showInvitation);
  showInvitation();
}
