"""Time non-maximum suppression over 20,000 boxes, as ONNX's operator and as Relay's, beside ONNX Runtime."""

import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.engines import DEFAULT_THREADS, Baton, Inputs, OnnxRuntime, Run
from benchmarks.timing import compare
from benchmarks.worker import WorkerError

BOXES, OVERLAP, SCORE = 20_000, 0.5, 0.05
LIMITS = (100, BOXES)


@dataclass(frozen=True)
class BatonOn(Baton):
    """It compiles a neighbour of the ONNX file, which chooses the same boxes."""

    file: str = "nms.onnx"

    def load(self, path: Path) -> Run:
        return super().load(path.with_name(self.file))


def write_programs(folder: Path, limit: int) -> None:
    model = f"""
        <ir_version: 9, opset_import: ["" : 18]>
        nms (float[1, {BOXES}, 4] boxes, float[1, 1, {BOXES}] scores) => (int64[n, 3] kept)
        <int64 limit = {{{limit}}}, float overlap = {{{OVERLAP}}}, float score = {{{SCORE}}}>
        {{ kept = NonMaxSuppression(boxes, scores, limit, overlap, score) }}
    """
    onnx.save(onnx.parser.parse_model(model), folder / "nms.onnx")
    bodies = {
        "all_class.relay": f"""
            vision.all_class_non_max_suppression(%boxes, %scores, {limit}, {OVERLAP}f, {SCORE}f)""",
        "rows.relay": f"""
            %0 = concatenate((transpose(%scores, axes=[0, 2, 1]), %boxes), axis=2);
            %1 = vision.get_valid_counts(%0, {SCORE}f, id_index=-1, score_index=0);
            vision.non_max_suppression(
                %1.1, %1.0, %1.2, {limit}, {OVERLAP}f, coord_start=1, score_index=0, id_index=-1
            )""",
    }
    params = f"%boxes: Tensor[(1, {BOXES}, 4), float32], %scores: Tensor[(1, 1, {BOXES}), float32]"
    for name, body in bodies.items():
        (folder / name).write_text(f'#[version = "0.0.5"]\ndef @main({params}) {{ {body} }}')


CHOSEN = {
    "nms.onnx": lambda rows: rows[:, 2],
    "all_class.relay": lambda rows, count: rows[: count.item(), 2],
    "rows.relay": lambda indices, count: indices[0, : count.item()],
}
"""The numbers of the kept boxes, from each program's outputs."""


def scattered_boxes() -> Inputs:
    random = np.random.default_rng(0)
    corners, sizes = random.uniform(0, 1, (1, BOXES, 2)), random.uniform(0.02, 0.2, (1, BOXES, 2))
    scores = (
        random.permutation(BOXES).reshape(1, 1, BOXES) / BOXES
    )  # Engines may order equal scores either way.
    return {
        "boxes": np.dstack([corners, corners + sizes]).astype("float32"),
        "scores": scores.astype("float32"),
    }


def main() -> None:
    peer, inputs = OnnxRuntime(DEFAULT_THREADS), scattered_boxes()
    print(f"{'program':<16}{'kept':>6}{'Baton ms':>10}{peer.name + ' ms':>17}{'speed-up':>10}{'control':>9}")
    for limit in LIMITS:
        with TemporaryDirectory() as folder:
            write_programs(Path(folder), limit)
            path = Path(folder) / "nms.onnx"
            expected = CHOSEN["nms.onnx"](*peer.load(path)(inputs))
            for file, chosen in CHOSEN.items():
                baton = BatonOn(DEFAULT_THREADS, file=file)
                if not np.array_equal(chosen(*baton.load(path)(inputs)), expected):
                    sys.exit(f"{file} does not keep the boxes that {peer.name} does")
                timing = compare(baton, [peer], path, inputs, rounds=6, sets=1)
                ours, theirs = (timing.latency[engine] * 1e3 for engine in (baton, peer))
                figures = f"{ours:10.2f}{theirs:17.2f}{timing.speedup[peer]:10.2f}{timing.control:9.2f}"
                print(f"{file:<16}{len(expected):6}{figures}")


if __name__ == "__main__":
    try:
        main()
    except WorkerError as error:
        sys.exit(str(error))
