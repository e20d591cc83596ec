// A command's Copy button. Beyond loopback and TLS there is no clipboard, so it is also selected.

import { notify } from "./notice.js";

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    notify("Copied.");
  } catch {
    getSelection().selectAllChildren(command);
    notify("The command is selected. Copy it with the keyboard.");
  }
  button.addEventListener("blur", () => notify(), { once: true });
});
