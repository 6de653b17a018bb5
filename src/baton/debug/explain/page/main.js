// The header, and which views are drawn. A view is drawn only while it is in sight.

const VIEWS = {
  Kernels: [drawGraph, drawRoofline, drawRanking, drawDetails],
  Passes: [drawPasses],
  Memory: [drawMemory, drawDetails],
};

function update(changes, how = "pushState") {
  Object.assign(state, changes);
  if (state.step?.segment !== state.segment) state.step = report.segments[state.segment]?.steps[0] ?? null;
  document.querySelector("main").dataset.view = state.view;
  document.querySelector("main").classList.toggle("widened", state.isWide);
  $("segment").selectedIndex = state.segment;
  keepingFocus(() => {
    fill($("views"), tabs(Object.keys(VIEWS), state.view, (view) => update({ view, source: null })));
    for (const draw of VIEWS[state.view]) draw();
  });
  writeAddress(how);
}

function select(step, source = null) {
  const view = state.view === "Memory" ? "Memory" : "Kernels";
  update({ step, source, segment: step.segment, view, tab: source ? "Schedule" : state.tab });
}

/** Only the drawings depend on the window's size. The lists and listings stay where the reader left them. */
function resize() {
  zoomGraph();
  keepingFocus({ Kernels: drawRoofline, Memory: drawMemory }[state.view] ?? (() => {}));
}

/** The run and the steps are timed apart, so say why they differ when they do. */
function gapInTimes(inKernels) {
  const run = report.latency;
  const figures = `The steps add up to ${duration(inKernels)}, but a run took ${duration(run)}.`;
  if (inKernels > 1.25 * run)
    return `${figures} Steps are timed one by one, which can slow them, as can other work on the machine.`;
  const calls = sum(report.segments, ({ steps }) => steps[0]?.calls);
  const outside = `checking inputs and allocating outputs${calls > 1 ? `, and Python between ${count(calls, "call")} of segments` : ""}`;
  return run > 1.25 * inKernels && `${figures} The rest is time outside kernels (${outside}), or the machine was busy.`;
}

const inKernels = sum(ranked, (kernel) => kernel.seconds);
$("gap").textContent = (isTimed && gapInTimes(inKernels)) || "";
$("gap").hidden = !$("gap").textContent;

const extents = Object.entries(report.extents).map(([name, n]) => `${name} = ${n}`).join(", ");
fill($("figures"), figures([
  isTimed && [extents ? `a run, at ${extents}` : "a run", duration(report.latency)],
  isTimed && ["in its steps", duration(inKernels)],
  [`kernels, in ${count(sum(report.segments, (x) => x.steps.length), "step")}`, report.kernels.length],
  ["weights", size(report.weights)],
  ["arena", size(sum(report.segments, (x) => x.arena.bytes))],
]));

const segmentOption = ({ steps }, number) =>
  h("option", {}, `Segment ${number}: ${count(steps.length, "step")}${isTimed ? `, ${duration(sum(steps, (x) => x.seconds))}` : ""}`);
filled($("segment"), { onchange: () => update({ segment: $("segment").selectedIndex, source: null }) }, report.segments.map(segmentOption));
$("segment").hidden = report.segments.length < 2;

const zoomButton = (sign, name, factor) => h("button", { "aria-label": name, onclick: () => zoomGraph(factor) }, sign);
filled($("zoom"), {}, [zoomButton("−", "Zoom out", 0.8), zoomButton("+", "Zoom in", 1.25)]);
addEventListener("resize", resize);

const followAddress = () => update(stateOfAddress(), "replaceState");
addEventListener("hashchange", followAddress);
followAddress();
