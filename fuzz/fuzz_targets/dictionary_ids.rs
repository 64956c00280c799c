//! Dictionaries, and the forward indexes that hold their ids.
#![no_main]

libfuzzer_sys::fuzz_target!(|bundle: &[u8]| pinot_segment_fuzz::check_bundle(
    bundle,
    &[".dict", "sorted.fwd", ".mv.fwd"]
));
