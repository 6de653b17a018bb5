"""Run Baton's tests and benchmarks on this machine's GPU, the most telling first.

It runs from a checkout, installs nothing and needs no network. It exits with 0 only if every stage that was
asked for ran to its end and passed.
"""

import argparse
import os
import platform
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from gpu_checks import ROOT, packages, wheels
from gpu_checks.processes import run_python
from gpu_checks.results import NOT_RUN, Results
from gpu_checks.stages import BENCHMARKS, EVERY_STAGE_NEEDS, STAGES, Stage

_MOST_JOBS = 8
"""Each process has a CUDA context of its own, which takes some hundreds of megabytes on the GPU."""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m gpu_checks", description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(STAGES)}; by default, all")
    add("--skip", action="append", default=[], choices=STAGES, metavar="STAGE", help="leave a stage out")
    add("--seconds", type=_positive, help="stop after so long, and report what has run")
    add("--out", type=Path, metavar="FOLDER", help="for the results; by default, a new one under build/gpu")
    add("--wheels", type=Path, metavar="FOLDER", help="use these packages before the installed ones")
    add("--jobs", type=_positive, default=min(os.cpu_count() or 1, _MOST_JOBS), help="tests to run at once")
    add("--test-seconds", type=_positive, default=240, help="after so long, a test counts as hung")
    add("-k", dest="keywords", default="", metavar="EXPRESSION", help="choose tests by name, as in pytest")
    add("--case", action="append", default=[], metavar="MODEL:BATCH", help="choose a benchmark")
    add("--emulate", action="store_true", help="try this command with no GPU, on the tests' emulator")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.stages if name not in STAGES]:
        parser.error(f"there is no stage {', '.join(unknown)}; choose from {', '.join(STAGES)}")
    wanted = set(options.stages or STAGES).difference(options.skip)
    options.stages = [stage for name, stage in STAGES.items() if name in wanted]
    if not options.stages:
        parser.error("every stage is skipped")
    return options


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def new_results(folder: Path | None) -> Results:
    results = Results((folder or ROOT / "build" / "gpu" / time.strftime("%Y%m%d-%H%M%S")).absolute())
    try:
        results.folder.mkdir(parents=True, exist_ok=True)
        results.summary.touch(exist_ok=False)
    except OSError as error:
        sys.exit(f"error: cannot create {error.filename}: {error.strerror}. Name another folder with --out")
    return results


class Checks:
    """One run of the command. `brought` is a folder of packages that come before the machine's own."""

    def __init__(self, options: argparse.Namespace, results: Results, brought: Path) -> None:
        self._options, self._results = options, results
        self._deadline = options.seconds and time.monotonic() + options.seconds
        path = [str(ROOT / "src"), str(ROOT), str(brought)]
        sys.path[:0] = path
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [*path, os.environ.get("PYTHONPATH")])),
            "BATON_TEST_GPU": "0" if options.emulate else "1",
            "HF_HUB_OFFLINE": "1",
            "ORT_DISABLE_TELEMETRY": "1",
            # Whatever plugins the machine has would slow the start of every worker, or break it.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    def run(self) -> bool:
        """Return whether everything ran and passed."""
        stages = self._with_their_packages(self._options.stages)
        if not stages or self._python(["-m", "gpu_checks.probe"], "summary.txt") != 0:
            self._results.say("Nothing was run.")
            return False
        verdicts = [stages == self._options.stages]
        if tests := [stage for stage in stages if stage is not BENCHMARKS]:
            verdicts.append(self._test(tests))
        if BENCHMARKS in stages:
            verdicts.append(self._benchmark())
        for stage in self._options.stages:
            if stage not in stages:
                self._report(stage, f"{NOT_RUN}: it needs {', '.join(packages.missing(stage.needs))}")
        return all(verdicts)

    def _with_their_packages(self, stages: Sequence[Stage]) -> list[Stage]:
        """Say what the machine has and lacks, and return the stages that it can run."""
        say = self._results.say
        needed = dict.fromkeys([*EVERY_STAGE_NEEDS, *(name for stage in stages for name in stage.needs)])
        missing = packages.missing(needed)
        say(f"Python {platform.python_version()} on {platform.platform()}, with {os.cpu_count()} cores")
        say(", ".join(packages.with_version(name) for name in needed if name not in missing))
        for name in missing:
            users = [stage.name for stage in stages if name in (*EVERY_STAGE_NEEDS, *stage.needs)]
            say(f"Missing: {name}, for {', '.join(users)}")
        if missing:
            say(f"With a network, run `{wheels.command_for(missing)}`. Give that folder here as --wheels.")
        return [stage for stage in stages if set(missing).isdisjoint([*EVERY_STAGE_NEEDS, *stage.needs])]

    def _test(self, stages: Sequence[Stage]) -> bool:
        """All stages are one run of pytest, so that no worker is idle while a stage's last test ends."""
        options = self._options
        command = ["-m", "pytest", "-q", "--all", "--tb=short", "--continue-on-collection-errors"]
        command += ["-p", "no:cacheprovider", "-p", "xdist.plugin", "-p", "gpu_checks.plugin"]
        # Dealt out one at a time, the tests start in the order of their stages.
        command += [f"--numprocesses={options.jobs}", "--maxschedchunk=1", "--max-worker-restart=10000"]
        command += [f"-ofaulthandler_timeout={options.test_seconds}", "-ofaulthandler_exit_on_timeout=true"]
        command += [f"--results={self._results.folder}", "-k", options.keywords]
        status = self._python([*command, *(file for stage in stages for file in stage.files)], "tests.log")
        for stage in stages:
            counts = sorted(self._results.outcomes(stage.files).items())
            self._report(stage, ", ".join(f"{count} {outcome}" for outcome, count in counts) or NOT_RUN)
        return status == 0

    def _benchmark(self) -> bool:
        """The emulator's times would mean nothing, so with it the models are only compiled."""
        only_compile = ["--compile-for", "cuda -arch=sm_90"] if self._options.emulate else []
        status = self._python(["-m", "benchmarks.gpu", *only_compile, *self._options.case], "benchmarks.log")
        if status == 0 and not self._options.case:
            status = self._python(["-m", "benchmarks.gpu_layers", *only_compile], "benchmarks.log")
        self._report(BENCHMARKS, {0: "passed", None: "not finished"}.get(status, "failed"))
        return status == 0

    def _python(self, arguments: Sequence[str], log: str) -> int | None:
        status = run_python(arguments, self._environment, self._results.folder / log, self._deadline)
        if status is None:
            self._results.say(f"\nThe {self._options.seconds} seconds are up.")
        return status

    def _report(self, stage: Stage, text: str) -> None:
        self._results.say(f"{stage.name:<11}{text}")


def main() -> int:
    options = parse_options()
    # By default this signal would end the process at once, and leave the workers on the GPU.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("The checks were stopped."))
    with tempfile.TemporaryDirectory() as brought:
        if options.wheels:
            wheels.unpack(options.wheels, Path(brought))
        results = new_results(options.out)
        has_passed = Checks(options, results, Path(brought)).run()
    print(f"The results are in {results.folder}")
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
