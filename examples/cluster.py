"""Spread batch inference over a Dask cluster. The model is compiled once, here, and sent to each worker once.

    pip install 'baton-compiler[cluster]'
    python examples/cluster.py MODEL [--batches 16] [--scheduler ADDRESS] [--target 'llvm -mcpu=haswell']

Without a scheduler it starts two workers on this machine.
"""

import argparse

import numpy as np
from distributed import Client

import baton


def load_batch(model: baton.Model, number: int) -> dict[str, np.ndarray]:
    """Stands for reading your own data. It runs on the worker, so the inputs never cross the network."""
    random, batch = np.random.default_rng(number), {}
    for spec in model.inputs:
        shape = [extent if isinstance(extent, int) else 8 for extent in spec.shape]
        batch[spec.name] = random.uniform(0, 2, shape).astype(spec.dtype)
    return batch


def predict(number: int, model: baton.Model) -> dict[str, np.ndarray]:
    return model.run(load_batch(model, number))


def main() -> None:
    parser = argparse.ArgumentParser(description="Spread batch inference over a Dask cluster.")
    parser.add_argument("model")
    parser.add_argument("--batches", type=int, default=16)
    parser.add_argument("--scheduler")
    parser.add_argument("--target", default="cpu", help="a CPU whose code every worker can run")
    arguments = parser.parse_args()

    # Dask runs a task on each core, so a call needs no threads of its own.
    model = baton.compile(arguments.model, arguments.target, threads=1)
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(arguments.scheduler) if arguments.scheduler else Client(**local) as client:
        everywhere = client.scatter(model, broadcast=True, hash=False)
        results = client.gather(client.map(predict, range(arguments.batches), model=everywhere))
    for number, outputs in enumerate(results):
        print(f"batch {number}:", *(f"{name} has mean {x.mean():.6g}" for name, x in outputs.items()))


if __name__ == "__main__":
    main()
