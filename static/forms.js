// Forms that post send JSON, and never start the same job twice. Filters apply as they change.

import { notify } from "./notice.js";
import { show } from "./view.js";

const sending = new WeakSet();

async function send(form) {
  const body = fieldsOf(form);
  // The ID outlives a reload, and is dropped only once the reader has been shown the job.
  const key = `request ${JSON.stringify(body)}`;
  const starts = body.kind || (form.dataset.opens && !("idempotent" in form.dataset));
  if (starts) body.requestId = sessionStorage[key] ??= randomId();
  let response, reply;
  try {
    response = await fetch(new URL(form.getAttribute("action"), location.origin), {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
    reply = await response.json();
  } catch {
    return notify("The workbench did not answer. It is safe to try again.");
  }
  notify(response.ok ? "" : reply.error.message);
  if (response.ok && form.dataset.opens) {
    const page = form.dataset.opens.replace(/{(\w+)}/, (_, name) => reply[name]);
    sessionStorage[`launched ${page}`] = key;
    location.assign(page);
    await new Promise(() => {}); // The form stays busy until the page has gone.
  }
  if (!form.dataset.opens) await show(location.href, { remember: false });
  if (response.status < 500) sessionStorage.removeItem(key);
}

function forgetLaunch() {
  const arrival = `launched ${location.pathname}`;
  sessionStorage.removeItem(sessionStorage[arrival]);
  sessionStorage.removeItem(arrival);
}

function fieldsOf(form) {
  const { source, ...fields } = Object.fromEntries(new FormData(form));
  const all = [...Object.entries(fields), ...new URLSearchParams(source)];
  return Object.fromEntries(all.filter(([, value]) => value));
}

// What is started must be what was last priced, and a budget typed a moment ago may not be yet.
function isOutOfDate(form) {
  const choices = document.getElementById(form.dataset.confirms);
  if (!choices) return false;
  const priced = fieldsOf(form);
  return [...new FormData(choices)].some(([name, value]) => value !== (priced[name] ?? ""));
}

function randomId() {
  const words = crypto.getRandomValues(new Uint32Array(4));
  return Array.from(words, (word) => word.toString(16)).join("-");
}

function showCost() {
  const agent = document.querySelector("[data-cost]:checked");
  const note = document.getElementById("cost");
  if (!agent || !note) return;
  note.textContent = agent.dataset.cost;
  note.classList.toggle("warn", "spends" in agent.dataset);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (sending.has(form) || form.querySelector("[aria-disabled]")) return;
  if (isOutOfDate(form)) return notify("The figures have just changed. Check them, and start again.");
  sending.add(form);
  form.ariaBusy = "true";
  await send(form);
  form.ariaBusy = null;
  sending.delete(form);
});

// The second half of a double click may land on whatever has replaced the first button.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

document.addEventListener("change", ({ target: { form } }) => {
  showCost();
  if (!form?.matches("[data-filters]")) return;
  const query = new URLSearchParams(fieldsAsGiven(form)).toString();
  show(form.getAttribute("action") + (query && `?${query}`));
});

function fieldsAsGiven(form) {
  return [...new FormData(form)].filter(([, value]) => value);
}

// The browser may restore an earlier choice after this module has run.
addEventListener("pageshow", () => setTimeout(showCost));
showCost();
forgetLaunch();

// A case chosen by the address may lie far down its list.
for (const option of document.querySelectorAll(".option:has(:checked)")) {
  option.parentNode.scrollTop = option.offsetTop - option.parentNode.clientHeight / 2;
}
