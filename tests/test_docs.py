"""Runs the code in the README, in the manual and in the quickstart."""

import re
import runpy
from pathlib import Path

import pytest

import fastlogit as fl

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", BLOCKS)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "__main__"}
    for block in BLOCKS[page]:
        exec(compile(block, page, "exec"), namespace)


def test_the_tutorial_shows_its_real_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = runpy.run_path(str(ROOT / "docs" / "refresh_tutorial.py"))
    text = script["PAGE"].read_text("utf-8")
    assert script["with_fresh_output"](text) == text, "Run docs/refresh_tutorial.py."


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    printed = capsys.readouterr().out
    assert "origin[JFK]" in printed and "held-out log loss: 0.5316" in printed
    assert "instruction set: " in printed


@pytest.mark.parametrize("name", fl.__all__)
def test_each_public_name_loads_and_is_documented(name):
    assert getattr(fl, name).__doc__
    assert name in (ROOT / "docs" / "api.md").read_text("utf-8")
