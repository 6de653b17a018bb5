"""The manual's own code, so that what is tested and timed is what is printed."""

from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[1] / "docs"


def run_page(name: str | Path) -> dict[str, Any]:
    """Run the Python in a page of the manual, and give the names that it defines."""
    path = DOCS / name
    is_code = False
    lines = []
    for line in path.read_text("utf-8").splitlines():
        is_code = line == "```python" if line.startswith("```") else is_code
        lines.append(line if is_code and not line.startswith("```") else "")
    exec(compile("\n".join(lines), path, "exec"), names := {"__name__": "manual"})
    return names
