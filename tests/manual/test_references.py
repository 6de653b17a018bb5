"""What the manual's prose points to is there."""

import re

import pytest

from benchmarks.pages import DOCS, PAGES, ROOT, tokens_of
from tests.manual import shell

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def inline(page, *kinds):
    return [child for token in tokens_of(page) for child in token.children or () if child.type in kinds]


def links_of(page):
    targets = [x.attrs.get("href") or x.attrs["src"] for x in inline(page, "link_open", "image")]
    return [target for target in targets if "://" not in target]


def anchors_of(page):
    tokens = tokens_of(page)
    headings = [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@each_page
def test_links_lead_somewhere(page):
    assert [link for link in links_of(page) if not leads_somewhere(page, link)] == []


def test_the_readme_links_to_every_page():
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= set(links_of(ROOT / "README.md"))


@each_page
def test_the_files_named_exist(page):
    paths = [x.content for x in inline(page, "code_inline") if re.fullmatch(r"(\w+/)+\w+\.py", x.content)]
    folders = [ROOT, ROOT / "src", ROOT / "src/baton"]
    assert [path for path in paths if not any((folder / path).exists() for folder in folders)] == []


@each_page
def test_the_make_targets_named_exist(page):
    for command in {x.content for x in inline(page, "code_inline") if x.content.startswith("make ")}:
        shell.run(command)
