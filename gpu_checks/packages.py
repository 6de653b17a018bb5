"""Find out which packages this Python has, without the seconds that importing them would take."""

import importlib.metadata
import importlib.util
from collections.abc import Iterable

_MODULES = {"cuda-bindings": "cuda.bindings", "pytest-xdist": "xdist"}
"""For the packages that are imported by another name than pip's."""


def missing(packages: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys(packages) if not _is_present(name)]


def _is_present(package: str) -> bool:
    try:
        return importlib.util.find_spec(_MODULES.get(package, package)) is not None
    except ModuleNotFoundError:  # The package that would contain it is missing too.
        return False


def with_version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} of no known version"
