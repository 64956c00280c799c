use std::ops::RangeInclusive;

use crate::values::float_key;

/// A value in the form in which it is compared.
///
/// The order is DataFusion's, not Java's: text compares by UTF-8 bytes, the two zeros are equal, and NaN equals
/// itself and is the greatest number.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// An integer, boolean or timestamp as it is stored, or a float mapped to an integer in the same order.
    Number(i128),
    /// Text or bytes.
    Bytes(Vec<u8>),
}

impl From<i64> for Key {
    fn from(value: i64) -> Self {
        Self::Number(value.into())
    }
}

impl From<f64> for Key {
    fn from(value: f64) -> Self {
        float_key(value).into()
    }
}

impl Key {
    /// The least key above this one.
    pub fn successor(&self) -> Self {
        match self {
            Self::Number(number) => Self::Number(number.saturating_add(1)),
            Self::Bytes(bytes) => Self::Bytes([bytes.as_slice(), &[0]].concat()),
        }
    }
}

/// A set of values as intervals: what comparisons, `IN` lists and prefixes on one column compile to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ValueSet {
    /// Whether the set holds the keys below the first cut.
    starts_inside: bool,
    /// Ascending keys at which membership flips.
    cuts: Vec<Key>,
}

impl ValueSet {
    /// No value.
    pub fn empty() -> Self {
        Self { starts_inside: false, cuts: Vec::new() }
    }

    /// `key` and everything above it.
    pub fn at_least(key: Key) -> Self {
        Self { starts_inside: false, cuts: vec![key] }
    }

    /// Exactly these keys.
    pub fn of(keys: impl IntoIterator<Item = Key>) -> Self {
        let mut keys: Vec<Key> = keys.into_iter().collect();
        keys.sort_unstable();
        keys.dedup();
        let mut cuts = Vec::with_capacity(2 * keys.len());
        for key in keys {
            let next = key.successor();
            if cuts.pop_if(|last| *last == key).is_none() {
                cuts.push(key);
            }
            cuts.push(next);
        }
        Self { starts_inside: false, cuts }
    }

    /// The text that starts with `prefix`.
    pub fn with_prefix(prefix: &str) -> Self {
        // UTF-8 never holds the byte FF, so this is above every continuation.
        let end = [prefix.as_bytes(), &[0xFF]].concat();
        Self { starts_inside: false, cuts: vec![Key::Bytes(prefix.into()), Key::Bytes(end)] }
    }

    /// All other values.
    pub fn complement(mut self) -> Self {
        self.starts_inside = !self.starts_inside;
        self
    }

    /// The values in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        let mut keys: Vec<&Key> = self.cuts.iter().chain(&other.cuts).collect();
        keys.sort();
        let starts_inside = self.starts_inside && other.starts_inside;
        let mut inside = starts_inside;
        keys.retain(|key| {
            let now = self.contains(key) && other.contains(key);
            std::mem::replace(&mut inside, now) != now
        });
        Self { starts_inside, cuts: keys.into_iter().cloned().collect() }
    }

    /// The values in either set.
    pub fn union(self, other: Self) -> Self {
        self.complement().intersection(&other.complement()).complement()
    }

    fn cuts_up_to(&self, key: &Key) -> usize {
        self.cuts.partition_point(|cut| cut <= key)
    }

    fn is_inside_after(&self, cuts: usize) -> bool {
        self.starts_inside ^ (cuts % 2 == 1)
    }

    /// Whether the set holds `key`.
    pub fn contains(&self, key: &Key) -> bool {
        self.is_inside_after(self.cuts_up_to(key))
    }

    #[inline]
    pub(crate) fn contains_bytes(&self, value: &[u8]) -> bool {
        self.is_inside_after(self.cuts.partition_point(|cut| !matches!(cut, Key::Bytes(cut) if cut.as_slice() > value)))
    }

    /// Whether the set holds any key from `min` to `max`.
    pub fn overlaps(&self, min: &Key, max: &Key) -> bool {
        self.contains(min) || self.cuts_up_to(min) != self.cuts_up_to(max)
    }

    /// Whether the set holds every key from `min` to `max`.
    pub fn covers(&self, min: &Key, max: &Key) -> bool {
        self.contains(min) && self.cuts_up_to(min) == self.cuts_up_to(max)
    }

    /// Each interval, from its first key up to the key after it. `None` is unbounded.
    pub(crate) fn intervals(&self) -> impl Iterator<Item = (Option<&Key>, Option<&Key>)> {
        (0..=self.cuts.len())
            .filter(|&cuts| self.is_inside_after(cuts))
            .map(|cuts| (cuts.checked_sub(1).map(|last| &self.cuts[last]), self.cuts.get(cuts)))
    }

    /// The intervals of a set of numbers.
    pub fn number_ranges(&self) -> Vec<RangeInclusive<i64>> {
        let number = |key: Option<&Key>| match key {
            Some(Key::Number(number)) => Some(*number),
            _ => None,
        };
        self.intervals()
            .filter_map(|(start, end)| {
                let low = number(start).map_or(i64::MIN.into(), |start| start.max(i64::MIN.into()));
                let high = number(end).map_or(i64::MAX.into(), |end| end.saturating_sub(1).min(i64::MAX.into()));
                Some(i64::try_from(low).ok()?..=i64::try_from(high).ok()?)
            })
            .collect()
    }

    /// The keys, if they are few enough to look each one up.
    pub fn points(&self) -> Option<Vec<Key>> {
        const MAX_POINTS: usize = 256;
        let mut points = Vec::new();
        for (start, end) in self.intervals() {
            let (mut key, end) = (start?.clone(), end?);
            // Neighbouring numbers merge into one interval; anything longer is a range, not a list.
            let longest = if matches!(key, Key::Number(_)) { 16 } else { 1 };
            for _ in 0..longest {
                if key < *end {
                    let next = key.successor();
                    points.push(std::mem::replace(&mut key, next));
                }
            }
            if key < *end || points.len() > MAX_POINTS {
                return None;
            }
        }
        Some(points)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn random(rng: &mut StdRng, depth: u32) -> (ValueSet, u32) {
        match rng.random_range(0..if depth == 0 { 2 } else { 5 }) {
            0 => {
                let low = rng.random_range(0..32);
                (ValueSet::at_least(i64::from(low).into()), u32::MAX << low)
            }
            1 => {
                let bits = rng.random::<u32>() & rng.random::<u32>();
                (ValueSet::of((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit: i64| bit.into())), bits)
            }
            operation => {
                let ((left, a), (right, b)) = (random(rng, depth - 1), random(rng, depth - 1));
                match operation {
                    2 => (left.complement(), !a),
                    3 => (left.intersection(&right), a & b),
                    _ => (left.union(right), a | b),
                }
            }
        }
    }

    #[test]
    fn agrees_with_a_bit_mask() {
        let mut rng = StdRng::seed_from_u64(3);
        for _ in 0..300 {
            let (set, bits) = random(&mut rng, 3);
            let ranges = set.number_ranges();
            for value in 0..32_i64 {
                let expected = bits >> value & 1 == 1;
                assert_eq!(set.contains(&value.into()), expected);
                assert_eq!(ranges.iter().any(|range| range.contains(&value)), expected);
                assert_eq!(set.overlaps(&value.into(), &31.into()), bits >> value != 0);
                assert_eq!(set.covers(&value.into(), &31.into()), !bits >> value == 0);
            }
        }
    }

    #[test]
    fn a_text_range_has_no_points() {
        assert_eq!(ValueSet::with_prefix("a").points(), None);
        assert_eq!(ValueSet::of([Key::Bytes("a".into())]).points(), Some(vec![Key::Bytes("a".into())]));
    }
}
