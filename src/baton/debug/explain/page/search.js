// Find a node by its name in the source model, and go to what became of it.

const MOST_MATCHES = 40;

/** A sentence for the list of matches, and the way there. */
function fateOf(source) {
  const step = source.steps.find((each) => sourceOf(each) === source && each.kernel.members.some((m) => m.isAnchor)) ?? source.steps[0];
  if (step) return [`kernel #${step.kernel.rank}, ${step.kernel.label}`, () => select(step, source)];
  const pass = report.passes[source.leftIn];
  if (pass) return [`removed by ${pass.name}`, () => update({ view: "Passes", pass, source, segment: pass.segment ?? state.segment })];
  for (const { inputs, steps } of report.segments) {
    const input = inputs.findIndex((port) => report.sources[port.source] === source);
    const reader = input >= 0 && steps.find((each) => each.reads.includes(-1 - input));
    if (reader) return [`read by kernel #${reader.kernel.rank}`, () => select(reader)];
  }
  return ["needs no kernel", () => {}];
}

function showMatches() {
  const query = $("search").value.trim().toLowerCase();
  const closeness = ({ name }) => (name.toLowerCase() === query ? 0 : name.toLowerCase().includes(query) ? 1 : 2);
  const found = report.sources
    .filter(({ name, what }) => `${name}\n${what}`.toLowerCase().includes(query))
    .sort((a, b) => closeness(a) - closeness(b));
  const match = (source, place) => {
    const [fate, go] = fateOf(source);
    const onclick = () => (($("matches").hidden = true), go());
    return h(
      "div",
      { role: "option", "aria-selected": place === 0, onclick },
      h("code", {}, source.name),
      h("small", {}, [source.what, fate].filter(Boolean).join(" · ")),
    );
  };
  fill(
    $("matches"),
    found.slice(0, MOST_MATCHES).map(match),
    found.length > MOST_MATCHES && h("p", { class: "note" }, `and ${found.length - MOST_MATCHES} more`),
    !found.length && h("p", { class: "note" }, "No node has this name. Those that only give shapes or constants end at import."),
  );
  $("matches").hidden = !query;
}

function steerMatches(event) {
  const options = [...$("matches").querySelectorAll("[role=option]")];
  const current = options.findIndex((option) => option.ariaSelected === "true");
  const next = options[current + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
  if (event.key === "Enter" && !$("matches").hidden) options[current]?.click();
  if (next) {
    [options[current].ariaSelected, next.ariaSelected] = ["false", "true"];
    next.scrollIntoView({ block: "nearest" });
    event.preventDefault();
  }
}

filled($("search"), { oninput: showMatches, onfocus: showMatches, onkeydown: steerMatches }, []);
addEventListener("click", (event) => event.target.closest(".search") || ($("matches").hidden = true));
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === $("search")) return;
  event.preventDefault();
  $("search").select();
});
