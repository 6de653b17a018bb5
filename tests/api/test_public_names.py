"""The manual lists the public interface. promised_names.txt is what it has ever listed, and only grows."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from benchmarks.pages import DOCS

_SECTION = (DOCS / "interface.md").read_text("utf-8").partition("## The public names")[2]
LISTED = {owner: re.findall(r"`(\w+)`", names) for owner, names in re.findall(r"\| `(.+?)` \|(.+)", _SECTION)}


def test_no_promised_name_has_left_the_list():
    promised = Path(__file__).with_name("promised_names.txt").read_text().split()
    listed = [f"{owner}.{name}" for owner, names in LISTED.items() for name in names]
    assert set(promised) - set(listed) == set()
    assert set(listed) - set(promised) == set(), "add them to promised_names.txt"


@pytest.mark.parametrize("owner", LISTED)
def test_every_listed_name_exists(owner):
    found = pkgutil.resolve_name(owner)
    assert [name for name in LISTED[owner] if not hasattr(found, name)] == []


@pytest.mark.parametrize("owner", ["baton", "baton.kernels", "baton.script"])
def test_all_that_these_offer_is_listed(owner):
    assert set(pkgutil.resolve_name(owner).__all__) <= set(LISTED[owner])


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        ("compile", "model target opt_level shapes threads precision weights state tuning passes observer"),
        ("load", "path threads"),
        ("export_c", "model folder name"),
        ("Model.run", "inputs out"),
        ("check", "model inputs shapes passes seconds script"),
        ("explain", "model output inputs seconds"),
        ("tune", "model records target seconds trials timeout inputs scheduler progress"),
        ("operator", "name reference gradient"),
    ],
)
def test_parameters_keep_their_names(function, parameters):
    signature = inspect.signature(pkgutil.resolve_name(f"baton:{function}"))
    assert set(parameters.split()) <= signature.parameters.keys()
