"""The manual lists the public interface, and nothing in that list may go."""

import inspect
import pkgutil
import re

import pytest

from benchmarks.pages import DOCS

_SECTION = (DOCS / "interface.md").read_text("utf-8").partition("## The public names")[2]
LISTED = {owner: re.findall(r"`(\w+)`", names) for owner, names in re.findall(r"\| `(.+?)` \|(.+)", _SECTION)}


def test_the_list_has_not_shrunk():
    assert sum(map(len, LISTED.values())) >= 279


@pytest.mark.parametrize("owner", LISTED)
def test_every_listed_name_exists(owner):
    found = pkgutil.resolve_name(owner)
    assert [name for name in LISTED[owner] if not hasattr(found, name)] == []


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        ("compile", "model target opt_level shapes threads precision tuning passes observer"),
        ("load", "path threads"),
        ("export_c", "model folder name"),
        ("Model.run", "inputs out"),
    ],
)
def test_parameters_keep_their_names(function, parameters):
    signature = inspect.signature(pkgutil.resolve_name(f"baton:{function}"))
    assert set(parameters.split()) <= signature.parameters.keys()
