"""Regenerates the measured figures of docs/performance.md.

    python bench/figures.py --measure   # runs the benchmarks and the race on this machine first: about 10 minutes
    python bench/figures.py             # from the results in bench/results
    python bench/figures.py --check     # changes nothing, and fails if the page differs from those results

The page marks each table's place by <!-- table: NAME --> and <!-- end -->.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer
from race import STYLES
from tables import figure, markdown, tables

from lacnf_fast.analysis.estimate import with_error

ROOT = Path(__file__).resolve().parent.parent
PAGE, RESULTS = ROOT / "docs/performance.md", ROOT / "bench/results"
MARKED = re.compile(r"<!-- table: (\S+) -->.*?<!-- end -->", re.DOTALL)
METHODS = {name: style["label"] for name, style in STYLES.items()}


def race_tables(race: dict[str, Any]) -> dict[str, str]:
    entries = {(entry["method"], entry["L"]): entry for entry in race["entries"]}
    methods, extents = (list(dict.fromkeys(keys)) for keys in zip(*entries, strict=True))
    columns = [f"L = {extent}" for extent in extents]
    flows = [entries["flow", extent] for extent in extents]

    def rates(observable: str) -> str:
        def cell(entry: dict[str, Any]) -> str:
            return figure(entry["rates"][observable]["value"]) if entry["sound"] else "fails a check"

        rows = [[METHODS[method], *(cell(entries[method, L]) for L in extents)] for method in methods]
        return markdown(["independent samples/s", *columns], rows)

    def against(opponent: str) -> list[list[str]]:
        found, name = [flow.get("against", {}).get(opponent) for flow in flows], METHODS[opponent]
        leads = [with_error(one["lead"], one["lead_error"]) if one else "" for one in found]
        steps = [f"{one['payback_steps']:.0e}" if one and one["payback_steps"] else "" for one in found]
        return [[f"lead in χ₂ over {name}", *leads], ["steps that repay the training", *steps]]

    quality = [
        ["model", *(f"`{flow['model']}`" for flow in flows)],
        ["proposals/s", *(figure(1 / fmean(flow["step_seconds"])) for flow in flows)],
        ["Metropolis–Hastings acceptance", *(f"{entries['unresampled', L]['acceptance']:.0%}" for L in extents)],
        ["ESS", *(f"{flow['ess']:.0%}" for flow in flows)],
    ]
    flow_table = markdown(["site flow", *columns], quality + [row for name in methods[2:] for row in against(name)])
    return {f"race-{name}": rates(name) for name in ("chi2", "energy", "phi2")} | {"race-flow": flow_table}


def all_tables(folder: Path) -> dict[str, str]:
    benchmarks, race = (json.loads((folder / f"{name}.json").read_bytes()) for name in ("benchmarks", "race"))
    machine = (
        "{cpu} ({instruction_set}), {threads} threads; Python {python}, PyTorch {torch}, lacnf-fast {lacnf-fast}."
    ).format_map(benchmarks["machine"])
    return {"machine": machine} | tables(benchmarks["results"]) | race_tables(race)


def filled(page: str, found: dict[str, str]) -> str:
    if unknown := {match[1] for match in MARKED.finditer(page)} - found.keys():
        raise SystemExit(f"no results for {', '.join(sorted(unknown))}; there are {', '.join(found)}")
    return MARKED.sub(lambda match: f"<!-- table: {match[1]} -->\n\n{found[match[1]]}\n\n<!-- end -->", page)


def main(
    measure: Annotated[bool, typer.Option("--measure", help="Run the benchmarks and the race first.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only compare the page with the results.")] = False,
) -> None:
    """Regenerate the measured figures of docs/performance.md."""
    if measure and check:
        raise typer.BadParameter("--check changes nothing, so it cannot go with --measure")
    if measure:
        RESULTS.mkdir(exist_ok=True)
        pytest = ["-m", "pytest", "bench", "--benchmark", f"--benchmark-results={RESULTS / 'benchmarks.json'}"]
        subprocess.run([sys.executable, *pytest], cwd=ROOT, check=True)
    if not check:
        subprocess.run([sys.executable, ROOT / "bench/race.py", *([] if measure else ["--replot"])], check=True)
    page = PAGE.read_text(encoding="utf-8")
    fresh = filled(page, all_tables(RESULTS))
    if not check:
        PAGE.write_text(fresh, encoding="utf-8")
    elif fresh != page:
        raise SystemExit(f"{PAGE} differs from {RESULTS}; run bench/figures.py")


if __name__ == "__main__":
    typer.run(main)
