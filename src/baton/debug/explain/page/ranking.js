// Kernels by their time, or by their arithmetic if nothing was timed.

function rankingRow(kernel) {
  const measured = isTimed
    ? [kernel.calls ? duration(kernel.seconds) : "not run", giga(kernel.speed), giga(kernel.traffic)]
    : [kernel.operations ? amount(kernel.weight) : "–"];
  const bar = h("span", { class: "bar", style: `width: ${(100 * kernel.weight) / (ranked[0].weight || 1)}%` });
  return h(
    "tr",
    { style: colourOf(kernel.template), ...pressable(() => select(slowestStepOf(kernel))) },
    h("td", { class: "dim" }, kernel.rank),
    h("td", { class: "wide", title: kernel.label }, h("b", {}, kernel.label), h("small", {}, kernel.result)),
    h("td", { class: "share" }, percent(kernel.weight / totalWeight), bar),
    h("td", {}, kernel.calls),
    measured.map((text) => h("td", {}, text)),
  );
}

function drawRanking() {
  if (!$("ranking").firstChild) {
    const headings = ["share", "calls", ...(isTimed ? ["time", "GFLOP/s", "GB/s"] : ["operations"])];
    const first = h("th", { colspan: 2, class: "wide" }, isTimed ? "Kernels by time" : "Kernels by arithmetic");
    const top = h("thead", {}, h("tr", {}, first, headings.map((name) => h("th", {}, name))));
    fill($("ranking"), h("table", {}, top, h("tbody", {}, ranked.map(rankingRow))));
  }
  const rows = $("ranking").querySelectorAll("tbody tr");
  rows.forEach((row, place) => markChosen(row, ranked[place] === state.step?.kernel));
  bringIntoView($("ranking").querySelector(".chosen"), $("ranking"));
}

steerByArrows($("ranking"), () => [ranked, state.step?.kernel], (kernel) => select(slowestStepOf(kernel)));
