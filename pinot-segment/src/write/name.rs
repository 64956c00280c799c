//! The names of written segments: `<table>_<first day>_<last day>_<label>_<digest of bytes>-<digest of values>`. With no
//! time column, there are no days.

use arrow::temporal_conversions::timestamp_ms_to_datetime;

#[derive(Clone, Copy)]
pub(super) struct Digests {
    /// Of its indexes and metadata.
    pub(super) bytes: u64,
    /// See [`values_digest`].
    pub(super) values: u32,
}

pub(super) fn segment_name(table: &str, times: Option<(i64, i64)>, label: &str, digests: Digests) -> String {
    let mut name = table.trim_end_matches('_').to_owned();
    if let Some((start, end)) = times {
        for time in [start, end].into_iter().filter_map(timestamp_ms_to_datetime) {
            name += &format!("_{}", time.date());
        }
    }
    format!("{name}_{label}_{:016x}-{:08x}", digests.bytes, digests.values)
}

fn is_day(part: &str) -> bool {
    part.split('-').map(str::len).eq([4, 2, 2]) && part.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit())
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The digests that `name` ends in. The first release gave none of values.
fn digests(name: &str) -> Option<(&str, Option<&str>)> {
    let (_, last) = name.rsplit_once('_')?;
    let (bytes, values) = last.split_once('-').map_or((last, None), |(bytes, values)| (bytes, Some(values)));
    (is_hex(bytes, 16) && values.is_none_or(|values| is_hex(values, 8))).then_some((bytes, values))
}

/// The name of a segment that [`Staging`](super::Staging) wrote, as the first release gave it: with no days, and no digest
/// of values. Two segments that share this hold the same rows. `None` for a name that does not end in a digest.
pub fn undated_name(name: &str) -> Option<String> {
    let (bytes, _) = digests(name)?;
    let mut parts: Vec<&str> = name.split('_').collect();
    *parts.last_mut()? = bytes;
    if let Some(at) = parts.windows(2).rposition(|pair| pair.iter().all(|part| is_day(part))) {
        parts.drain(at..at + 2);
    }
    Some(parts.join("_"))
}

/// The end of the name of a segment that [`Staging`](super::Staging) wrote: a digest of its rows, which neither indexes nor
/// their order change. The same rows give the same wrapping sum of these however they are cut into segments.
pub fn values_digest(name: &str) -> Option<u32> {
    u32::from_str_radix(digests(name)?.1?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_its_days_and_can_be_compared_without_them() {
        let (times, digests) = ((1_704_067_200_000, 1_704_239_999_999), Digests { bytes: 0xab, values: 0xcd });
        let (name, first) = (segment_name("t", Some(times), "0000", digests), "t_0000_00000000000000ab");
        assert_eq!(name, "t_2024-01-01_2024-01-02_0000_00000000000000ab-000000cd");
        assert_eq!([&name, first].map(undated_name), [Some(first.to_owned()), Some(first.to_owned())]);
        assert_eq!([&name, first].map(values_digest), [Some(0xcd), None]);
        assert_eq!(undated_name("t_2024-01-01_2024-01-02_0"), None);
    }
}
