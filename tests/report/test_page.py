from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from lacnf_fast import FastSampler, InputError, Lattice
from lacnf_fast.report.page import write_report

MARKUP = "<script>x()</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_keeps_names_as_text_and_replaces_only_a_report(tmp_path):
    run = FastSampler(Lattice(6, lam=5.3), seed=1, threads=1).run(
        4096, "hmc", measure={MARKUP: lambda phi: phi[:, 0, 0]}
    )
    run.info["source"] = f"</pre>{MARKUP}"
    write_report([run], path := tmp_path / "new" / "report.html")
    page, first = Page(path), path.read_bytes()

    for expected in (str(run.observables["chi2"]), MARKUP, "--keep-fields", *(check.detail for check in run.checks)):
        assert expected in page.text
    assert "script" not in dict(page.tags)
    assert all(tag[name].startswith("data:") for _, tag in page.tags for name in ("src", "href") if name in tag)
    images = {tag["alt"]: b64decode(tag["src"].partition(",")[2]) for name, tag in page.tags if name == "img"}
    assert list(images) == ["History", "Histogram", "Correlator", "Effective mass", "Autocorrelation"]
    assert all(ElementTree.fromstring(image).tag.endswith("svg") for image in images.values())

    write_report([run], path)
    assert path.read_bytes() == first
    path.write_text("my notes")
    with pytest.raises(InputError, match="not an earlier report"):
        write_report([run], path)
    assert path.read_text() == "my notes"
