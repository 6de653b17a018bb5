// The steps of a segment, laid out by dagre. A repeated block shows one of its copies until it is unfolded.

const NODE = { width: 180, height: 46 };
const MEMBER = { width: 88, height: 20 };
const FOLDER = { width: 80, height: 17 };
const MOST_STEPS = 400; // Layout takes more than linear time.
const FAR = 8; // Steps.
const graph = { unfolded: new Set(), opened: new Set(), copies: new Map(), folders: new Map(), zoom: null, key: null };

/** Each of the `blocks` lists nodes that stay together, with no other among them. */
function layout(nodes, edges, options, blocks = []) {
  const g = new dagre.graphlib.Graph({ compound: true }).setGraph(options);
  for (const [id, node] of nodes) g.setNode(id, node);
  blocks.forEach((ids, number) => ids.forEach((id) => g.setNode(`block ${number}`, {}).setParent(id, `block ${number}`)));
  for (const [from, to] of edges) g.setEdge(from, to, {});
  dagre.layout(g);
  return g;
}

/** A smooth curve, with dagre's points to guide it. */
function edgePath({ points }) {
  const middle = (a, b) => `${(a.x + b.x) / 2},${(a.y + b.y) / 2}`;
  const bends = points.slice(1, -1).map((p, i) => `Q${p.x},${p.y} ${middle(p, points[i + 2])}`);
  const [first, last] = [points[0], points.at(-1)];
  const d = `M${first.x},${first.y} L${middle(first, points[1])} ${bends.join(" ")} L${last.x},${last.y}`;
  return s("path", { class: "edge", d, "marker-end": "url(#arrow)" });
}

const cornerOf = (node) => `translate(${node.x - node.width / 2},${node.y - node.height / 2})`;

function toggle(set, item) {
  if (!set.delete(item)) set.add(item);
  graph.key = null;
  keepingFocus(() => drawGraph(false));
  if (set !== graph.unfolded) return;
  const { button } = graph.folders.get(item) ?? {};
  const isInBlock = item.flat().includes(state.step.position);
  bringIntoView(isInBlock ? $("graph").querySelector(".step.chosen") : button, $("graph"));
  followScroll();
}

/** The button in the panel's heading, which is in sight even when no block is. */
function drawFoldAll({ repeats = [] } = {}) {
  const areUnfolded = repeats.every((repeat) => graph.unfolded.has(repeat));
  $("fold-all").hidden = !repeats.length;
  $("fold-all").textContent = areUnfolded ? "Fold all" : "Unfold all";
  $("fold-all").onclick = () => {
    for (const repeat of repeats) graph.unfolded[areUnfolded ? "delete" : "add"](repeat);
    graph.key = null;
    drawGraph();
  };
}

function membersOf(step) {
  const { members } = step.kernel;
  const nodes = members.map((member, i) => [String(i), { ...MEMBER, width: 16 + 6 * member.operator.length }]);
  const edges = members.flatMap((member, i) => member.reads.map((x) => [String(x), String(i)]));
  const g = layout(nodes, edges, { ranksep: 14, nodesep: 8, edgesep: 8, marginx: 12, marginy: 6 });
  const member = ([id, node]) =>
    s(
      "g",
      { class: "member", transform: cornerOf(node) },
      s("title", {}, `${step.sources[id]?.name ?? ""}\n${members[id].type}`),
      s("rect", { width: node.width, height: node.height, rx: 10 }),
      s("text", { x: node.width / 2, y: 14 }, members[id].operator),
    );
  return { ...g.graph(), parts: [g.edges().map((edge) => edgePath(g.edge(edge))), nodes.map(member)] };
}

function stepNode(node) {
  const { step, standsFor, inside, width, height } = node;
  const { kernel } = step;
  const name = sourceOf(step)?.name ?? kernel.result;
  const seconds = sum(standsFor, (x) => x.seconds);
  const opener = (event) => (event.stopPropagation(), toggle(graph.opened, step));
  return s(
    "g",
    { id: `step-${step.position}`, class: "step", transform: cornerOf(node), style: colourOf(kernel.template), ...pressable(() => select(step)) },
    s("title", {}, `${kernel.label}\n${name}\n${kernel.result}`),
    s("rect", { class: "box", width, height, rx: 7 }),
    s("rect", { class: "stripe", x: 6, y: 9, width: 3, height: NODE.height - 18, rx: 1.5 }),
    s("text", { class: "name", x: 15, y: 19 }, head(kernel.label, kernel.members.length > 1 ? 21 : 25)),
    s("text", { class: "dim", x: 15, y: 35 }, tail(name, isTimed ? 16 : 27)),
    isTimed && s("text", { class: "time", x: width - 8, y: 35 }, duration(seconds)),
    kernel.members.length > 1 &&
      s(
        "g",
        { id: `opener-${step.position}`, class: "opener", transform: `translate(${width - 33},7)`, ...pressable(opener) },
        s("title", {}, inside ? "Fold the group" : "Show the fused operators"),
        s("rect", { width: 26, height: 16, rx: 8 }),
        s("text", { x: 13, y: 12 }, inside ? "−" : `+${kernel.members.length}`),
      ),
    inside && s("g", { transform: `translate(${(width - inside.width) / 2},${NODE.height - 2})` }, inside.parts),
  );
}

const portOf = (port) => ({ port, height: 34, width: Math.min(30 + 6 * Math.max(port.name.length, port.type.length), 160) });

function portNode(node) {
  const { name, type, writer } = node.port;
  return s(
    "g",
    { class: writer ? "port linked" : "port", transform: cornerOf(node), onclick: () => writer && select(writer) },
    s("title", {}, `${name}: ${type}`, writer && `\nfrom segment ${writer.segment}; click to go there`),
    s("rect", { width: node.width, height: node.height, rx: 17 }),
    s("text", { class: "name", x: node.width / 2, y: 15 }, tail(node.port.name, 22)),
    s("text", { class: "dim", x: node.width / 2, y: 28 }, head(node.port.type, 26)),
  );
}

/** The frame round a block's steps, with the button that folds or unfolds it. */
function blockFrame(repeat, nodes, steps) {
  const edge = (pick, sign, axis, side) => pick(...nodes.map((n) => n[axis] + sign * (n[side] / 2 + 8)));
  const [left, right] = [edge(Math.min, -1, "x", "width"), edge(Math.max, 1, "x", "width")];
  const [top, bottom] = [edge(Math.min, -1, "y", "height"), edge(Math.max, 1, "y", "height")];
  const isFolded = !graph.unfolded.has(repeat);
  const seconds = sum(repeat.flat(), (position) => steps[position].seconds);
  const frame = s("rect", { class: "block", x: left, y: top, width: right - left, height: bottom - top, rx: 11 });
  const button = s(
    "g",
    { id: `folder-${repeat[0][0]}`, class: "folder", transform: `translate(${left + 8},${top - 11})`, ...pressable(() => toggle(graph.unfolded, repeat)) },
    s("title", {}, `${repeat.length} copies of ${count(repeat[0].length, "step")}${isTimed ? `, ${duration(seconds)} in all` : ""}`),
    s("rect", { ...FOLDER, rx: 8.5 }),
    s("text", { x: 40, y: 12.5 }, `×${repeat.length} · ${isFolded ? "unfold" : "fold"}`),
  );
  graph.folders.set(repeat, { button, left, right, top, bottom });
  return [frame, button];
}

/** For each step that is drawn, the steps whose place it takes. */
function foldedSteps({ steps, repeats }) {
  const shown = new Map(steps.map((step) => [step.position, [step]]));
  const aliases = new Map();
  for (const repeat of repeats.filter((repeat) => !graph.unfolded.has(repeat))) {
    const copy = graph.copies.get(repeat) ?? repeat[0];
    for (const position of repeat.flat()) shown.delete(position);
    copy.forEach((position, i) => {
      shown.set(position, repeat.map((each) => steps[each[i]]));
      for (const each of repeat) aliases.set(each[i], { position, first: repeat[0][i] });
    });
  }
  return { shown, aliases };
}

/** A value that every layer reads is named again beside its far readers. Its edges would fill the picture. */
function cutLongEdges(nodes, edges, blocks) {
  const order = new Map([...nodes.keys()].map((id, place) => [id, place]));
  for (const [from, leaving] of Map.groupBy(edges, (edge) => edge[0])) {
    const { step, port } = nodes.get(from);
    const isFar = ([, to]) => nodes.get(to).step && order.get(to) - order.get(leaving[0][1]) > FAR;
    for (const edge of leaving.length > 3 ? leaving.filter(isFar) : []) {
      edge[0] = `${from} at ${edge[1]}`;
      const again = port ?? { name: `↑ ${sourceOf(step)?.name ?? step.kernel.label}`, type: step.kernel.result };
      nodes.set(edge[0], portOf(again));
      blocks.find((ids) => ids.includes(edge[1]))?.push(edge[0]);
    }
  }
}

function layOutSegment(segment) {
  const { shown, aliases } = foldedSteps(segment);
  const all = [...shown.keys()].sort((a, b) => a - b);
  const start = Math.max(Math.min(all.indexOf(state.step?.position) - MOST_STEPS / 2, all.length - MOST_STEPS), 0);
  const positions = all.slice(start, start + MOST_STEPS);
  const idOf = (position) => String(aliases.get(position)?.position ?? position);
  const nodes = new Map(positions.map((position) => {
    const step = segment.steps[position];
    const inside = graph.opened.has(step) && membersOf(step);
    const [width, height] = [Math.max(NODE.width, inside.width ?? 0), NODE.height + (inside.height ?? 0)];
    return [String(position), { step, standsFor: shown.get(position), inside, width, height }];
  }));
  // A copy has its own inputs of the model, but otherwise the first one's wiring, so that no edge leads back.
  const edges = positions.flatMap((position) => {
    const [own, first] = [position, aliases.get(position)?.first ?? position].map((x) => segment.steps[x].reads);
    return first.map((x, i) => [idOf(x < 0 && own[i] < 0 ? own[i] : x), String(position)]);
  });
  segment.inputs.forEach((port, i) => {
    if (edges.some(([from]) => from === String(-1 - i))) nodes.set(String(-1 - i), portOf(port));
  });
  for (const [id, ports] of Map.groupBy(segment.outputs, (port) => idOf(port.step))) {
    const port = ports.find((port) => String(port.step) === id) ?? ports[0];
    const name = ports.length > 1 ? `${port.name} and ${ports.length - 1} more` : port.name;
    if (nodes.has(id)) nodes.set(`output of ${id}`, portOf({ ...port, name }));
    edges.push([id, `output of ${id}`]);
  }
  const drawn = edges.filter((edge) => edge.every((id) => nodes.has(id)));
  const blocks = segment.repeats.map((repeat) => repeat.flat().map(String).filter((id) => nodes.has(id)));
  cutLongEdges(nodes, drawn, blocks);
  const g = layout(nodes, drawn, { ranksep: 24, nodesep: 14, edgesep: 8, marginx: 10, marginy: 14 }, blocks);
  return { g, nodes, blocks, hidden: all.length - positions.length };
}

function drawGraph(followsSelection = true) {
  const segment = report.segments[state.segment];
  drawFoldAll(segment);
  if (!segment?.steps.length) {
    graph.key = null;
    return fill($("graph"), h("p", { class: "note" }, "There are no kernels here."));
  }
  for (const repeat of segment.repeats) {
    const copy = repeat.find((copy) => state.step?.segment === state.segment && copy.includes(state.step.position));
    if (copy) graph.copies.set(repeat, copy);
  }
  const isDrawn = () => [...graph.nodes.values()].some((node) => node.step === state.step);
  if (graph.key !== segment || !isDrawn()) {
    const { g, nodes, blocks, hidden } = layOutSegment(segment);
    graph.folders.clear();
    const frames = blocks.flatMap((ids, number) =>
      ids.length ? [blockFrame(segment.repeats[number], ids.map((id) => nodes.get(id)), segment.steps)] : [],
    );
    const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" };
    const { width, height } = g.graph();
    const svg = s(
      "svg",
      { viewBox: `0 0 ${width} ${height}` },
      s("marker", arrow, s("path", { d: "M0,0 L8,4 L0,8 z" })),
      frames.map(([frame]) => frame),
      g.edges().map((edge) => edgePath(g.edge(edge))),
      [...nodes.values()].map((node) => (node.element = node.step ? stepNode(node) : portNode(node))),
      frames.map(([, button]) => button),
    );
    const note = hidden > 0 && h("p", { class: "note" }, `${count(hidden, "step")} far from the chosen one are not drawn.`);
    Object.assign(graph, { key: segment, nodes, svg, width, height });
    sizeGraph();
    fill($("graph"), note, svg);
  }
  sizeGraph();
  for (const { step, port, element } of graph.nodes.values()) {
    element.classList.toggle("kin", step !== undefined && step.kernel === state.step?.kernel);
    element.classList.toggle("found", port?.sources?.includes(state.source) ?? false);
    if (step) markChosen(element, step === state.step);
  }
  if (followsSelection) {
    bringIntoView($("graph").querySelector(".found"), $("graph"));
    bringIntoView($("graph").querySelector(".chosen"), $("graph"));
  }
  followScroll();
}

steerByArrows(
  $("graph"),
  () => {
    const segment = report.segments[state.segment];
    const positions = [...foldedSteps(segment).shown.keys()].sort((a, b) => a - b);
    return [positions.map((position) => segment.steps[position]), state.step];
  },
  select,
);
