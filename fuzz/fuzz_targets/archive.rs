//! Compressed streams and the tar inside. An input that is not compressed is gzipped, so that mutations reach the tar.
#![no_main]

use std::io::Read;

use pinot_segment::{Access, ArchiveCache, is_archive};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let archive: Box<dyn Read> = match is_archive(input) {
        true => Box::new(input),
        false => Box::new(flate2::read::GzEncoder::new(input, flate2::Compression::none())),
    };
    let cache = ArchiveCache::new(folder.path().join("cache"), 0);
    pinot_segment_fuzz::check(
        cache.open("", &folder.path().join("archive"), Access::Read, || Ok(archive)),
        folder.path(),
    );
});
