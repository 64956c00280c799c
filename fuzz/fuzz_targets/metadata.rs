//! The properties dialect, `index_map` and `creation.meta`.
#![no_main]

libfuzzer_sys::fuzz_target!(|bundle: &[u8]| pinot_segment_fuzz::check_bundle(
    bundle,
    &["index_map", "creation.meta", "columns.psf"]
));
