//! Integration tests of reading and writing. The rows of Pinot's own segments are checked in `datafusion-pinot`.
#![allow(clippy::unwrap_used, clippy::panic)]

mod archives;
mod damage;
mod reading;
mod writing;

use std::path::{Path, PathBuf};

use tempfile::TempDir;

fn testdata() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join("testdata")
}

/// Unpacks one of `testdata/cases`, and gives the path of its first segment.
fn case(name: &str) -> (TempDir, PathBuf) {
    let (folder, archive) =
        (TempDir::new().unwrap(), std::fs::File::open(testdata().join(format!("cases/{name}.tar.gz"))).unwrap());
    tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(folder.path()).unwrap();
    let segments =
        std::fs::read_dir(folder.path().join("data/sample_OFFLINE")).unwrap().map(|entry| entry.unwrap().path());
    let first = segments.min().unwrap();
    (folder, first)
}

#[track_caller]
fn assert_mentions(error: impl std::fmt::Display, parts: &[&str]) {
    let text = error.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "expected all of {parts:?} in: {text}");
}
