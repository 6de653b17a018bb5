// The pipeline, and one pass's change as a diff.

let drawnDiff = [];
const passesInSight = () => report.passes.filter((pass) => pass.segment === null || pass.segment === state.segment);
const hasChanged = (pass) => pass.added + pass.removed > 0;

function passRow(pass) {
  const change = hasChanged(pass)
    ? [h("span", { class: "more" }, `+${pass.added}`), " ", h("span", { class: "less" }, `−${pass.removed}`)]
    : "no change";
  const classes = [pass === state.pass && "chosen", !hasChanged(pass) && "dim"].filter(Boolean).join(" ");
  return h(
    "tr",
    { id: `row-of-pass-${report.passes.indexOf(pass)}`, class: classes, ...pressable(() => update({ pass, source: null }), pass === state.pass ? 0 : -1) },
    h("td", { class: "wide" }, h("b", {}, pass.name), pass.segment === null && h("small", {}, "your own")),
    h("td", {}, change),
    h("td", {}, pass.operators[1]),
    h("td", { class: "dim" }, duration(pass.seconds)),
  );
}

function diffRow([sign, text, id]) {
  if (sign === "@") return h("div", { class: "gap" }, text);
  const source = report.sources[id];
  const kind = { "+": "added", "-": "removed", " ": "kept" }[sign];
  return h(
    "div",
    { class: source && source === state.source ? `${kind} chosen` : kind },
    h("span", {}, sign),
    highlighted("code", text),
    h("small", { title: source?.name }, source && tail(source.name, 44)),
  );
}

async function drawPasses() {
  const passes = passesInSight();
  if (!passes.includes(state.pass)) state.pass = passes.find(hasChanged) ?? passes[0];
  const { pass, source } = state;
  const headings = [h("th", { class: "wide" }, "Pass"), ["lines", "operators", "time"].map((x) => h("th", {}, x))];
  fill($("passes"), h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, passes.map(passRow))));
  bringIntoView($("passes").querySelector(".chosen"), $("passes"));
  if (!pass || (pass === drawnDiff[0] && source === drawnDiff[1])) return;
  drawnDiff = [pass, source];

  const chip = ([name, n]) => h("span", { class: n > 0 ? "chip more" : "chip less" }, `${n > 0 ? "+" : "−"}${Math.abs(n)} ${name}`);
  const chips = Object.entries(pass.changes).sort((a, b) => a[1] - b[1]).map(chip);
  const body = h("div", { class: "scroll diff", tabindex: 0 });
  fill(
    $("diff"),
    h(
      "div",
      { class: "heading" },
      h("h2", {}, pass.name, h("span", { class: "tools" }, `${pass.operators[0]} → ${count(pass.operators[1], "operator")}`)),
      h("p", { class: "chips" }, chips),
      source && h("p", {}, h("code", {}, source.name), " has no kernel of its own: this pass removed its operators."),
    ),
    body,
  );
  const rows = await detail(`pass-${report.passes.indexOf(pass)}`);
  for (const row of rows) body.append(diffRow(row));
  if (!rows.length) body.append(h("p", { class: "note" }, "It left the graph as it was."));
  bringIntoView(body.querySelector(".removed.chosen"), body);
}

steerByArrows($("passes"), () => [passesInSight(), state.pass], (pass) => update({ pass, source: null }));
