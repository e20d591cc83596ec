// The timeline is one tab stop. Arrow keys move along a lane, and between lanes.

const ALONG = { ArrowLeft: -1, ArrowRight: 1 };
const ACROSS = { ArrowUp: -1, ArrowDown: 1 };

function neighbour(mark, key) {
  const marksOf = (lane) => [...lane.querySelectorAll("a")];
  const lane = mark.parentNode;
  if (key in ALONG) return marksOf(lane)[marksOf(lane).indexOf(mark) + ALONG[key]];
  const lanes = [...mark.closest("svg").querySelectorAll(".lane:has(a)")];
  const other = lanes[lanes.indexOf(lane) + ACROSS[key]];
  const distance = (each) => Math.abs(each.getBBox().x - mark.getBBox().x);
  return other && marksOf(other).sort((a, b) => distance(a) - distance(b))[0];
}

document.addEventListener("keydown", (event) => {
  const mark = event.target.closest(".timeline svg a");
  if (!mark || event.altKey || event.metaKey || !(event.key in ALONG || event.key in ACROSS)) return;
  event.preventDefault();
  const next = neighbour(mark, event.key);
  if (!next) return;
  mark.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
});
