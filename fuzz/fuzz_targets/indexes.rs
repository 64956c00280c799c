//! Null vectors, and inverted, range and bloom indexes.
#![no_main]

libfuzzer_sys::fuzz_target!(|bundle: &[u8]| pinot_segment_fuzz::check_bundle(
    bundle,
    &[".dict", ".fwd", ".nullvalue", ".inv", ".range", ".bloom"]
));
