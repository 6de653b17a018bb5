"""The manual's own code, so that what is tested and timed is what is printed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    """Of its opening fence."""
    language: str
    label: str
    """What follows the language on that fence."""
    text: str

    def execute(self, names: dict[str, Any]) -> None:
        # At its own lines of the page, where errors point and kernel scripts find their source.
        exec(compile("\n" * self.line + self.text, self.page, "exec"), names)


def tokens_of(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks_of(page: Path) -> list[Block]:
    return [
        Block(page, token.map[0] + 1, *token.info.partition(" ")[::2], token.content)
        for token in tokens_of(page)
        if token.type in ("fence", "code_block")
    ]


def run_page(name: str | Path) -> dict[str, Any]:
    """Run the Python in a page of the manual, and give the names that it defines."""
    names = {"__name__": "manual"}
    for block in blocks_of(DOCS / name):
        if block.language == "python":
            block.execute(names)
    return names
