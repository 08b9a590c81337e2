import re
import runpy
from pathlib import Path

import pytest

from lacnf_fast.cli import main

ROOT = Path(__file__).parent.parent
PRINTED = {
    "mass_gap": r"chi2 +6\.[78]\d+\(\d+\)(?s:.*)m_p\(8\) = 0\.2\d+\(",
    "own_observable": r"kinks +0\.\d+\(\d+\)\nkinks at .* 0\.\d+\(\d+\)\nenergy / phi2 +0\.4[67]",
    "constant_physics": r"L = 16: lam = 4\.9\d+\(\d+\)\nz = 0\.\d+\(",
}


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.stem)
def test_an_example_prints_its_results(script, capsys):
    runpy.run_path(str(script))
    assert re.search(PRINTED[script.stem], capsys.readouterr().out)


def test_the_python_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("python", "analysis", "formats"):
        for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL):
            exec(code, names)
    assert names["chi2"].mean() == pytest.approx(names["stored"].observables["chi2"].value, rel=1e-6)  # fp32 slices


def test_the_readme_runs(capsys):
    readme = (ROOT / "README.md").read_text()
    assert main(re.search(r"&& lacnf (sample .*)", readme)[1].split()) == 0
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})
    assert len(re.findall(r"6\.[78]\d*\(\d+\)", capsys.readouterr().out)) == 2  # χ₂ in the table, and from Python
