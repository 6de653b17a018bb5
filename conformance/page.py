"""Write docs/onnx-operators.md from the importer's registry: `python -m conformance.page`."""

from collections import defaultdict
from pathlib import Path

import onnx

from baton.frontends.onnx import converters  # noqa: F401  (importing them fills the registry)
from baton.frontends.onnx.files import OLDEST_OPSET
from baton.frontends.onnx.functions import has_standard_body
from baton.frontends.onnx.registry import CONTRIB_SCHEMAS, CONVERTERS
from conformance.disagreements import DISAGREEMENTS

PATH = Path(__file__).resolve().parent.parent / "docs" / "onnx-operators.md"

_TEMPLATE = Path(__file__).with_name("page.md.in")


def page() -> str:
    versions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            versions[schema.name].append(schema.since_version)
    return _TEMPLATE.read_text(encoding="utf-8").format(
        oldest=OLDEST_OPSET,
        newest=onnx.defs.onnx_opset_version(),
        disagreements="\n".join(
            f"| {', '.join(f'`{name}`' for name in names)} | {reason} |"
            for names, reason in DISAGREEMENTS.items()
        ),
        contrib="\n".join(f"- `{name}`" for name in sorted(CONTRIB_SCHEMAS)),
        operators="\n".join(_row(name, sorted(versions[name])) for name in sorted(versions)),
    )


def _row(name: str, versions: list[int]) -> str:
    first = max((version for version in versions if version <= OLDEST_OPSET), default=0)
    support = "converted" if name in CONVERTERS else "expanded" if has_standard_body(name, "") else "refused"
    return f"| {name} | {', '.join(str(version) for version in versions if version >= first)} | {support} |"


if __name__ == "__main__":
    PATH.write_text(page(), encoding="utf-8")
