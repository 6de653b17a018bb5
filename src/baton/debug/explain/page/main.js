// The header, and which views are drawn. A view is drawn only while it is in sight.

const VIEWS = {
  Kernels: [drawGraph, drawRoofline, drawRanking, drawDetails],
  Passes: [drawPasses],
  Memory: [drawMemory, drawDetails],
};

function update(changes) {
  Object.assign(state, changes);
  if (state.step?.segment !== state.segment) state.step = report.segments[state.segment]?.steps[0] ?? null;
  document.querySelector("main").dataset.view = state.view;
  document.querySelector("main").classList.toggle("widened", state.isWide);
  $("segment").selectedIndex = state.segment;
  fill($("views"), tabs(Object.keys(VIEWS), state.view, (view) => update({ view, source: null })));
  for (const draw of VIEWS[state.view]) draw();
}

function select(step, source = null) {
  if (source) detailsTab = "Schedule";
  update({ step, source, segment: step.segment, view: state.view === "Memory" ? "Memory" : "Kernels" });
}

const extents = Object.entries(report.extents).map(([name, n]) => `${name} = ${n}`).join(", ");
fill($("figures"), figures([
  isTimed && [extents ? `a run, at ${extents}` : "a run", duration(report.latency)],
  [`kernels, in ${count(sum(report.segments, (x) => x.steps.length), "step")}`, report.kernels.length],
  ["weights", size(report.weights)],
  ["arena", size(sum(report.segments, (x) => x.arena.bytes))],
]));

const segmentOption = ({ steps }, number) =>
  h("option", {}, `Segment ${number}: ${count(steps.length, "step")}${isTimed ? `, ${duration(sum(steps, (x) => x.seconds))}` : ""}`);
filled($("segment"), { onchange: () => update({ segment: $("segment").selectedIndex }) }, report.segments.map(segmentOption));
$("segment").hidden = report.segments.length < 2;

const zoomButton = (sign, name, factor) => h("button", { "aria-label": name, onclick: () => sizeGraph(factor) }, sign);
fill($("zoom"), zoomButton("−", "Zoom out", 0.8), zoomButton("+", "Zoom in", 1.25));
addEventListener("resize", () => (sizeGraph(), update({})));

const slowest = ranked[0]?.steps[0];
update(slowest ? { step: slowest, segment: slowest.segment } : {});
