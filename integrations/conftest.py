import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))


@pytest.fixture
def testdata():
    return ROOT / "testdata"


@pytest.fixture
def unpack(tmp_path):
    def unpack(archive):
        with tarfile.open(ROOT / "testdata" / archive) as tar:
            tar.extractall(tmp_path / "unpacked", filter="data")
        return tmp_path / "unpacked"

    return unpack
