//! Two ways to the distinct values of a column, and to the place among them of each element.

use super::stored::Value;
use crate::metadata::PinotType;

/// A larger table misses the cache for each element, and takes several times the memory that sorting does.
const MAX_HASHED_VALUES: usize = 1 << 17;

/// The values come as they first appear. `None` if most of them differ, and they are quick to sort.
pub(super) fn by_hashing<T: Value>(values: &[T], data_type: PinotType) -> Option<(Vec<T>, Vec<u32>)> {
    let (mut known, mut distinct, mut ids) =
        (foldhash::HashMap::default(), Vec::new(), Vec::with_capacity(values.len()));
    for &value in values {
        ids.push(*known.entry(value).or_insert_with(|| {
            distinct.push(value);
            distinct.len() as u32 - 1
        }));
        if distinct.len() == MAX_HASHED_VALUES
            && ids.len() < 2 * MAX_HASHED_VALUES
            && data_type != PinotType::BigDecimal
        {
            return None;
        }
    }
    Some((distinct, ids))
}

/// The values come in Pinot's order.
pub(super) fn by_sorting<T: Value>(values: &[T], data_type: PinotType) -> (Vec<T>, Vec<u32>) {
    let mut ranked: Vec<(u64, u32)> = (0..values.len() as u32).map(|at| (0, at)).collect();
    sort_from(&mut ranked, values, 0, data_type);
    let (mut distinct, mut ids) = (Vec::with_capacity(values.len()), vec![0; values.len()]);
    for (_, at) in ranked {
        let value = values[at as usize];
        distinct.extend((distinct.last() != Some(&value)).then_some(value));
        ids[at as usize] = distinct.len() as u32 - 1;
    }
    (distinct, ids)
}

/// Sorts by eight bytes at a time, since comparing whole values would miss the cache twice for each comparison.
fn sort_from<T: Value>(ranked: &mut [(u64, u32)], values: &[T], start: usize, data_type: PinotType) {
    const MAX_RANKED_BYTES: usize = 128;
    let value = |(_, at): &(u64, u32)| values[*at as usize];
    if ranked.len() < 8 || start == MAX_RANKED_BYTES || start >= value(&ranked[0]).size(data_type).max(1) {
        return ranked.sort_unstable_by(|left, right| value(left).order(value(right), data_type));
    }
    ranked.iter_mut().for_each(|entry| entry.0 = value(entry).rank(start, data_type));
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    for tied in ranked.chunk_by_mut(|left, right| left.0 == right.0).filter(|tied| tied.len() > 1) {
        sort_from(tied, values, start + 8, data_type);
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn both_ways_find_each_value_and_sorting_gives_javas_order() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut text = |_| {
            let prefix = "shared ".repeat(*[0, 1, 30].choose(&mut rng).unwrap());
            (0..rng.random_range(0..6))
                .fold(prefix, |text, _| text + ["a", "\0", "é", "\u{E000}", "\u{FF5E}", "😀"].choose(&mut rng).unwrap())
        };
        let mut texts: Vec<String> = (0..5000).map(&mut text).collect();
        let original = texts.clone();
        let values: Vec<&[u8]> = original.iter().map(String::as_bytes).collect();
        let (sorted, hashed) =
            (by_sorting(&values, PinotType::String), by_hashing(&values, PinotType::String).unwrap());
        for (entries, ids) in [&sorted, &hashed] {
            assert!(ids.iter().map(|&id| entries[id as usize]).eq(values.iter().copied()));
        }
        texts.sort_by_cached_key(|text| text.encode_utf16().collect::<Vec<_>>());
        texts.dedup();
        assert!(hashed.0.len() == texts.len() && sorted.0.into_iter().eq(texts.iter().map(String::as_bytes)));
    }

    #[test]
    fn many_distinct_numbers_are_left_to_sorting() {
        let values: Vec<i64> = (0..140_000).map(|row| (row * 7919) % 135_000 - 500).collect();
        assert!(by_hashing(&values, PinotType::Int).is_none());
        let (entries, ids) = by_sorting(&values, PinotType::Int);
        assert!(ids.iter().map(|&id| entries[id as usize]).eq(values) && entries.into_iter().eq(-500..134_500));
    }
}
