"""`baton generate` and `baton chat`. The model's text goes to the standard output, and all else to stderr."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

import baton
from baton.cli import options
from baton.runtime.pool import MOST_THREADS

if TYPE_CHECKING:
    from baton.llm import LanguageModel
    from baton.llm.generation import Generation, Statistics

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GENERATE_EXAMPLES = options.examples(
    f"baton generate {_MODEL} 'Once upon a time' --max-tokens 50",
    f"baton generate {_MODEL} --chat 'What is a compiler?'",
)
CHAT_EXAMPLES = options.examples(
    f"baton chat {_MODEL}", f"baton chat {_MODEL} --weights int8 --precision int8"
)


ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A name on the Hugging Face hub, a folder, a .gguf file or a saved model."
    ),
]


@dataclass(frozen=True)
class TextSettings:
    """The options of both commands. A sampler's that is left out has the default of `llm.generate`."""

    system: Annotated[str | None, typer.Option(help="The system message that opens the conversation.")] = None
    max_tokens: Annotated[int | None, typer.Option(min=0, help="End an answer after so many tokens.")] = None
    temperature: Annotated[
        float | None, typer.Option(help="0 always takes the likeliest token. By default, 0.7.")
    ] = None
    top_k: Annotated[int | None, typer.Option(help="Draw from only so many of the likeliest tokens.")] = None
    top_p: Annotated[
        float | None, typer.Option(help="Draw from the likeliest tokens that add up to this probability.")
    ] = None
    min_p: Annotated[
        float | None, typer.Option(help="Leave out tokens below this share of the likeliest's probability.")
    ] = None
    repetition_penalty: Annotated[
        float | None, typer.Option(help="Above 1, tokens that have appeared become less likely.")
    ] = None
    seed: Annotated[int | None, typer.Option(help="Draw the same tokens in every run.")] = None
    stop: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="End an answer before this. Repeat for several.")
    ] = None
    weights: Annotated[options.WeightType | None, typer.Option(help="Quantise the weights to this type.")] = (
        None
    )
    precision: Annotated[
        options.NarrowType | None, typer.Option(help="Let matrix products multiply in this type.")
    ] = None
    threads: Annotated[
        int | None, typer.Option(min=1, max=MOST_THREADS, help="By default, one for each core.")
    ] = None
    target: Annotated[str, typer.Option(help="cpu, cuda, or as in 'llvm -mcpu=haswell'.")] = "cpu"

    @property
    def sampling(self) -> dict[str, Any]:
        from baton.llm.sampling import Sampling

        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(Sampling)}
        return {name: value for name, value in given.items() if value is not None}

    def check(self) -> None:
        """Find a slip before the model is downloaded and compiled."""
        from baton.llm.generation import checked_settings
        from baton.llm.loading import require_extra

        require_extra()
        try:
            checked_settings(self.max_tokens, self.stop, self.sampling)
        except baton.InputError as error:
            raise typer.BadParameter(error.message) from None

    def load(self, name: str) -> LanguageModel:
        from baton.cli.progress import progress_bar
        from baton.llm import hub, load

        path = hub.locate(name)  # A download shows its own progress.
        weights, precision = (choice and choice.value for choice in (self.weights, self.precision))
        with progress_bar(name) as bar:
            return load(
                path, self.target, weights=weights, precision=precision, threads=self.threads, observer=bar
            )

    def opening(self) -> list[dict[str, str]]:
        return [] if self.system is None else [{"role": "system", "content": self.system}]

    def generate(self, llm: LanguageModel, prompt: str | list[dict[str, str]]) -> Generation:
        generation: Generation = llm.generate(
            prompt, max_tokens=self.max_tokens, stop=self.stop, **self.sampling
        )
        return generation


@options.with_group(TextSettings)
def generate(
    model: ModelName,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="By default, the standard input.")] = "-",
    as_message: Annotated[
        bool, typer.Option("--chat", help="Answer PROMPT as a user's message. --system implies it.")
    ] = False,
    *,
    settings: TextSettings,
) -> None:
    """Continue a text with a language model."""
    settings.check()
    _prepare_streams()
    if prompt == "-":
        if sys.stdin.isatty():
            _note("Type the prompt, and then Ctrl-D.")
        prompt = sys.stdin.read()
    llm = settings.load(model)
    is_chat = as_message or settings.system is not None
    messages = [*settings.opening(), {"role": "user", "content": prompt}]
    generation = settings.generate(llm, messages if is_chat else prompt)
    _show(generation, [])
    if generation.statistics.stop_reason == "context":
        _note(f"The text ends here because the model's context of {llm.context} tokens is full.")


@options.with_group(TextSettings)
def chat(model: ModelName, *, settings: TextSettings) -> None:
    """Hold a conversation with a language model.

    Each line is a message. Ctrl-C stops an answer, /clear starts again, and /exit or Ctrl-D leaves.
    """
    settings.check()
    _prepare_streams()
    llm = settings.load(model)
    if llm.text.chat_template is None:
        hint = "continue a text with `baton generate`, or use a model that is tuned for chat"
        raise baton.InputError(f"{model} has no chat template", hint=hint)
    messages = settings.opening()
    for line in _lines():
        if line.strip() == "/exit":
            return
        if line.strip() == "/clear":
            messages = settings.opening()
        elif line.strip():
            messages = _after_turn(llm, messages, line, settings)


def _after_turn(
    llm: LanguageModel, messages: list[dict[str, str]], line: str, settings: TextSettings
) -> list[dict[str, str]]:
    """Answer `line`, and return the conversation with both added."""
    asked, pieces = [*messages, {"role": "user", "content": line}], list[str]()
    try:
        generation = settings.generate(llm, asked)
    except baton.InputError as error:
        if not sys.stdin.isatty():  # The later lines of a script count on this one.
            raise
        _note(f"error: {error}\nThat message is left out. /clear starts a new conversation.")
        return messages
    with contextlib.suppress(KeyboardInterrupt):
        _show(generation, pieces)
    if generation.statistics.stop_reason == "context":
        _note(f"The model's context of {llm.context} tokens is full. /clear starts a new conversation.")
    return [*asked, {"role": "assistant", "content": "".join(pieces)}]


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.removesuffix("\n") for line in sys.stdin)
        return
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  It gives `input` editing and a history. Some Pythons lack it.
    _note("Ctrl-C stops an answer, /clear starts again, and /exit or Ctrl-D leaves.")
    try:
        while True:
            yield input("> ")
    except EOFError:
        _note("")


def _show(generation: Generation, pieces: list[str]) -> None:
    """Print a text as it comes, and then its speed. `pieces` has what was printed, even after Ctrl-C."""
    try:
        for piece in generation:
            pieces.append(piece)
            print(piece, end="", flush=True)
    finally:
        generation.close()
        print(flush=True)
        _note(_summary(generation.statistics))


def _summary(counts: Statistics) -> str:
    prompt = f"prompt: {counts.prompt_tokens} tokens"
    if counts.reused_tokens:
        prompt += f", {counts.reused_tokens} of them cached"
    answer = f"generated: {counts.generated_tokens} token{'s' * (counts.generated_tokens != 1)}"
    parts = [(prompt, counts.prompt_tokens_per_second), (answer, counts.tokens_per_second)]
    texts = [f"{part}, {rate:.1f} tokens/s" if rate else part for part, rate in parts]
    endings = {None: ["interrupted"], "max_tokens": ["cut off by --max-tokens"]}
    return f"[{'; '.join(texts + endings.get(counts.stop_reason, []))}]"


def _prepare_streams() -> None:
    """Read a file with a byte-order mark or CRLF as any other, and survive a terminal that lacks a letter."""
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def _note(message: str) -> None:
    print(message, file=sys.stderr)
