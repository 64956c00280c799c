//! The partitions that a column's values fall into: Pinot's `ColumnPartitionMetadata` and its partition functions.

use std::ops::RangeInclusive;

use crate::metadata::{PinotType, Properties};
use crate::select::{Key, ValueSet};
use crate::{PartitionSpec, java_hash};

#[derive(Debug, Clone)]
pub(crate) struct Partitions {
    partitioner: Partitioner,
    present: Vec<RangeInclusive<i64>>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Partitioner {
    function: Function,
    count: i64,
}

#[derive(Debug, Clone, Copy)]
enum Function {
    Modulo,
    Murmur2,
    Murmur3 { seed: i32 },
    HashCode,
    ByteArray,
}

impl Partitioner {
    /// `None` for any function or setting whose result is not certain.
    pub(crate) fn new(spec: &PartitionSpec) -> Option<Self> {
        let mut function = match spec.function.to_ascii_lowercase().as_str() {
            "modulo" => Function::Modulo,
            "murmur" | "murmur2" => Function::Murmur2,
            "murmur3" => Function::Murmur3 { seed: 0 },
            "hashcode" => Function::HashCode,
            "bytearray" => Function::ByteArray,
            _ => return None,
        };
        for (key, value) in &spec.settings {
            match (&mut function, key.as_str(), value.as_str()) {
                (Function::Murmur3 { seed }, "seed", value) => *seed = value.parse().ok()?,
                (Function::Murmur3 { .. }, "variant", "x86_32") => {}
                _ => return None,
            }
        }
        (spec.count > 0).then_some(Self { function, count: spec.count.into() })
    }

    /// The partition of the value that Java prints as `text`.
    pub(crate) fn partition_of(&self, text: &str) -> Option<i64> {
        let (bytes, unsigned) = (text.as_bytes(), |hash: i32| hash.checked_abs().unwrap_or(0).into());
        let hash: i64 = match self.function {
            Function::Modulo => text.parse().ok()?,
            Function::Murmur2 => (murmur2(bytes) & 0x7FFF_FFFF).into(),
            Function::Murmur3 { seed } => (murmur3::murmur3_32_of_slice(bytes, seed as u32) & 0x7FFF_FFFF).into(),
            Function::HashCode => unsigned(java_hash(0, text.encode_utf16().map(i32::from))),
            Function::ByteArray => unsigned(java_hash(1, bytes.iter().map(|&byte| i32::from(byte as i8)))),
        };
        Some(hash.rem_euclid(self.count))
    }
}

impl Partitions {
    /// `None` unless the partition of a value is certain.
    pub(crate) fn new(spec: &PartitionSpec, present: &[RangeInclusive<i64>]) -> Option<Self> {
        let partitioner = Partitioner::new(spec)?;
        (!present.is_empty()).then(|| Self { partitioner, present: present.to_vec() })
    }

    /// The function with its settings. Keys start with `prefix`.
    pub(crate) fn spec(function: String, properties: &Properties<'_>, prefix: &str) -> Option<PartitionSpec> {
        let config = format!("{prefix}partitionFunctionConfig.");
        let setting = |key: &str| Some((key.strip_prefix(&config)?.to_owned(), properties.text(key)?.into_owned()));
        let count = properties.required::<i32>(&format!("{prefix}numPartitions")).ok()?.try_into().ok()?;
        Some(PartitionSpec { function, count, settings: properties.keys().filter_map(setting).collect() })
    }

    /// The partitions that are present, or none if the list makes no sense.
    pub(crate) fn ids(properties: &Properties<'_>, prefix: &str) -> Vec<RangeInclusive<i64>> {
        let ranges = properties.list(&format!("{prefix}partitionValues")).into_iter().map(|item| {
            // Old releases write ranges as `[first last]`.
            let item = item.trim_matches(['[', ']']);
            let (first, last) = item.split_once(' ').unwrap_or((item, item));
            Some(first.parse().ok()?..=last.parse().ok()?)
        });
        ranges.collect::<Option<_>>().unwrap_or_default()
    }

    pub(crate) fn may_hold(&self, data_type: PinotType, set: &ValueSet) -> bool {
        // Before 0.10 a remainder kept its sign.
        let is_present = |partition: i64| {
            self.present
                .iter()
                .any(|range| range.contains(&partition) || range.contains(&(partition - self.partitioner.count)))
        };
        set.points()
            .is_none_or(|points| points.iter().any(|key| self.partition_of(data_type, key).is_none_or(is_present)))
    }

    fn partition_of(&self, data_type: PinotType, key: &Key) -> Option<i64> {
        // Pinot may hash a boolean or a timestamp before or after converting it, and half an emoji before it becomes `?`.
        let is_plain = matches!(data_type, PinotType::Int | PinotType::Long | PinotType::String);
        let bytes = super::hashed_text(data_type, key).filter(|bytes| is_plain && !bytes.contains(&b'?'))?;
        // Before 0.10 a number was hashed as a number.
        let is_certain = data_type.is_text() || !matches!(self.partitioner.function, Function::HashCode);
        self.partitioner.partition_of(std::str::from_utf8(&bytes).ok().filter(|_| is_certain)?)
    }
}

/// MurmurHash2 with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5BD1_E995;
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_B28C ^ bytes.len() as u32, |hash, word| {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash.wrapping_mul(MULTIPLIER) ^ (mixed ^ mixed >> 24).wrapping_mul(MULTIPLIER)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}
