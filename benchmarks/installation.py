"""Install Baton as its users do, with no compiler on the PATH, and run a ResNet-18 with the command.

The arguments are the Pythons to try. The git URL gives the last commit, and the wheel the files as they are.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.engines import OnnxRuntime
from benchmarks.seeded_resnet import seeded_resnet18

CHECKOUT = Path(__file__).parents[1]


def installed_answer(python: str, source: str, folder: Path) -> np.ndarray:
    """`folder` has the model, its input, and in `bin` the only program that the PATH finds: git."""
    with TemporaryDirectory() as home:
        subprocess.check_call([python, "-m", "venv", home])
        environment = {name: x for name, x in os.environ.items() if name not in ("PYTHONPATH", "CC")}
        environment |= {"PATH": str(folder / "bin"), "BATON_CACHE_DIR": f"{home}/cache"}
        for program, *arguments in [
            ["pip", "install", "-q", "--no-compile", "--disable-pip-version-check", source],
            ["baton", "run", "resnet18.onnx", "--inputs", "image.npy", "--output", f"{home}/logits.npy"],
        ]:
            command = [f"{home}/bin/{program}", *arguments]
            subprocess.check_call(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        return np.load(f"{home}/logits.npy")


def main() -> None:
    pythons = [
        shutil.which(name) or sys.exit(f"there is no {name}") for name in sys.argv[1:] or [sys.executable]
    ]
    with TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("bin").mkdir()
        (folder / "bin/git").symlink_to(shutil.which("git") or sys.exit("there is no git"))
        onnx.save(seeded_resnet18(), model := folder / "resnet18.onnx")
        image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
        np.save(folder / "image.npy", image)
        expected = OnnxRuntime(threads=1).load(model)({"image": image})
        subprocess.check_call(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, CHECKOUT]
        )
        sources = {"a wheel": str(next(folder.glob("*.whl"))), "a git URL": f"git+{CHECKOUT.as_uri()}"}
        for python in pythons:
            version = subprocess.check_output([python, "--version"], text=True).strip()
            for kind, source in sources.items():
                error = relative_error([installed_answer(python, source, folder)], expected)
                print(f"{version}, from {kind}: within {error:.1e} of ONNX Runtime", flush=True)
                if not error <= TOLERANCE:
                    sys.exit("that is too far")


if __name__ == "__main__":
    main()
