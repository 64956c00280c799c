"""Runs the examples in the manual that a `<!-- tested -->` line introduces, and every Python example."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = re.compile(r"^<!-- tested -->\n```(sh)\n(.*?)^```|^```(python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text())]
assert PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, testdata, tmp_path):
    """A page's examples in one language run as one script, in a folder that has `testdata`."""
    (tmp_path / "testdata").symlink_to(testdata)
    found = EXAMPLE.findall(page.read_text())
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for runner, group in [(["bash", "-euo", "pipefail", "-c"], 1), ([sys.executable, "-c"], 3)]:
        script = "\n".join(example[group] for example in found)
        subprocess.run([*runner, script], cwd=tmp_path, env=environment, check=True, timeout=600)
