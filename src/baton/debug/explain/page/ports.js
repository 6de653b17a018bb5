// The values that enter and leave each segment: what to call them, and which steps write and read them.

/** The port of the segment that makes a value, or the model's input that it is. */
const resolved = ({ input, segment, position }) => (input === undefined ? report.segments[segment].outputs[position] : report.sources[input]);

// A source has `ports` if it is an input or an output of the model.
for (const id of [...report.inputs, ...report.outputs.map((output) => output.source)]) report.sources[id].ports = [];

for (const { steps, inputs, outputs } of report.segments) {
  for (const port of outputs) Object.assign(port, { steps: [steps[port.step]], sources: [] });
  for (const port of inputs) Object.assign(port, { steps: [], sources: [] });
  for (const step of steps) for (const read of step.reads) if (read < 0) inputs[-1 - read].steps.push(step);
}

function link(source, port) {
  source.ports.push(port);
  port.sources.push(source);
}

for (const { source, origins } of report.outputs) {
  for (const origin of origins.map(resolved)) {
    if (origin.ports) report.sources[source].sameAs = origin;
    else link(report.sources[source], origin);
  }
}

for (const port of report.segments.flatMap((segment) => segment.outputs))
  port.name = port.sources.map((source) => source.name).join(", ") || (sourceOf(port.steps[0])?.name ?? port.steps[0].kernel.label);

for (const port of report.segments.flatMap((segment) => segment.inputs)) {
  const origins = port.origins.map(resolved);
  for (const origin of origins) if (origin.ports) link(origin, port);
  // A value has the same name where it is written and where it is read. One that a loop carries has two origins.
  if (origins.length === 1) port.name = origins[0].name;
  port.writer = origins.findLast((origin) => !origin.ports)?.steps[0];
}
