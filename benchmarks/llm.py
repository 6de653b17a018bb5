"""Run Baton and llama.cpp on the same GGUF files: their speed, memory, start-up and accuracy.

    python -m benchmarks.llm                                        # everything
    python -m benchmarks.llm speed --files smollm2-135m-Q4_0 --rounds 5

llama.cpp runs both with and without flash attention, and each figure is compared with its better one.
The engines take turns, and a speed-up is the median of the ratios within a round. See benchmarks/timing.py.
The last table has each goal beside what was measured, and the exit status is 1 if one was missed.
"""

import argparse
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.engines import DEFAULT_THREADS
from benchmarks.gguf_files import DEFAULT_NAMES, NAMES, dequantized, gguf_files, original_folder
from benchmarks.llm_engines import BatonLlm, LlamaCpp
from benchmarks.startup import in_fresh_process
from benchmarks.timing import paired_ratio
from benchmarks.worker import start_worker

PROMPT, SHALLOW, DEEP, STEPS = 512, 16, 2000, 32
"""Tokens: in the prompt, in the cache before each of the two decodings, and decoded in a turn."""
COMPARED, COMPARED_SINGLY = 256, 96
"""The tokens whose logits are compared, and how many of the last are also fed one at a time."""

SPEED_GOALS = {f"prompt of {PROMPT}": 2.5, "decoding": 1.4, f"decoding after {DEEP}": 2.0}
SPARE_MIB = 150
FOUR_BIT_KINDS = ("Q4_0_PURE", "IQ4_NL_PURE", "Q4_0", "IQ4_NL", "Q4_K_M")
SAME_SIZE = 1.03
"""A file counts as no larger than another within this factor."""


@dataclass(frozen=True)
class Goal:
    name: str
    measured: float
    relation: str
    bound: float

    @property
    def is_met(self) -> bool:
        return self.measured >= self.bound if self.relation == ">=" else self.measured <= self.bound


def lineup(threads: int, context: int) -> tuple[list[BatonLlm], list[LlamaCpp]]:
    ours = [BatonLlm(threads, "int8"), BatonLlm(threads)]
    return ours, [LlamaCpp(threads, flash, context) for flash in (True, False)]


def prose(name: str, count: int) -> list[int]:
    """Return tokens of English: Python's reference manual, which every Python has."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(original_folder(name) / "tokenizer.json"))
    words = " ".join(topics[topic] for topic in ("objects", "execmodel", "types")).split()
    return tokenizer.encode(" ".join(words)).ids[:count]


def in_turns(players: dict, rounds: int, play) -> dict:
    """Return what `play` gives for each player in each round. The order flips, so a drift favours none."""
    results, order = {engine: [] for engine in players}, list(players)
    for _ in range(rounds):
        for engine in order:
            results[engine].append(play(players[engine]))
        order.reverse()
    return results


def row(label: str, cells, ending: str = "") -> None:
    print(f"  {label:<24}{''.join(f'{cell:>17}' for cell in cells)}  {ending}".rstrip(), flush=True)


def speed(files: dict[str, Path], options) -> list[Goal]:
    ours, theirs = lineup(options.threads, DEEP + STEPS)
    engines = [ours[0], *theirs, ours[1]]
    speedups, excess = {(engine, task): [] for engine in ours for task in SPEED_GOALS}, {x: [] for x in ours}
    for name, path in files.items():
        print(f"{name}: tokens a second")
        row("", map(str, engines), "speed-up: int8, default")
        for engine in ours:
            in_fresh_process(engine.first_token(path))  # It compiles, so that no worker's memory has to.
        seconds, peaks = _timed(engines, path, prose(name, DEEP + STEPS), options.rounds)
        for (task, times), count in zip(seconds.items(), (PROMPT, STEPS, STEPS), strict=True):
            best = min((times[peer] for peer in theirs), key=median)
            for engine in ours:
                speedups[engine, task].append(paired_ratio(best, times[engine]))
            rates = [f"{count / median(times[engine]):.1f}" for engine in engines]
            row(task, rates, ", ".join(f"{speedups[engine, task][-1]:.2f}x" for engine in ours))
        row("peak MiB", [peaks[engine] >> 20 for engine in engines])
        for engine in ours:
            excess[engine].append((peaks[engine] - min(peaks[peer] for peer in theirs)) / 2**20)
    goals = [
        Goal(f"{ours[0]}, {task}: mean speed-up", geometric_mean(speedups[ours[0], task]), ">=", bound)
        for task, bound in SPEED_GOALS.items()
    ]
    goals += [
        Goal(f"{x}, {task}: least speed-up", min(found), ">=", 1) for (x, task), found in speedups.items()
    ]
    return goals + [Goal(f"{x}, after {DEEP}: most extra MiB", max(excess[x]), "<=", SPARE_MIB) for x in ours]


def _timed(engines: list, path: Path, tokens: list[int], rounds: int) -> tuple[dict, dict]:
    """Return the seconds of each turn, by task and engine, and each engine's peak memory."""

    def decoding(kept: int) -> dict:
        return {"kept": kept, "calls": [[token] for token in tokens[kept : kept + STEPS]]}

    def turns(request: dict, count: int) -> dict:
        return in_turns(workers, count, lambda worker: worker.run(request)[0])

    with ExitStack() as stack:
        warm_up = {"kept": 0, "calls": [tokens[:SHALLOW], tokens[SHALLOW : SHALLOW + 1]]}
        workers = {engine: stack.enter_context(start_worker(engine, path, warm_up)) for engine in engines}
        # A turn of decoding is short, so it gets more of them.
        shallow = turns(decoding(SHALLOW), 2 * rounds)
        prompt = turns({"kept": 0, "calls": [tokens[:PROMPT]]}, rounds)
        turns({"kept": PROMPT, "calls": [tokens[PROMPT:DEEP]]}, 1)
        deep = turns(decoding(DEEP), rounds)
        peaks = {engine: worker.run({"kept": 0, "calls": []})[1] for engine, worker in workers.items()}
    return dict(zip(SPEED_GOALS, (prompt, shallow, deep), strict=True)), peaks


def startup(files: dict[str, Path], options) -> list[Goal]:
    ours, theirs = lineup(options.threads, 512)
    engines, ratios, excess = [ours[0], *theirs, ours[1]], {x: [] for x in ours}, {x: [] for x in ours}
    for name, path in files.items():
        print(f"{name}: from a fresh process to the first token of an answer, with warm caches")
        row("", map(str, engines))
        programs = {engine: engine.first_token(path) for engine in engines}
        in_turns(programs, 1, in_fresh_process)
        runs = in_turns(programs, options.rounds, in_fresh_process)
        seconds = {engine: [run[0] for run in runs[engine]] for engine in engines}
        peaks = {engine: max(run[1] for run in runs[engine]) >> 20 for engine in engines}
        row("seconds", [f"{median(seconds[engine]):.2f}" for engine in engines])
        row("peak MiB", peaks.values())
        for engine in ours:
            ratios[engine].append(
                paired_ratio(seconds[engine], min((seconds[x] for x in theirs), key=median))
            )
            excess[engine].append(peaks[engine] - min(peaks[peer] for peer in theirs))
    goals = [Goal(f"{x}, first token: largest ratio of times", max(ratios[x]), "<=", 2) for x in ours]
    return goals + [Goal(f"{x}, first token: most extra MiB", max(excess[x]), "<=", SPARE_MIB) for x in ours]


def float32_logits(name: str, tokens: list[int], path: Path | None = None) -> np.ndarray:
    """Return transformers' logits, on the weights of the GGUF file at `path` or else on the original ones."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(original_folder(name), dtype=torch.float32)
    with torch.no_grad():
        for key, weights in (dequantized(path, original_folder(name)) if path else {}).items():
            model.get_parameter(key).copy_(torch.from_numpy(weights))
        return model(torch.tensor([tokens])).logits[0].numpy()


def divergence(expected: np.ndarray, logits: np.ndarray) -> float:
    """Return the KL divergence of `logits` from `expected`, as the mean over tokens."""

    def logarithms(x: np.ndarray) -> np.ndarray:
        x = x.astype(np.float64) - x.max(axis=1, keepdims=True)
        return x - np.log(np.exp(x).sum(axis=1, keepdims=True))

    p, q = logarithms(expected), logarithms(logits)
    return float((np.exp(p) * (p - q)).sum(axis=1).mean())


def accuracy(files: dict[str, Path], options) -> list[Goal]:
    (narrow, exact), theirs = lineup(options.threads, COMPARED)
    engines, ratios, errors = [narrow, *theirs, exact], [], []
    for name, path in files.items():
        print(f"{name}: logits against transformers' in float32, on the same dequantised weights")
        row("", map(str, engines))
        tokens = prose(name, COMPARED)
        reference = float32_logits(name, tokens, path)
        results = [_whole_and_singly(engine.session(path, all_logits=True), tokens) for engine in engines]
        for way, found in zip(("whole", "token by token"), zip(*results, strict=True), strict=True):
            expected = reference[-len(found[0]) :]
            lost = {x: divergence(expected, logits) for x, logits in zip(engines, found, strict=True)}
            error = [np.abs(logits - expected).max() / np.abs(expected).max() for logits in found]
            row(f"KL, {way}", [f"{x:.2e}" for x in lost.values()])
            row(f"error, {way}", [f"{x:.2e}" for x in error])
            ratios.append(lost[narrow] / min(lost[peer] for peer in theirs))
            errors.append(error[engines.index(exact)])
    return [  # NumPy's maximum, unlike Python's, keeps a NaN.
        Goal(f"{narrow}: largest KL divergence over llama.cpp's", np.max(ratios), "<=", 1),
        Goal(f"{exact}: largest error over the largest logit", np.max(errors), "<=", 1e-4),
    ]


def _whole_and_singly(session, tokens: list[int]) -> tuple[np.ndarray, np.ndarray]:
    whole = session.feed(tokens, all_logits=True)
    session.truncate(len(tokens) - COMPARED_SINGLY)
    return whole, np.stack([session.feed([token]).copy() for token in tokens[-COMPARED_SINGLY:]])


def int4(files: dict[str, Path], options) -> list[Goal]:
    """Compare what the weights alone lose, so llama.cpp's files are run in float32. One model is enough."""
    import baton.llm

    name = next(iter(files))
    model, tokens = name.rpartition("-")[0], prose(name, 4 * COMPARED)
    print(f"{model}: weights of four bits, against the original ones in float32")
    row("", ["MB", "KL"])
    expected, theirs = float32_logits(name, tokens), {}
    for kind, path in zip(FOUR_BIT_KINDS, gguf_files([f"{model}-{x}" for x in FOUR_BIT_KINDS]), strict=True):
        theirs[kind] = path.stat().st_size, divergence(expected, float32_logits(name, tokens, path))
        row(f"llama.cpp {kind}", [f"{theirs[kind][0] / 1e6:.1f}", f"{theirs[kind][1]:.4f}"])
    llm = baton.llm.load(original_folder(name), weights="int4", threads=options.threads)
    with TemporaryDirectory() as folder:
        llm.save(saved := Path(folder, "int4.baton"))
        size = saved.stat().st_size
    lost = divergence(expected, llm.session().feed(tokens, all_logits=True))
    row('Baton weights="int4"', [f"{size / 1e6:.1f}", f"{lost:.4f}"])
    limit = SAME_SIZE * max(size, min(its_size for its_size, _ in theirs.values()))
    rival = min((kind for kind in theirs if theirs[kind][0] <= limit), key=lambda kind: theirs[kind][1])
    return [Goal(f"int4: KL divergence over {rival}'s, the best no larger", lost / theirs[rival][1], "<=", 1)]


SECTIONS = {section.__name__: section for section in (speed, startup, accuracy, int4)}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.llm", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--files", nargs="+", choices=NAMES, default=DEFAULT_NAMES, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=DEFAULT_THREADS)
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"no section is called {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    files = dict(zip(options.files, gguf_files(options.files), strict=True))
    goals = [goal for name in options.sections or SECTIONS for goal in SECTIONS[name](files, options)]
    print("goals")
    for goal in goals:
        verdict = "met" if goal.is_met else "MISSED"
        print(f"  {goal.name:<62}{goal.measured:>10.4g} {goal.relation} {goal.bound:<8g}{verdict}")
    sys.exit(not all(goal.is_met for goal in goals))


if __name__ == "__main__":
    main()
