"""The examples in the docs and docstrings run, and links lead somewhere."""

import doctest
import re
import sys
import types

import pytest
from support import ROOT, slow

from jaxvdbe.analysis import estimates
from jaxvdbe.cli import tuning
from jaxvdbe.strategies import classic
from jaxvdbe.sweeps.files import sweep_file

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


LONG = "gradients.md", "extending.md", "analysis.md"
EXAMPLES = [slow(page) if page.name in LONG else page for page in PAGES if blocks(page, "python")]


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda p: p.name)
def test_python_examples(page, tmp_path, monkeypatch):
    """The examples carry their own assertions."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), vars(module))
    assert "vd" in vars(module)


def test_the_sweep_file_example(tmp_path):
    (text,) = blocks(ROOT / "docs/sweep-files.md", "toml")
    (tmp_path / "example.toml").write_text(text, "utf-8")
    file = sweep_file.read(tmp_path / "example.toml")
    assert [plan.shape for plan in file.plans()] == [(4, 5, 1000), (4, 2, 1000)]
    assert [job.arguments["strategy"].sigma for job in tuning.prepare(file, {})] == [1, 1]


@pytest.mark.parametrize("module", [classic, estimates])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_links():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall("^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
                assert anchor in [h.lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
