"""Runs the examples in the manual. Those in the shell and in SQL need a `<!-- tested -->` line before them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    mark = "<!-- tested -->\n" if language in ("sh", "sql") else ""
    return re.findall(rf"^{mark}```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


SCRIPTS = [(page, language) for page in PAGES for language in ("sh", "sql", "python") if examples(page, language)]
RUNNERS = {
    "sh": ["bash", "-euo", "pipefail", "-c"],
    "sql": ["datafusion-pinot", "query", "testdata"],
    "python": [sys.executable, "-c"],
}
assert {language for _, language in SCRIPTS} == RUNNERS.keys()


@pytest.mark.parametrize(("page", "language"), SCRIPTS, ids=lambda part: getattr(part, "name", part))
def test_the_examples_run(page, language, testdata, tmp_path):
    """A page's examples in one language run as one script, in a folder that has `testdata`."""
    (tmp_path / "testdata").symlink_to(testdata)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = "\n".join(examples(page, language))
    subprocess.run([*RUNNERS[language], script], cwd=tmp_path, env=environment, check=True, timeout=120)


def test_each_rust_example_is_also_a_doctest():
    def visible(text):
        return [line.strip() for line in text.splitlines() if line.strip() and not line.strip().startswith("# ")]

    sources = [file.read_text() for pattern in ("*/src/**/*.rs", "*/*/src/**/*.rs") for file in ROOT.glob(pattern)]
    comments = "\n".join(visible("\n".join(re.findall(r"^ *//[/!](.*)", "\n".join(sources), re.MULTILINE))))
    found = [example for page in PAGES for example in examples(page, "rust")]
    assert found and [example for example in found if "\n".join(visible(example)) not in comments] == []
