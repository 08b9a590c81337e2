"""The `lacnf` command. Every module here imports its heavy dependencies lazily, so that `--help` is instant."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

import typer

from lacnf_fast.cli.analyze import analyze
from lacnf_fast.cli.info import info
from lacnf_fast.cli.profile import profile
from lacnf_fast.cli.reproduce import reproduce
from lacnf_fast.cli.sample import sample
from lacnf_fast.cli.train import train
from lacnf_fast.errors import InputError, LacnfError

app = typer.Typer(
    description="An exact, fast sampler of lattice phi^4 theory.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command()(sample)
app.command()(analyze)
app.command()(train)
app.command()(reproduce)
app.command()(profile)
app.command()(info)


def main(args: Sequence[str] | None = None) -> int:
    """Runs a command. The exit status is 0, 1 for a job that failed, 2 for bad input, or 130 after Ctrl-C."""
    try:
        return app(list(sys.argv[1:] if args is None else args) or ["--help"], "lacnf", standalone_mode=False) or 0
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except (LacnfError, OSError) as error:
        message, status = str(error), 2 if isinstance(error, InputError) else 1
    print("lacnf:", *message.splitlines(), file=sys.stderr)
    return status


def command() -> int:
    """`main` as a process's only job. Searching PyTorch's objects for garbage and freeing them would add half to it."""
    status = None

    def leave() -> None:
        if status is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    atexit.register(leave)  # before the libraries' handlers, so that it runs after them
    gc.set_threshold(200_000)
    status = main()
    return status
