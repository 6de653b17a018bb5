"""Download wheels for a GPU machine that has no network. Give it the folder as `--wheels`.

Each package comes in the version that Baton is tested with, and without its dependencies, which would hide
that machine's own NumPy. The wheels are for Linux on x86-64.
"""

import argparse
import subprocess
import sys
import zipfile
from pathlib import Path

from gpu_checks import ROOT

_PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{glibc}_x86_64" for glibc in range(12, 29))]


def command_for(packages: list[str]) -> str:
    """What to run elsewhere, to get `packages` for this Python."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"python -m gpu_checks.wheels --python {version} build/wheels {' '.join(packages)}"


def unpack(folder: Path, into: Path) -> None:
    """A wheel is a zip file of what goes on the path, so the machine needs no pip and is left as it was."""
    if not (wheels := sorted(folder.glob("*.whl"))):
        sys.exit(f"error: there are no wheels in {folder}")
    seen: dict[str, Path] = {}
    for wheel in wheels:
        if (other := seen.setdefault(wheel.name.partition("-")[0].lower(), wheel)) != wheel:
            sys.exit(f"error: {other} and {wheel} are of the same package; keep one")
        try:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(into)
        except zipfile.BadZipFile as error:
            sys.exit(f"error: {wheel} is damaged: {error}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m gpu_checks.wheels", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("packages", nargs="+", metavar="package")
    parser.add_argument("--python", default="3.12", help="that machine's version (default: %(default)s)")
    options = parser.parse_args()
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    command += [f"--dest={options.folder}", f"--python-version={options.python}"]
    command += [f"--platform={platform}" for platform in _PLATFORMS]
    command += [f"--constraint={ROOT / f'requirements-{kind}.txt'}" for kind in ("dev", "cuda")]
    return subprocess.run([*command, "--", *options.packages]).returncode


if __name__ == "__main__":
    sys.exit(main())
