// One step: where it came from, how its kernel is scheduled and why, and the kernel's code.

const LINES_IN_A_CHUNK = 200;
const DETAILS_TABS = ["Schedule", "Loop IR", report.language];
let drawnDetails = [];

function estimatesTable(estimates) {
  const [least, most] = [estimates[0].cost, estimates.at(-1).cost];
  const row = ({ plan, cost, is_chosen }) =>
    h(
      "div",
      { class: is_chosen ? "estimate taken" : "estimate" },
      h("span", {}, plan),
      h("span", {}, h("span", { class: "bar", style: `width: ${(100 * cost) / most}%` })),
      h("span", {}, `${(cost / least).toFixed(2)}×`),
    );
  return estimates.map(row);
}

/** What the roofline says of it. */
function limitOf(step) {
  const { kernel } = step;
  const { roofs } = report;
  if (!roofs || !kernel.traffic || !step.calls) return null;
  const [arithmetic, memory] = [(kernel.speed ?? 0) / roofs.operations, kernel.traffic / roofs.memory];
  const share = (x) => `${Math.round(100 * x)}%`;
  const work = `A call does ${amount(step.operations ?? 0)} operation${step.operations === 1 ? "" : "s"} and moves ${size(step.bytes ?? 0)}.`;
  if (arithmetic > memory) {
    const beyond = arithmetic > 1 ? " Narrow types and paired products can pass the peak; so can anything, if the machine was busy when that was measured." : "";
    return { topic: "Nearer roof", chosen: `arithmetic, at ${share(arithmetic)} of the peak`, why: work + beyond };
  }
  const cached = memory > 1 ? " It passes the memory's rate, so its data were in a cache." : "";
  return { topic: "Nearer roof", chosen: `moving data, at ${share(memory)} of the memory's rate`, why: work + cached };
}

/** The values that the symbols in the step's types had. */
function extentsOf({ kernel, segment }) {
  const words = new Set([...kernel.operands, kernel.result].join(" ").match(/\w+/g));
  const used = Object.entries(report.segments[segment].extents).filter(([name]) => words.has(name));
  const text = used.map(([name, [least, most]]) => `${name} = ${least}${least === most ? "" : ` to ${most}`}`).join(", ");
  return text && { topic: "Sizes", chosen: text, why: "The counts are for these values of its symbolic extents." };
}

function scheduleOf(step) {
  const { kernel } = step;
  const choice = ({ topic, chosen, why, estimates }) => [
    h("dt", {}, topic),
    h("dd", {}, h("b", {}, chosen), h("p", {}, why), estimates?.length > 0 && estimatesTable(estimates)),
  ];
  const sourceRow = (source) => {
    const members = kernel.members.filter((_, i) => step.sources[i] === source);
    return h(
      "li",
      { class: source && source === state.source ? "chosen" : null },
      h("code", {}, source?.name ?? "(made by the compiler)"),
      h("small", {}, source?.what && `${source.what} → `, members.map((member) => member.operator).join(", ")),
    );
  };
  return [
    h("dl", { class: "choices" }, [...kernel.choices, extentsOf(step), limitOf(step)].filter(Boolean).map(choice)),
    h("h3", {}, "Source nodes"),
    h("ul", { class: "sources" }, [...new Set(step.sources)].map(sourceRow)),
    h("h3", {}, "Operands"),
    h("ul", { class: "types" }, kernel.operands.map((type) => h("li", {}, h("code", {}, type)))),
  ];
}

const withoutTags = (html) => html.replace(/<[^>]*>/g, "");

/** In chunks, which the browser lays out only as they scroll into sight. */
function listing(lines) {
  const chunks = [];
  for (let start = 0; start < lines.length; start += LINES_IN_A_CHUNK) {
    const part = lines.slice(start, start + LINES_IN_A_CHUNK);
    const chunk = highlighted("pre", part.join("\n") + "\n");
    const longest = Math.max(...part.map((line) => withoutTags(line).length));
    chunk.style.containIntrinsicSize = `${longest}ch ${part.length}lh`;
    chunks.push(chunk);
  }
  return h("div", { class: "code" }, chunks);
}

/** Links to the longest blocks of assembly that jump back to their own labels. */
function innerLoops(lines, scroller) {
  const loops = [];
  let [label, start] = [null, 0];
  lines.forEach((line, at) => {
    const text = withoutTags(line);
    if (text.endsWith(":")) [label, start] = [text.slice(0, -1), at];
    else if (text.endsWith(` ${label}`)) loops.push({ start, length: at - start });
  });
  const link = ({ start, length }) => {
    const onclick = () => (scroller.scrollTop = start * parseFloat(getComputedStyle(scroller.querySelector("pre")).lineHeight));
    return h("button", { class: "chip", onclick }, count(length, "instruction"));
  };
  const longest = loops.sort((a, b) => b.length - a.length).slice(0, 3);
  return longest.length > 0 && h("p", { class: "chips jumps" }, "Inner loops", longest.map(link));
}

async function drawDetails() {
  const { step, source, tab } = state;
  const widening = state.isWide ? "Narrow ›" : "‹ Widen";
  if ($("widen")) $("widen").textContent = widening;
  // Drawing the same thing again would lose the reader's place in it.
  if ([step, source, tab].every((part, i) => part === drawnDetails[i])) return;
  drawnDetails = [step, source, tab];
  if (!step) return fill($("details"), h("p", { class: "note" }, "The model needs no kernel."));
  const { kernel } = step;
  const option = (each) =>
    h(
      "option",
      { selected: each === step ? "" : null },
      `${sourceOf(each)?.name ?? `step ${each.position}`}${each.seconds === null ? "" : ` · ${duration(each.seconds)}`}`,
    );
  const uses = h(
    "select",
    { id: "uses", "aria-label": "Use of this kernel", onchange: (event) => select(kernel.steps[event.target.selectedIndex]) },
    kernel.steps.map(option),
  );
  const body = h("div", { class: "scroll", tabindex: 0, style: colourOf(kernel.template) });
  fill(
    $("details"),
    h(
      "div",
      { class: "heading", style: colourOf(kernel.template) },
      h("h2", { class: "key" }, `#${kernel.rank}  ${kernel.label}`),
      h("p", {}, h("code", {}, `→ ${kernel.result}`)),
      h("label", {}, count(kernel.steps.length, "use"), uses),
    ),
    h(
      "div",
      { class: "tabs" },
      h("div", { class: "tabs", role: "tablist" }, tabs(DETAILS_TABS, tab, (tab) => update({ tab }))),
      h("button", { id: "widen", class: "widen", onclick: () => update({ isWide: !state.isWide }) }, widening),
    ),
    body,
  );
  if (tab === "Schedule") {
    fill(body, scheduleOf(step));
    bringIntoView(body.querySelector(".chosen"), body);
  } else {
    const lines = await detail(`${tab === "Loop IR" ? "loops" : "code"}-${kernel.id}`);
    fill(body, listing(lines));
    body.before(innerLoops(lines, body) || "");
  }
}
