"""The Python in the docs runs, and each scenario checks its own result."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.broker import unavailable

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\n)?```python\n(.*?)```", re.DOTALL)


def runnable(page):
    return "\n".join(code for excuse, code in BLOCK.findall(page.read_text()) if not excuse)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if runnable(page)]


def run(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    (tmp_path / "example.py").write_text(runnable(page))
    run("example.py", cwd=tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name} links to {name}#{anchor}")
    assert not broken


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("scenarios/*.py")))
def test_a_scenario(name, tmp_path, monkeypatch):
    if "kafka" in name and (reason := unavailable()):
        pytest.skip(reason)
    if name == "topic_model":  # in the test extra, BERTopic would bring PyTorch
        run("-m", "pip", "install", "--no-deps", "--target=.", "bertopic", "hdbscan", cwd=tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert run("-m", f"scenarios.{name}", cwd=ROOT)
