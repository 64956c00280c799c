//! Secondary indexes, which find rows or rule values out but never change what is stored.

mod bitmap;
mod bloom;
mod inverted;
mod json;
mod partition;
mod range;
mod star_tree;

pub(crate) use bitmap::{Bitmap, encode as encode_bitmap};
pub(crate) use bloom::{BloomFilter, encode as encode_bloom};
pub(crate) use inverted::{InvertedIndex, encode as encode_inverted};
pub(crate) use json::JsonIndex;
pub use json::JsonValues;
pub(crate) use partition::{Partitioner, Partitions};
pub use range::Candidates;
pub(crate) use range::{RangeIndex, RangeKeys, encode as encode_range};
pub use star_tree::{DimensionUse, StarTree, StarTreeFunction, StarTreeMetadata};

use crate::metadata::PinotType;
use crate::select::Key;

/// Java's text for a stored value, which bloom filters and partition functions hash.
///
/// Only integers and strings have one spelling: the others changed between releases of Pinot or of Java.
fn hashed_text(data_type: PinotType, key: &Key) -> Option<Vec<u8>> {
    match key {
        Key::Number(number) if data_type.is_integer() => Some(number.to_string().into_bytes()),
        Key::Bytes(bytes) if data_type.is_text() => Some(bytes.clone()),
        _ => None,
    }
}
