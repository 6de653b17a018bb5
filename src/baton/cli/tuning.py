"""What `baton tune` shows: a bar on a terminal, and anywhere a line for each find and each failure."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from baton.tuning.records import Outcome, Record
from baton.tuning.session import Report

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def tuning_progress(budget: float, output: Path) -> Iterator[Callable[[Report], None]]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    logged: Report | None = None

    def show(report: Report) -> None:
        nonlocal logged
        if report.latest and (report.latest.outcome is Outcome.FASTER or report.latest.outcome.is_failure):
            console.print(_news(report.latest))
        bar.update(task, description=_status(report), completed=min(report.seconds, 0.99 * budget))
        is_due = (
            not logged
            or logged.stage != report.stage
            or report.seconds > logged.seconds + _SECONDS_BETWEEN_LINES
        )
        if is_due and not console.is_terminal and report.stage != "done":
            console.print(f"[{report.seconds:.0f} s of {budget:g}] {_status(report)}")
            logged = report
        bar.refresh()

    # It is drawn between candidates only: a thread that drew it meanwhile would disturb their times.
    bar = Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    )
    task = bar.add_task("reading the model", total=budget or None)
    try:
        with bar:
            yield show
    except KeyboardInterrupt:
        console.print(
            f"stopped; run the command again to resume from {output}, with --seconds 0 only to finish"
        )
        raise


def _status(report: Report) -> str:
    if not report.kernels:
        return report.stage
    found = f"{report.improved} of {report.kernels} kernels faster, about {report.speedup:.2f}x"
    return f"{report.stage}: {report.resumed + report.trials} candidates, {found}"


def _news(record: Record) -> str:
    plan = ", ".join(f"{name}={value}" for name, value in (record.plan or {}).items()) or "the default"
    what = f"{1 / record.ratio:.2f}x" if record.ratio else f"{record.outcome} ({record.detail})"
    return f"{what} with {plan}: {record.kernel}"


def summary(report: Report, output: Path) -> list[str]:
    if not report.kernels:
        return ["nothing to tune: only matrix products and convolutions have plans, from level 1 up"]
    kernels = f"{report.kernels} kernel{'s' * (report.kernels != 1)}"
    measured = f"measured {report.trials} candidates for {kernels} in {report.seconds:.0f} s"
    notes = [f"{report.resumed} were known already"] * bool(report.resumed)
    notes += [f"{report.failed} crashed, hung or were wrong"] * bool(report.failed)
    verdict = (
        f"with plans for {report.improved} of them, the model is {report.speedup:.2f}x as fast as untuned"
        if report.improved
        else "no plans made the whole model measurably faster, so the defaults stay"
    )
    return [
        "; ".join([measured, *notes]),
        verdict,
        *[f"compile with --tuning-records {output}"] * bool(report.improved),
    ]
