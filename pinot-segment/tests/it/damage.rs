//! Whatever bytes a segment holds, the result is rows or an error that says where the fault is.

use std::fs;
use std::path::{Path, PathBuf};

use pinot_segment::{Health, SegmentReader};
use rand::prelude::*;

use crate::{assert_mentions, case};

fn files(segment: &Path) -> Vec<PathBuf> {
    let folder = Some(segment.join("v3")).filter(|folder| folder.is_dir()).unwrap_or(segment.to_owned());
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    files.sort();
    files
}

fn mutate(bytes: &mut Vec<u8>, is_text: bool, rng: &mut StdRng) {
    // Most of a file is values. Headers, which follow each index's marker, are where damage is dangerous.
    let markers: Vec<usize> =
        memchr::memmem::find_iter(bytes, b"\xDE\xAD\xBE\xEF\xDE\xAF\xBE\xAD").map(|at| at + 8).chain([0]).collect();
    for _ in 0..rng.random_range(1..2 + markers.len() / 4) {
        let at = if rng.random() && !is_text {
            markers.choose(rng).unwrap() + rng.random_range(0..64)
        } else {
            rng.random_range(0..=bytes.len())
        };
        let number: i32 = *[0, -1, 1, i32::MAX, i32::MIN, 1 << 20, rng.random()].choose(rng).unwrap();
        let digit = (at..bytes.len()).find(|&at| bytes[at].is_ascii_digit());
        match rng.random_range(0..20) {
            0 => bytes.truncate(at),
            _ if is_text => _ = digit.map(|at| bytes.splice(at..=at, number.to_string().into_bytes()).count()),
            1..10 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << rng.random_range(0..8)),
            _ => bytes.iter_mut().skip(at).zip(number.to_be_bytes()).for_each(|(byte, new)| *byte = new),
        }
    }
}

/// `PINOT_MUTATIONS` runs more rounds.
#[test]
fn seeded_mutations_never_panic() {
    let scale: usize = std::env::var("PINOT_MUTATIONS").map_or(1, |rounds| rounds.parse().unwrap());
    let mut rng = StdRng::seed_from_u64(8);
    for (name, rounds) in [
        ("matrix-1.5.1", 3),
        ("indexes-1.5.1", 10),
        ("indexes-layout-v1", 10),
        ("range-v1", 10),
        ("star-tree-1.5.1", 20),
        ("clp-1.5.1", 60),
        ("clp-v2", 60),
        ("delta-codecs", 20),
        ("21-no-forward-index", 150),
        ("15-raw-lists", 150),
        ("13-decimals-wide", 150),
    ] {
        let (_folder, segment) = case(name);
        let (files, mut noticed) = (files(&segment), 0);
        for _ in 0..rounds * scale {
            let file = files.choose_weighted(&mut rng, |file| file.metadata().unwrap().len().isqrt()).unwrap();
            let original = fs::read(file).unwrap();
            let mut bytes = original.clone();
            mutate(&mut bytes, std::str::from_utf8(&original).is_ok(), &mut rng);
            fs::write(file, bytes).unwrap();
            let faults =
                SegmentReader::open(&segment).map_or_else(|error| vec![error], |segment| segment.verify().faults);
            assert!(
                faults.iter().all(|fault| fault.file().is_some_and(|file| file.starts_with(&segment))),
                "{faults:?}"
            );
            noticed += usize::from(!faults.is_empty());
            fs::write(file, original).unwrap();
        }
        assert!(noticed > 0, "no damage to {name} was noticed");
    }
}

#[test]
fn an_error_names_the_file_the_column_and_the_cause_and_spares_other_columns() {
    let (_folder, path) = case("19-null-vector");
    let index_map = path.join("v3/index_map");
    let text = fs::read_to_string(&index_map).unwrap();
    let line = text.lines().find(|line| line.starts_with("id.dictionary.size")).unwrap();
    fs::write(&index_map, text.replace(line, "id.dictionary.size = 4000000000")).unwrap();
    let segment = SegmentReader::open(&path).unwrap();
    assert_mentions(
        segment.read_int_column("id").unwrap_err(),
        &["columns.psf", "column \"id\"", "dictionary", "4000000000 bytes"],
    );
    let verification = segment.verify();
    assert_eq!((verification.health, verification.faults.len()), (Health::Damaged, 1));
}

#[test]
fn verify_tells_intact_from_changed_from_damaged() {
    let health = |path: &Path| SegmentReader::open(path).unwrap().verify().health;
    for name in
        ["indexes-1.5.1", "indexes-layout-v1", "indexes-0.12.1", "star-tree-1.5.1", "11-no-rows-1.5.1", "23-superseded"]
    {
        assert_eq!(health(&case(name).1), Health::Intact, "{name}");
    }
    assert_eq!(health(&case("indexes-on-load").1), Health::ChangedSinceBuilt);

    // Only the data checksum survives a change to anything but the values.
    let (_folder, changed) = case("indexes-1.5.1");
    fs::write(changed.join("v3/added.index"), "by a server").unwrap();
    assert_eq!(health(&changed), Health::Intact);

    let (_folder, v1) = case("indexes-layout-v1");
    let inverted = files(&v1).into_iter().find(|file| file.to_string_lossy().ends_with(".bitmap.inv")).unwrap();
    let mut bytes = fs::read(&inverted).unwrap();
    let last = bytes.len() - 2;
    bytes[last] ^= 1;
    fs::write(&inverted, bytes).unwrap();
    let verification = SegmentReader::open(&v1).unwrap().verify();
    assert_eq!(verification.health, Health::Damaged);
    assert_mentions(&verification.faults[0], &[".bitmap.inv", "inverted_index"]);
}
