//! Star-trees and their records.
#![no_main]

libfuzzer_sys::fuzz_target!(|bundle: &[u8]| pinot_segment_fuzz::check_bundle(
    bundle,
    &[".dict", ".fwd", "star_tree_index", "star_tree_index_map"]
));
