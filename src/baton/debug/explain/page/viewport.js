// The part of the graph that is in sight: its zoom, and the buttons that must not scroll away.

const SMALLEST_SCALE = 0.75;
const [LEAST_ZOOM, MOST_ZOOM] = [0.1, 4];

const centreOf = (box) => [box.left + box.width / 2, box.top + box.height / 2];
const clamped = (x, low, high) => Math.max(Math.min(x, high), low);

/** The panel grows to hold the graph, which shrinks to fit while it stays readable, until the reader zooms. */
function sizeGraph(factor) {
  document.body.style.setProperty("--graph-width", `${graph.width * SMALLEST_SCALE + 16}px`);
  const fitting = clamped($("graph").clientWidth / graph.width, SMALLEST_SCALE, 1);
  if (factor) graph.zoom = clamped((graph.zoom ?? fitting) * factor, LEAST_ZOOM, MOST_ZOOM);
  graph.svg.setAttribute("width", Math.floor(graph.width * (graph.zoom ?? fitting)));
}

/** Zoom about the chosen step, or about the middle of the panel if the reader has scrolled away from it. */
function zoomGraph(factor) {
  const panel = $("graph");
  if (!graph.svg?.checkVisibility()) return;
  const [sight, before] = [panel.getBoundingClientRect(), graph.svg.getBoundingClientRect()];
  const chosen = panel.querySelector(".step.chosen");
  const [x, y] = centreOf(graph.isChosenInSight ? chosen.getBoundingClientRect() : sight);
  sizeGraph(factor);
  const after = graph.svg.getBoundingClientRect();
  const scale = after.width / before.width;
  panel.scrollBy(after.left + (x - before.left) * scale - x, after.top + (y - before.top) * scale - y);
  if (graph.isChosenInSight) bringIntoView(chosen, panel);
  followScroll();
}

/** Note what is in sight, and slide each block's button along its frame so that it is too. */
function followScroll() {
  if (!graph.svg?.checkVisibility()) return;
  const [sight, whole] = [$("graph").getBoundingClientRect(), graph.svg.getBoundingClientRect()];
  const chosen = graph.svg.querySelector(".step.chosen")?.getBoundingClientRect();
  graph.isChosenInSight =
    chosen && chosen.bottom > sight.top && chosen.top < sight.bottom && chosen.right > sight.left && chosen.left < sight.right;
  const scale = whole.width / graph.width;
  const [x, y] = [(sight.left - whole.left) / scale + 4, (sight.top - whole.top) / scale + 4];
  for (const { button, left, right, top, bottom } of graph.folders.values()) {
    const corner = [clamped(x, left + 8, right - FOLDER.width), clamped(y, top - 11, bottom - FOLDER.height)];
    button.setAttribute("transform", `translate(${corner})`);
  }
}

$("graph").addEventListener("scroll", followScroll);
