"""Write docs/onnx-operators.md from the importer's registry: `python -m conformance.page`."""

from collections import defaultdict
from pathlib import Path

import onnx

from baton.frontends.onnx import converters  # noqa: F401  (importing them fills the registry)
from baton.frontends.onnx.files import OLDEST_OPSET
from baton.frontends.onnx.functions import has_standard_body
from baton.frontends.onnx.registry import CONVERTERS
from conformance.disagreements import DISAGREEMENTS

PATH = Path(__file__).resolve().parent.parent / "docs" / "onnx-operators.md"

_PAGE = """\
# ONNX operators

`python -m conformance.page` writes this page. Baton reads the default domain in opsets {oldest} to {newest}, on
tensors of booleans, 8- to 64-bit integers, float16, bfloat16, float32 and float64. It refuses by name
strings, complex numbers, narrower types, and the training and `ai.onnx.ml` domains.

## Shapes that depend on data

Axes, shapes, pads, scales, repeats and counts may be computed while the model runs. Only ranks must be known
while compiling, so these are refused: a shape or a list of axes whose own length is not known, and `Squeeze`
without axes where an extent may or may not be 1.

Arithmetic on the shapes of tensors costs nothing at run time: it becomes symbolic extents. That includes
sums and products in floats with short binary fractions, as in `floor(height * 0.5)`. Any other extent is
read from its tensor, which ends one native call and starts another.

## Where the specification leaves a choice

| Operator | Baton's meaning |
| --- | --- |
| random operators, `Dropout` in training | A model keeps no state, so a node draws the same numbers on every run and in every turn of a loop. They follow from its `seed`, or from its name. |
| `Reshape` | An entry that comes from the shape of a tensor stands for itself, even when it is 0. |
| `Resize` | A size is `floor(extent * scale)` in float32, whatever the `roi`. |
| `MaxPool` | The index is that of the first greatest element. |
| `MaxUnpool` | With `output_shape`, indices are places in a tensor of that shape. |
| `ScatterElements`, `ScatterND` | Of several updates to one place with no reduction, the last remains. |
| `TopK`, `NonMaxSuppression`, `Unique` | Equal elements keep their order, and NaN is the greatest. |

## ONNX's tests

`baton.onnx_backend` is ONNX's standard backend interface: `prepare`, `run_model`, `run_node`,
`is_compatible` and `supports_device`. The options of `baton.compile` pass through it.

```python
import baton.onnx_backend as backend

outputs = backend.prepare(model, opt_level=2).run([image])
```

`make conformance` runs ONNX's node tests through it, in processes that may crash, and names each test that
does not pass. It fails unless every one of those is a refusal or is listed here.
`CONFORMANCE_FLAGS="resize --opt-level 0"` runs some of them in another way.

| Tests | Why Baton disagrees |
| --- | --- |
{disagreements}

## Operators

An operator is converted to Baton's own, or expanded into the function body that ONNX gives it.

| Operator | Versions | Support |
| --- | --- | --- |
{operators}
"""


def page() -> str:
    versions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            versions[schema.name].append(schema.since_version)
    return _PAGE.format(
        oldest=OLDEST_OPSET,
        newest=onnx.defs.onnx_opset_version(),
        disagreements="\n".join(
            f"| {', '.join(f'`{name}`' for name in names)} | {reason} |"
            for names, reason in DISAGREEMENTS.items()
        ),
        operators="\n".join(_row(name, sorted(versions[name])) for name in sorted(versions)),
    )


def _row(name: str, versions: list[int]) -> str:
    first = max((version for version in versions if version <= OLDEST_OPSET), default=0)
    support = "converted" if name in CONVERTERS else "expanded" if has_standard_body(name, "") else "refused"
    return f"| {name} | {', '.join(str(version) for version in versions if version >= first)} | {support} |"


if __name__ == "__main__":
    PATH.write_text(page(), encoding="utf-8")
