//! Chunk tables, codecs, lists, maps, decimals and log encodings.
#![no_main]

libfuzzer_sys::fuzz_target!(|bundle: &[u8]| pinot_segment_fuzz::check_bundle(bundle, &[".raw.fwd"]));
