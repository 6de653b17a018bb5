"""Run ONNX's node tests through `baton.onnx_backend`. It fails if any gives a wrong answer or crashes."""

import argparse
import functools
import re
import sys
import textwrap
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from baton.base.isolation import Isolated
from baton.runtime.pool import available_cores
from conformance.cases import Verdict, is_plain, judge, load_cases
from conformance.isolation import outcome_in

_SECONDS_FOR_A_TEST = 300
_FAULTS = (Verdict.FAILED, Verdict.CRASHED)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests whose names contain this")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--opt-level", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=available_cores())
    parser.add_argument("--verbose", action="store_true", help="name the tests that pass too")
    arguments = parser.parse_args()
    cases = [case for case in load_cases() if re.search(arguments.pattern, case.name)]
    function = functools.partial(judge, target=arguments.target, opt_level=arguments.opt_level)

    def run_share(share):
        with closing(Isolated()) as process:
            isolated = functools.partial(outcome_in, process, function, seconds=_SECONDS_FOR_A_TEST)
            return [(is_plain(case), _reported(isolated, case, arguments.verbose)) for case in share]

    with ThreadPoolExecutor(arguments.jobs) as pool:
        shares = pool.map(run_share, [cases[job :: arguments.jobs] for job in range(arguments.jobs)])
        counts = Counter(result for share in shares for result in share)
    for plain, title in ((True, "plain numeric tensors"), (False, "other types and domains")):
        if total := sum(counts[plain, verdict] for verdict in Verdict):
            parts = ", ".join(f"{counts[plain, verdict]} {verdict.value}" for verdict in Verdict)
            print(f"{title}: {counts[plain, Verdict.PASSED] / total:.1%} of {total} ({parts})")
    return int(any(verdict in _FAULTS for _, verdict in counts))


def _reported(run, case, verbose) -> Verdict:
    start = time.perf_counter()
    outcome = run(case)
    if verbose or outcome.verdict is not Verdict.PASSED:
        detail = textwrap.shorten(outcome.detail, 400)
        print(
            f"{outcome.verdict.value}: {case.name} ({time.perf_counter() - start:.1f} s) {detail}", flush=True
        )
    return outcome.verdict


if __name__ == "__main__":
    sys.exit(main())
