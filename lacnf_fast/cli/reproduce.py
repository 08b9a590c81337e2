"""`lacnf reproduce`"""

from __future__ import annotations

__lazy_modules__ = ["lacnf_fast.reproduce.figures", "lacnf_fast.reproduce.results", "lacnf_fast.reproduce.study"]

from pathlib import Path
from typing import Annotated

from typer import Option

from lacnf_fast.cli import options
from lacnf_fast.reproduce.figures import save_figures
from lacnf_fast.reproduce.results import summarize, table
from lacnf_fast.reproduce.study import PAPER, Study, measure


def reproduce(
    out: Annotated[str, Option("--out", metavar="DIR", help="For the table, the figures and the chains.")],
    full: Annotated[bool, Option("--full", help="Train the paper's models by its recipe; for a GPU.")] = False,
    sizes: Annotated[str | None, Option("-L", metavar="LIST", help="Some of the sizes 8,10,...,20.")] = None,
    n: Annotated[str | None, Option("-n", metavar="N", help="The length of every chain.")] = None,
    width: Annotated[int | None, Option(metavar="N", help="With --full: the models' width (default 128).")] = None,
    train_steps: Annotated[int | None, Option(metavar="N", help="With --full: the steps of each training.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The random seed.")] = 0,
    device: options.Device = None,
    threads: options.Threads = None,
    resume: Annotated[bool, Option("--resume", help="Continue the study in --out.")] = False,
    as_json: options.Json = False,
) -> None:
    """Remake the l-ACNF paper's table and figures, beside its published points."""
    chosen = PAPER["L"] if sizes is None else [options.count("-L", size.strip()) for size in sizes.split(",")]
    study = Study(full, tuple(chosen), None if n is None else options.count("-n", n), width, train_steps, seed)
    folder = Path(out).expanduser()
    results = summarize(measure(study, folder, resume, device, threads))
    (folder / "results.json").write_text(options.strict_json(results) + "\n", encoding="utf-8")
    (folder / "table.md").write_text(table(results), encoding="utf-8")
    save_figures(results, folder)
    print(options.strict_json(results) if as_json else f"{table(results)}\nThe figures are in {folder}.")
