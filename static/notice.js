// One line at the foot of the window, for what no page can say about itself.

export function notify(message = "") {
  document.getElementById("notice").textContent = message;
}
