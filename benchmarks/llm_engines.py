"""Baton and llama.cpp behind one interface: a sequence of tokens that can be fed and truncated.

Each is imported only when it loads a model, so a process holds one runtime and one thread pool.
"""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.worker import peak_bytes

QUESTION = [{"role": "user", "content": "What is a compiler?"}]


class _Engine:
    def load(self, path: Path):
        """Return what a worker runs. It keeps `kept` tokens, and then times the feeding of `calls`."""
        session = self.session(path)

        def run(request):
            session.truncate(request["kept"])
            start = time.perf_counter()
            for tokens in request["calls"]:
                session.feed(tokens)
            return time.perf_counter() - start, peak_bytes()

        return run


@dataclass(frozen=True)
class BatonLlm(_Engine):
    threads: int
    precision: str | None = None

    def __str__(self) -> str:
        return f"Baton {self.precision or 'default'}"

    def session(self, path: Path, all_logits: bool = False):
        import baton.llm

        return baton.llm.load(path, precision=self.precision, threads=self.threads).session()

    def first_token(self, path: Path) -> str:
        """Return a program that answers a question with one token."""
        return (
            f"import baton.llm; llm = baton.llm.load({str(path)!r}, precision={self.precision!r}, "
            f"threads={self.threads}); list(llm.generate({QUESTION}, max_tokens=1))"
        )


@dataclass(frozen=True)
class LlamaCpp(_Engine):
    threads: int
    flash_attention: bool
    context: int
    """It allocates its whole cache at the start, so this is no more than the work needs."""

    def __str__(self) -> str:
        return "llama.cpp flash" if self.flash_attention else "llama.cpp plain"

    @property
    def options(self) -> dict:
        threads = {"n_threads": self.threads, "n_threads_batch": self.threads}
        return threads | {"n_ctx": self.context, "flash_attn": self.flash_attention, "verbose": False}

    def session(self, path: Path, all_logits: bool = False):
        from llama_cpp import Llama

        return _LlamaSession(Llama(str(path), logits_all=all_logits, **self.options))

    def first_token(self, path: Path) -> str:
        return (
            f"import llama_cpp; llm = llama_cpp.Llama({str(path)!r}, **{self.options}); "
            f"llm.create_chat_completion({QUESTION}, max_tokens=1)"
        )


class _LlamaSession:
    def __init__(self, llama) -> None:
        self._llama = llama

    def truncate(self, length: int) -> None:
        self._llama.n_tokens = length  # `eval` drops the rest of the cache.

    def feed(self, tokens: list[int], all_logits: bool = False) -> np.ndarray:
        import llama_cpp

        llama = self._llama
        llama.eval(tokens)
        if all_logits:
            return llama.scores[llama.n_tokens - len(tokens) : llama.n_tokens].copy()
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llama.ctx, -1), [llama.n_vocab()])
