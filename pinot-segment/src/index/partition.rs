//! The partitions that a column's values fall into: Pinot's `ColumnPartitionMetadata` and its partition functions.

use std::ops::RangeInclusive;

use crate::metadata::{PinotType, Properties};
use crate::select::{Key, ValueSet};

#[derive(Debug, Clone)]
pub(crate) struct Partitions {
    function: Function,
    count: i64,
    present: Vec<RangeInclusive<i64>>,
}

#[derive(Debug, Clone, Copy)]
enum Function {
    Modulo,
    Murmur2,
    Murmur3 { seed: i32 },
    HashCode,
    ByteArray,
}

impl Partitions {
    /// `None` for any function or setting whose result is not certain. Keys start with `prefix`.
    pub(crate) fn parse(function: &str, properties: &Properties<'_>, prefix: &str) -> Option<Self> {
        let mut function = match function.to_ascii_lowercase().as_str() {
            "modulo" => Function::Modulo,
            "murmur" | "murmur2" => Function::Murmur2,
            "murmur3" => Function::Murmur3 { seed: 0 },
            "hashcode" => Function::HashCode,
            "bytearray" => Function::ByteArray,
            _ => return None,
        };
        let config = format!("{prefix}partitionFunctionConfig.");
        for key in properties.keys().filter(|key| key.starts_with(&config)) {
            match (&mut function, &key[config.len()..], properties.text(key)?.as_ref()) {
                (Function::Murmur3 { seed }, "seed", value) => *seed = value.parse().ok()?,
                (Function::Murmur3 { .. }, "variant", "x86_32") => {}
                _ => return None,
            }
        }
        let count = properties.required::<i32>(&format!("{prefix}numPartitions")).ok().filter(|count| *count > 0)?;
        Some(Self { function, count: count.into(), present: Self::ids(properties, prefix) })
            .filter(|partitions| !partitions.present.is_empty())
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
            self.present.iter().any(|range| range.contains(&partition) || range.contains(&(partition - self.count)))
        };
        set.points()
            .is_none_or(|points| points.iter().any(|key| self.partition_of(data_type, key).is_none_or(is_present)))
    }

    fn partition_of(&self, data_type: PinotType, key: &Key) -> Option<i64> {
        // Pinot may hash a boolean or a timestamp before or after converting it, and half an emoji before it becomes `?`.
        let is_plain = matches!(data_type, PinotType::Int | PinotType::Long | PinotType::String);
        let bytes = super::hashed_text(data_type, key).filter(|bytes| is_plain && !bytes.contains(&b'?'))?;
        let text = std::str::from_utf8(&bytes).ok()?;
        let java_hash = |seed, units: &mut dyn Iterator<Item = i32>| {
            crate::java_hash(seed, units).checked_abs().unwrap_or(0).into()
        };
        let hash: i64 = match self.function {
            Function::Modulo => text.parse().ok()?,
            Function::Murmur2 => (murmur2(&bytes) & 0x7FFF_FFFF).into(),
            Function::Murmur3 { seed } => (murmur3::murmur3_32_of_slice(&bytes, seed as u32) & 0x7FFF_FFFF).into(),
            // Before 0.10 a number was hashed as a number.
            Function::HashCode if data_type.is_text() => java_hash(0, &mut text.encode_utf16().map(i32::from)),
            Function::HashCode => return None,
            Function::ByteArray => java_hash(1, &mut bytes.iter().map(|&byte| i32::from(byte as i8))),
        };
        Some(hash.rem_euclid(self.count))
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
