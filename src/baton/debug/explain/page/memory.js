// The arena: each value is a bar at its slot's offset, from the step that writes it to the last that reads it.

function writersToArena() {
  const { steps, arena } = report.segments[state.segment];
  return [...new Set(arena.values.map((value) => steps[value.first]))];
}

function drawMemory() {
  const { steps = [], arena } = report.segments[state.segment] ?? {};
  if (!arena?.values.length)
    return fill($("memory"), h("p", { class: "note" }, "No value passes between kernels, so there is no arena."));
  const live = steps.map(() => 0);
  for (const { first, last, bytes } of arena.values) for (let at = first; at <= last; at++) live[at] += bytes;
  const assumed = Object.entries(arena.assumed).map(([name, n]) => `${name} = ${n}`).join(", ");
  const chart = h("div", { class: "scroll" });
  fill(
    $("memory"),
    h(
      "div",
      { class: "heading" },
      h("dl", { class: "figures" }, figures([
        [`arena, in ${count(arena.slots.length, "slot")}`, size(arena.bytes)],
        ["most alive at once", size(live.reduce((a, b) => Math.max(a, b)))],
        [`${count(arena.values.length, "value")}, if none shared a slot`, size(sum(arena.values, (x) => x.bytes))],
      ])),
      legend(),
      h("p", {}, "Each bar is a value, from the step that writes it to the last that reads it. Inputs, outputs and weights lie outside the arena."),
      assumed && h("p", { class: "warning" }, `Some sizes are known only when the model runs. They are drawn for ${assumed}.`),
    ),
    chart,
  );

  const [left, top, height] = [72, 14, Math.max(chart.clientHeight - 4, 300)];
  const width = Math.max(chart.clientWidth, left + 16 + 3 * steps.length);
  const x = (step) => left + ((width - left - 16) * step) / steps.length;
  const y = (offset) => height - 40 - ((height - 40 - top) * offset) / (arena.bytes || 1);
  let labelled = Infinity;
  const boundaries = [...arena.slots.map((slot) => slot.offset), arena.bytes].map((offset) => {
    const hasRoom = labelled - y(offset) > 13;
    if (hasRoom) labelled = y(offset);
    return [
      s("line", { class: "grid", x1: left, x2: x(steps.length), y1: y(offset), y2: y(offset) }),
      hasRoom && s("text", { class: "tick end", x: left - 8, y: y(offset) + 4 }, size(offset)),
    ];
  });
  const every = [1, 2, 5, 10, 20, 50].find((n) => x(n) - x(0) > 32);
  const ticks = steps
    .filter(({ position }) => position % every === 0)
    .map(({ position }) => s("text", { class: "tick middle", x: x(position + 0.5), y: height - 24 }, position));
  const writers = writersToArena();
  const stop = writers.includes(state.step) ? state.step : writers[0];
  const bar = ({ slot, first, last, bytes, type }) => {
    const [step, { offset }] = [steps[first], arena.slots[slot]];
    const tall = Math.max(y(offset) - y(offset + bytes) - 1, 2);
    return s(
      "rect",
      {
        id: `value-${first}-${slot}`,
        class: step === state.step ? "value chosen" : "value",
        x: x(first) + 0.5,
        y: y(offset) - tall,
        width: x(last + 1) - x(first) - 1,
        height: tall,
        rx: 2,
        style: colourOf(step.kernel.template),
        ...pressable(() => select(step), step === stop ? 0 : -1),
      },
      s("title", {}, `${sourceOf(step)?.name ?? step.kernel.label}\n${type}, ${size(bytes)}\nsteps ${first} to ${last}, in slot ${slot}`),
    );
  };
  const axis = s("text", { class: "tick middle", x: (left + width) / 2, y: height - 6 }, "step");
  chart.append(s("svg", { width, height, role: "group", "aria-label": "Memory plan" }, boundaries, ticks, axis, arena.values.map(bar)));
  bringIntoView(chart.querySelector(".chosen"), chart);
}

steerByArrows($("memory"), () => [writersToArena(), state.step], select);
