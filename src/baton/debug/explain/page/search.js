// Find a node, an input or an output by its name in the source model, and go to what became of it.

const MOST_MATCHES = 40;

/** The step that does most of a node's work. Others may only pad its operands or convert their layout. */
function mainStepOf(source) {
  const importance = (member) => (member.isAnchor ? 3 : member.isConversion ? 0 : member.isMove ? 1 : 2);
  const roleIn = (step) => Math.max(...step.kernel.members.filter((_, i) => step.sources[i] === source).map(importance));
  const role = Math.max(...source.steps.map(roleIn));
  const candidates = source.steps.filter((step) => roleIn(step) === role);
  return greatest(candidates, (step) => step.operations ?? 0);
}

function fateOfPort(source) {
  const step = source.ports.flatMap((port) => port.steps)[0];
  const isInput = source.what === "input";
  if (step) return [`${isInput ? "read" : "written"} by kernel #${step.kernel.rank}, ${step.kernel.label}`, () => select(step, source)];
  if (source.sameAs) return [`the input ${source.sameAs.name}, unchanged`, () => {}];
  return [isInput ? "no kernel reads it directly" : "no kernel writes it directly", () => {}];
}

/** A sentence for the list of matches, and the way there. */
function fateOf(source) {
  if (source.ports) return fateOfPort(source);
  const step = mainStepOf(source);
  if (step) return [`kernel #${step.kernel.rank}, ${step.kernel.label}`, () => select(step, source)];
  const pass = report.passes[source.leftIn];
  if (pass) return [`removed by ${pass.name}`, () => update({ view: "Passes", pass, source, segment: pass.segment ?? state.segment })];
  return ["needs no kernel", () => {}];
}

function closeMatches() {
  $("matches").hidden = true;
  $("search").ariaExpanded = "false";
}

function showMatches() {
  const query = $("search").value.trim().toLowerCase();
  const closeness = ({ name }) => (name.toLowerCase() === query ? 0 : name.toLowerCase().includes(query) ? 1 : 2);
  const found = report.sources
    .filter(({ name, what }) => `${name}\n${what}`.toLowerCase().includes(query))
    .sort((a, b) => closeness(a) - closeness(b));
  const match = (source, place) => {
    const [fate, go] = fateOf(source);
    const onclick = () => (closeMatches(), go());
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
  $("search").ariaExpanded = String(Boolean(query));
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

filled($("search"), { oninput: showMatches, onfocus: showMatches, onclick: showMatches, onblur: closeMatches, onkeydown: steerMatches }, []);
// The field keeps the focus while a match is clicked, or the list would close under the pointer.
$("matches").addEventListener("mousedown", (event) => event.preventDefault());
