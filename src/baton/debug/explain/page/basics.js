"use strict";
// The report's data, and what every view uses. Names from the model only ever become text nodes.

const $ = (id) => document.getElementById(id);
const report = JSON.parse($("overview").textContent);
const isTimed = report.untimed === null;
const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);
const greatest = (items, of) => items.reduce((best, item) => (of(item) > of(best) ? item : best), items[0]);

for (const kernel of report.kernels) kernel.steps = [];
for (const source of report.sources) source.steps = [];
report.segments.forEach((segment, number) =>
  segment.steps.forEach((step, position) => {
    Object.assign(step, { segment: number, position, kernel: report.kernels[step.kernel] });
    step.sources = step.sources.map((id) => report.sources[id]);
    step.kernel.steps.push(step);
    for (const source of new Set(step.sources)) source?.steps.push(step);
  }),
);
for (const kernel of report.kernels) {
  kernel.seconds = sum(kernel.steps, (step) => step.seconds);
  kernel.calls = isTimed ? sum(kernel.steps, (step) => step.calls) : kernel.steps.length;
  // Over all its calls. Equal steps may run at different sizes.
  const total = (of) => sum(kernel.steps, (step) => of(step) * (isTimed ? step.calls : 1));
  kernel.operations = total((step) => step.operations);
  kernel.bytes = total((step) => step.bytes);
  const rate = (amount) => (amount && kernel.seconds ? amount / kernel.seconds : null);
  kernel.speed = rate(kernel.operations);
  kernel.traffic = rate(kernel.bytes);
  kernel.weight = isTimed ? kernel.seconds : kernel.operations;
  kernel.label = labelOf(kernel.steps[0]);
}
const ranked = report.kernels.toSorted((a, b) => b.weight - a.weight);
const totalWeight = sum(ranked, (kernel) => kernel.weight) || 1;
ranked.forEach((kernel, place) => (kernel.rank = place + 1));

/** In the model's own words, for the nodes whose main work the step does; otherwise in Baton's. */
function labelOf({ kernel, sources }) {
  if (kernel.template === "attention") return "attention";
  const members = kernel.members.map((member, i) => ({ ...member, source: sources[i] }));
  const anchored = new Set(members.filter((member) => member.isAnchor).map((member) => member.source));
  const worksIn = (source) => source.steps.filter((step) => step.kernel.members.some((x, i) => !x.isMove && step.sources[i] === source));
  const isMain = (source) => anchored.has(source) || worksIn(source).every((step) => step.kernel === kernel);
  const word = ({ source, operator }) => (source?.isNode && isMain(source) ? source.what : operator);
  const working = members.filter((member) => !member.isMove).sort((a, b) => b.isAnchor - a.isAnchor);
  const words = (working.length ? working : members).map(word);
  return [...Map.groupBy(words, (x) => x.toLowerCase()).values()].map((alike) => alike.sort()[0]).join(" · ");
}

const state = { view: "Kernels", segment: 0, step: null, source: null, pass: null, tab: "Schedule", isWide: false };

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const s = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(element, ...children) {
  element.replaceChildren();
  return filled(element, {}, children);
}

function tabs(names, current, choose) {
  const tab = (name) =>
    h("button", { id: `tab-${name}`, role: "tab", "aria-selected": name === current, onclick: () => choose(name) }, name);
  return names.map(tab);
}

const figures = (pairs) =>
  pairs.filter(Boolean).map(([name, value]) => h("div", {}, h("dd", {}, value), h("dt", {}, name)));

async function detail(name) {
  const bytes = Uint8Array.from(atob($(name).textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** `html` was escaped when it was highlighted. */
const highlighted = (tag, html) => Object.assign(h(tag), { innerHTML: html });

const digits = (x) => String(Number(x.toPrecision(3)));

function scaled(x, base, units) {
  const power = Math.min(Math.max(Math.floor(Math.log(x) / Math.log(base)), 0), units.length - 1);
  return `${digits(x / base ** power)} ${units[power]}`.trim();
}

const duration = (seconds) => scaled(seconds * 1e6, 1000, ["µs", "ms", "s"]);
const size = (bytes) => scaled(bytes, 1000, ["B", "kB", "MB", "GB", "TB"]);
const amount = (x) => scaled(x, 1000, ["", "k", "M", "G", "T"]);
const giga = (rate) => (rate ? digits(rate / 1e9) : "–");
const percent = (share) => `${(share * 100).toFixed(1)}%`;
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const head = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const tail = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

const templates = [...new Set(ranked.map((kernel) => kernel.template))];
const colourOf = (template) => `--colour: var(--${template}, var(--other))`;
const legend = () => h("span", { class: "tools" }, templates.map((name) => h("span", { class: "key", style: colourOf(name) }, name)));

/** The node that a step is best known by: its contraction's, or else that of its last operator but for conversions. */
function sourceOf(step) {
  const anchor = step.kernel.members.findIndex((member) => member.isAnchor);
  const working = step.sources.filter((_, i) => !step.kernel.members[i].isConversion);
  return step.sources[anchor] ?? working.findLast(Boolean) ?? step.sources.findLast(Boolean);
}

/** The step that stands for a kernel in the ranking and the roofline. */
const slowestStepOf = (kernel) => greatest(kernel.steps, (step) => step.seconds ?? 0);

/** Scroll `container` alone, and only if `element` is out of sight. */
function bringIntoView(element, container) {
  if (!element) return;
  const [inner, outer] = [element.getBoundingClientRect(), container.getBoundingClientRect()];
  const covered = container.querySelector("thead")?.offsetHeight ?? 24;
  if (inner.top < outer.top + covered || inner.bottom > outer.bottom)
    container.scrollTop += inner.top - outer.top - Math.max(outer.height - inner.height, 0) / 2;
  if (inner.width < outer.width && (inner.left < outer.left || inner.right > outer.right))
    container.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
}
