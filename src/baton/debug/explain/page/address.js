// The address holds the selection, so that a link, a reload and the Back button all return to it.

function addressOfState() {
  const { view, segment, step, source, pass, tab, isWide } = state;
  const parts = {
    view,
    segment,
    step: step?.position,
    tab,
    pass: view === "Passes" && pass ? report.passes.indexOf(pass) : undefined,
    node: source ? report.sources.indexOf(source) : undefined,
    wide: isWide ? 1 : undefined,
  };
  return `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => value !== undefined))}`;
}

/** What the address leaves out, or names but this report lacks, is as when the page first opens. */
function stateOfAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const item = (items, name) => (/^\d+$/.test(parts.get(name)) ? items[Number(parts.get(name))] : undefined);
  const oneOf = (names, name) => (names.includes(parts.get(name)) ? parts.get(name) : names[0]);
  const segment = item(report.segments, "segment");
  const step = segment ? item(segment.steps, "step") : ranked[0] && slowestStepOf(ranked[0]);
  return {
    view: oneOf(Object.keys(VIEWS), "view"),
    segment: segment ? report.segments.indexOf(segment) : (step?.segment ?? 0),
    step: step ?? null,
    tab: oneOf(DETAILS_TABS, "tab"),
    pass: item(report.passes, "pass") ?? null,
    source: item(report.sources, "node") ?? null,
    isWide: parts.has("wide"),
  };
}

/** `how` is "pushState" for a choice that Back should undo, and otherwise "replaceState". */
function writeAddress(how) {
  if (location.hash === addressOfState()) return;
  try {
    history[how](null, "", addressOfState());
  } catch {
    // A sandboxed frame has no history to write to, and the page works without it.
  }
}
