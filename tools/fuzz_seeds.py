"""Writes a starting corpus for each fuzz target from the cases in testdata/. Usage: fuzz_seeds.py CORPUS_DIR"""

import gzip
import re
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

CASES = Path(__file__).resolve().parent.parent / "testdata" / "cases"
MAX_SEED_BYTES = 40_000
EXTENSIONS = {
    "dictionary": ".dict",
    "nullvalue_vector": ".bitmap.nullvalue",
    "inverted_index": ".bitmap.inv",
    "range_index": ".bitmap.range",
    "bloom_filter": ".bloom",
}

Files = dict[str, bytes]


def bundle(files: Files) -> bytes:
    return b"".join(f"\n--file {name}\n".encode() + contents for name, contents in files.items())


def as_v1(segment: Files, columns: list[str], with_trees: bool = False) -> Files:
    """Some columns of a v3 segment, with a file for each index."""
    text, index_map = segment["metadata.properties"].decode("latin-1"), segment["index_map"].decode()
    kept = ("segment.name", "segment.total", "segment.padding", *(f"column.{column}" for column in columns))
    lines = [
        line for line in text.splitlines() if line.startswith(kept) or (with_trees and line.startswith("startree"))
    ]
    files = {
        "metadata.properties": "\n".join([*lines, "segment.dimension.column.names = " + ",".join(columns)]).encode()
    }
    for column in columns:
        flags = {
            key: f"column.{column}.{key} = true" in text for key in ("isSingleValues", "hasDictionary", "isSorted")
        }
        order = "raw" if not flags["hasDictionary"] else "sorted" if flags["isSorted"] else "unsorted"
        forward = f".sv.{order}.fwd" if flags["isSingleValues"] else ".mv.raw.fwd" if order == "raw" else ".mv.fwd"
        for index, extension in (EXTENSIONS | {"forward_index": forward}).items():
            if span := re.findall(rf"^{re.escape(column)}\.{index}\.\w+ = (\d+)", index_map, re.MULTILINE):
                start, size = map(int, span)
                files[column + extension] = segment["columns.psf"][start + 8 : start + size]
    return files


def seeds(segment: Files) -> Iterator[tuple[str, bytes]]:
    if "index_map" not in segment:
        return
    yield "metadata", bundle(segment)
    for column in set(re.findall(r"^(\w+)\.\w+\.size", segment["index_map"].decode(), re.MULTILINE)):
        files = as_v1(segment, [column])
        yield "dictionary_ids" if f"{column}.dict" in files else "raw_values", bundle(files)
        if any(name.endswith((".inv", ".range", ".bloom")) for name in files):
            yield "indexes", bundle(files)
    if "star_tree_index" in segment:
        dimensions = set(re.findall(r"split\.order = (\w+)", segment["metadata.properties"].decode()))
        trees = {name: contents for name, contents in segment.items() if name.startswith("star_tree")}
        yield "star_tree", bundle(as_v1(segment, sorted(dimensions), with_trees=True) | trees)


def case_seeds(case: Path) -> Iterator[tuple[str, bytes]]:
    segments: dict[Path, Files] = {}
    with tarfile.open(case) as archive:
        for member in archive:
            if (file := archive.extractfile(member)) and "data" in Path(member.name).parts:
                segments.setdefault(Path(member.name).parent, {})[Path(member.name).name] = file.read()
    for folder, files in segments.items():
        if folder.name.endswith("_OFFLINE"):
            yield from (("archive", contents) for contents in files.values())
            yield from (("archive", gzip.decompress(contents)) for contents in files.values() if contents[0] == 0x1F)
        else:
            yield from seeds(files)


for case in sorted(CASES.glob("*.tar.gz")):
    for number, (target, seed) in enumerate(case_seeds(case)):
        if len(seed) <= MAX_SEED_BYTES or target == "star_tree":
            folder = Path(sys.argv[1]) / target
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{case.name.removesuffix('.tar.gz')}-{number}").write_bytes(seed)
