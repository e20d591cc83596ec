// Follow the page's stream. A browser allows six connections to a host, so few tabs may hold one.

import { morph } from "./morph.js";
import { notify } from "./notice.js";

const SLOTS = ["stream-1", "stream-2", "stream-3"];
const PAUSE_MS = 1000;
const LOST = "Reconnecting…";

let following = new AbortController();

export function unfollow() {
  following.abort();
}

export async function follow() {
  unfollow();
  const { signal } = (following = new AbortController());
  const main = document.querySelector("main");
  if (!main.dataset.stream) reconnected();
  while (main.dataset.stream && !document.hidden && !signal.aborted) {
    await withSlot((held) => listen(main, signal, held));
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
  }
}

// A tab that finds every slot taken reads one snapshot, lets go, and tries again after a pause.
async function withSlot(use) {
  for (const slot of navigator.locks ? SLOTS : []) {
    const used = await navigator.locks.request(slot, { ifAvailable: true }, async (lock) => {
      if (lock) await use(true);
      return Boolean(lock);
    });
    if (used) return;
  }
  await use(false);
}

function listen(main, signal, held) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const source = new EventSource(main.dataset.stream);
    const end = () => {
      source.close();
      signal.removeEventListener("abort", end);
      resolve();
    };
    signal.addEventListener("abort", end);
    source.addEventListener("snapshot", ({ data }) => {
      reconnected();
      Object.entries(JSON.parse(data).fragments).forEach(apply);
      // Long enough for a `settled` that is on its way.
      if (!held) setTimeout(end, 50);
    });
    source.addEventListener("settled", () => {
      main.dataset.stream = "";
      end();
    });
    source.addEventListener("error", () => {
      // Leaving the page also ends a stream, and that is no news.
      setTimeout(() => signal.aborted || notify(LOST), PAUSE_MS / 2);
      end();
    });
  });
}

function reconnected() {
  if (document.getElementById("notice").textContent === LOST) notify();
}

function apply([id, html]) {
  const template = document.createElement("template");
  template.innerHTML = html;
  morph(document.getElementById(id), template.content.firstElementChild);
}

document.addEventListener("visibilitychange", follow);
addEventListener("pagehide", unfollow);
