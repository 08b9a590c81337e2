"""Live progress on stderr: a bar on a terminal, and a line per probe in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from lacnf_fast.training.quality import Quality


@contextmanager
def shown(label: str, enabled: bool) -> Iterator[Callable[[float, int, Quality], None]]:
    """Gives a function of the share done, the step and the latest quality."""
    console = Console(stderr=True, markup=False, highlight=False)
    live = enabled and (console.is_terminal or console.is_jupyter)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not live, refresh_per_second=4) as bar:
        task, logged = bar.add_task("", total=1), None

        def show(done: float, step: int, quality: Quality) -> None:
            nonlocal logged
            text = f"step {step}: acceptance {quality.acceptance:.1%}, ESS {quality.ess:.1%}"
            if live:
                bar.update(task, completed=done, description=text)
            elif enabled and quality != logged:
                console.print(f"{label} {done:4.0%}, {text}, spread of log w {quality.spread:.3g}", soft_wrap=True)
                logged = quality

        yield show
