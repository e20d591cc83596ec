// Links marked `data-select` change what is selected. The address holds it, and the page follows.

import { follow, unfollow } from "./live.js";
import { morph } from "./morph.js";

let latest = 0;
let dialogOpener = "";

export async function show(address, { remember = true, reveal = false } = {}) {
  const turn = ++latest;
  unfollow();
  const response = await fetch(address).catch(() => null);
  const html = response?.ok && (await response.text());
  if (turn !== latest) return;
  if (!html) return location.assign(address);
  if (remember && response.url !== location.href) history.pushState(null, "", response.url);

  const focused = document.activeElement;
  const hadDialog = document.querySelector("dialog");
  const page = new DOMParser().parseFromString(html, "text/html");
  morph(document.querySelector("main"), page.querySelector("main"));
  // A menu that the reader has touched no longer follows its markup, as it must on Back.
  if (!remember) document.querySelector("[data-filters]")?.reset();
  if (!hadDialog) dialogOpener = focused.id;
  if (!presentDialog()) {
    if (hadDialog) document.getElementById(dialogOpener)?.focus();
    else if (reveal) revealSelection();
    else if (!focused.isConnected) refocus(focused.id);
  }
  follow();
}

function presentDialog() {
  const dialog = document.querySelector("dialog");
  if (dialog && !dialog.matches(":modal")) {
    dialog.removeAttribute("open");
    dialog.showModal();
  }
  return dialog;
}

function revealSelection() {
  const selected = document.querySelector(".record[aria-current]");
  if (!selected) return;
  const panel = selected.closest("aside");
  if (panel && panel.scrollHeight > panel.clientHeight) {
    // Only the panel moves, so the citation that was followed stays where it was.
    const offset = selected.getBoundingClientRect().top - panel.getBoundingClientRect().top;
    panel.scrollTop += offset - panel.clientHeight / 3;
  }
  selected.scrollIntoView({ block: "nearest" });
  selected.focus({ preventScroll: true });
}

// The control that was used has gone. Its namesake, or its step, is the nearest thing to it.
function refocus(id) {
  const heir = document.getElementById(id) ?? document.getElementById(id.replace("more", "toggle"));
  (heir ?? document.querySelector("main")).focus({ preventScroll: true });
}

function openLinkedSection() {
  const section = document.getElementById(location.hash.slice(1));
  if (section instanceof HTMLDetailsElement) section.open = true;
}

document.addEventListener("click", (event) => {
  if (event.target instanceof HTMLDialogElement) return event.target.close();
  const link = event.target.closest("a[data-select]");
  if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  show(link.getAttribute("href"), { reveal: link.matches(".chip, .mention, svg a") });
});

// Escape and the backdrop do what the dialog's own link does.
document.addEventListener(
  "close",
  ({ target }) => show(target.querySelector("[data-close]").href),
  { capture: true },
);

// The skip link also counts as a step in history, and must keep the focus that it gives.
addEventListener("popstate", () => {
  show(location.href, { remember: false, reveal: !location.hash });
});
addEventListener("hashchange", openLinkedSection);
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

openLinkedSection();
revealSelection();
dialogOpener = document.activeElement.id;
presentDialog();
follow();
