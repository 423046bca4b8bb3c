"""The manual's examples run. A tiny backbone stands in for the one that the data would choose."""

import re
import shlex

import pytest

from jobs.fit import Fit
from tests.helpers import EXAMPLES, ROOT, TINY
from transprompt.config import TaskOptions
from transprompt.training import choice


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/reference.md"])
def test_the_examples_run(page, run, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(choice, "_choose", lambda *arguments: choice.Choice(TINY, "this is a test"))
    ran = 0
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if language == "python":
            exec(code, {})
            ran += 1
        for command in re.findall(r"^transprompt (.*)", code, re.MULTILINE):
            printed = run(*shlex.split(command, comments=True))
            assert printed.out or "Wrote" in printed.err
            ran += 1
    assert ran


def test_the_reference_names_every_setting():
    reference = (ROOT / "docs/reference.md").read_text()
    names = {*Fit.model_fields, *TaskOptions.model_fields} - {"tasks", "config"}
    assert [name for name in names if f"`{name}`" not in reference] == []


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
