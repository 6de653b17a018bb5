// Each kernel's measured speed against its arithmetic for each byte, under the machine's measured limits.

const SMALLEST_SHARE = 0.0005; // The rest would only stretch the axes.

function drawRoofline() {
  const { roofs } = report;
  const points = ranked.filter((kernel) => kernel.speed && kernel.bytes && kernel.weight > SMALLEST_SHARE * totalWeight);
  if (!isTimed) return fill($("roofline"), h("p", { class: "note warning" }, `Nothing was timed. ${report.untimed}`));
  if (!points.length) return fill($("roofline"), h("p", { class: "note" }, "There is no roofline: no kernel's arithmetic is known."));
  const [width, height, left, bottom] = [Math.max($("roofline").clientWidth, 320), Math.min(Math.max(innerHeight * 0.29, 200), 264), 52, 36];
  const intensity = (kernel) => kernel.operations / kernel.bytes;
  const knees = roofs ? [roofs.operations / roofs.cache, roofs.operations / roofs.memory] : [];
  const peaks = roofs ? [roofs.operations, roofs.operations / 16] : [];
  const across = logScale([...points.map(intensity), ...knees.flatMap((x) => [x / 8, x * 4])], left, width - 16);
  const up = logScale([...points.map((x) => x.speed), ...peaks], height - bottom, 10);

  const grid = [
    across.ticks.map((x) => [
      s("line", { class: "grid", x1: across(x), x2: across(x), y1: up(up.low), y2: up(up.high) }),
      s("text", { class: "tick middle", x: across(x), y: height - bottom + 14 }, digits(x)),
    ]),
    up.ticks.map((y) => [
      s("line", { class: "grid", x1: left, x2: across(across.high), y1: up(y), y2: up(y) }),
      s("text", { class: "tick end", x: left - 6, y: up(y) + 4 }, giga(y)),
    ]),
    s("text", { class: "tick middle", x: (left + width) / 2, y: height - 6 }, "operations for each byte moved"),
    s("text", { class: "tick middle", transform: `translate(16,${(height - bottom) / 2}) rotate(-90)` }, "GFLOP/s"),
  ];

  function roof(name, rate) {
    const [start, knee] = [Math.max(across.low, up.low / rate), roofs.operations / rate];
    const [x1, y1, x2, y2] = [across(start), up(start * rate), across(knee), up(roofs.operations)];
    const turned = `translate(${x1},${y1}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI})`;
    return [
      s("path", { class: `roof ${name}`, d: `M${x1},${y1} L${x2},${y2} H${across(across.high)}` }),
      s("text", { class: "tick", transform: turned, x: 14, y: -5 }, `${name} ${giga(rate)} GB/s`),
    ];
  }

  const point = (kernel) =>
    s(
      "circle",
      {
        class: kernel === state.step?.kernel ? "point chosen" : "point",
        cx: across(intensity(kernel)),
        cy: up(kernel.speed),
        r: 3 + 17 * Math.sqrt(kernel.weight / totalWeight),
        style: colourOf(kernel.template),
        onclick: () => select(slowestStepOf(kernel)),
      },
      s("title", {}, `#${kernel.rank} ${kernel.label}\n${giga(kernel.speed)} GFLOP/s, ${giga(kernel.traffic)} GB/s`),
    );
  const limits = roofs && [
    roof("cache", roofs.cache),
    roof("memory", roofs.memory),
    s("text", { class: "tick", x: across(knees[0]), y: up(roofs.operations) - 6 }, `peak ${giga(roofs.operations)} GFLOP/s`),
  ];
  fill(
    $("roofline"),
    h("h2", {}, roofs ? "Roofline" : "Speed and intensity", legend()),
    s(
      "svg",
      { width, height, role: "img", "aria-label": "Roofline" },
      grid,
      limits,
      points.toSorted((a, b) => (a === state.step?.kernel) - (b === state.step?.kernel)).map(point),
    ),
    leftOut(points),
  );
}

/** Say how much of the time has no point, and why. */
function leftOut(points) {
  const rest = ranked.filter((kernel) => !points.includes(kernel));
  const share = (kernels) => sum(kernels, (kernel) => kernel.weight) / totalWeight;
  const parts = [
    [share(rest.filter((kernel) => !kernel.operations)), "no arithmetic counted"],
    [share(rest.filter((kernel) => kernel.operations)), "too short"],
  ].filter(([part]) => part >= 0.01);
  const text = parts.map(([part, why]) => `${percent(part)} of the time (${why})`).join("; ");
  return text && h("p", { class: "note left-out" }, `Not plotted: ${text}.`);
}

function logScale(values, from, to) {
  const [low, high] = [Math.min(...values) / 1.8, Math.max(...values) * 1.8];
  const scale = (x) => from + ((to - from) * Math.log(x / low)) / Math.log(high / low);
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++)
    ticks.push(...(high / low < 1000 ? [1, 3] : [1]).map((digit) => digit * 10 ** power));
  return Object.assign(scale, { low, high, ticks: ticks.filter((x) => low <= x && x <= high) });
}
