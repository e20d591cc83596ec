// Sends the chosen files for import. The browser streams them from disk, after a line that lists them.

import { show } from "./view.js";

function bodyOf(form) {
  const data = new FormData(form);
  const files = data.getAll("files");
  const options = Object.fromEntries([...data].filter(([, value]) => value));
  const listing = {
    ...options,
    redact: data.getAll("redact").filter(Boolean),
    files: files.map(({ name, size }) => ({ name, size })),
  };
  return new Blob([JSON.stringify(listing), "\n", ...files], { type: "application/octet-stream" });
}

function tell(text, tone) {
  const note = Object.assign(document.createElement("p"), { className: `note ${tone}`, textContent: text });
  document.getElementById("imported").replaceChildren(note);
}

async function upload(form) {
  tell("Importing…", "");
  let response, reply;
  try {
    const address = new URL(form.getAttribute("action"), location.origin);
    response = await fetch(address, { method: "POST", body: bodyOf(form) });
    reply = await response.json();
  } catch {
    return tell("The files could not be sent. Check that the workbench is running, and choose them again.", "bad");
  }
  if (!response.ok) return tell(reply.error.message, "bad");
  form.elements.files.value = "";
  await show(location.href, { remember: false });
  document.getElementById("imported").innerHTML = reply.html;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-upload]")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  await upload(form);
  form.ariaBusy = null;
});
