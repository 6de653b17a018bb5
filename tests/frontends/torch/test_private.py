"""PyTorch's private names stay in one file, so that an upgrade has one place to look."""

import re
from pathlib import Path

import baton

PRIVATE = re.compile(
    r"\btorch(?!\.ops)(\.\w+)*\._[A-Za-z]|from torch\S* import .*\b_[a-z]|\._(base|schema|version)\b"
)


def test_only_one_file_names_what_is_private_to_pytorch():
    sources = Path(baton.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if PRIVATE.search(path.read_text("utf-8"))] == ["private.py"]
