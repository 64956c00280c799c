//! The names of written segments: `<table>_<first day>_<last day>_<label>_<digest>`. With no time column, there are no days.

use arrow::temporal_conversions::timestamp_ms_to_datetime;

pub(super) fn segment_name(table: &str, times: Option<(i64, i64)>, label: &str, digest: u64) -> String {
    let mut name = table.trim_end_matches('_').to_owned();
    if let Some((start, end)) = times {
        for time in [start, end].into_iter().filter_map(timestamp_ms_to_datetime) {
            name += &format!("_{}", time.date());
        }
    }
    format!("{name}_{label}_{digest:016x}")
}

fn is_day(part: &str) -> bool {
    part.split('-').map(str::len).eq([4, 2, 2]) && part.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit())
}

/// The name of a segment that [`Staging`](super::Staging) wrote, without its days, as the first release gave it. Two
/// segments that share this hold the same rows. `None` for a name that does not end in a digest.
pub fn undated_name(name: &str) -> Option<String> {
    let mut parts: Vec<&str> = name.split('_').collect();
    let digest = parts.last()?;
    if digest.len() != 16 || !digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    if let Some(at) = parts.windows(2).rposition(|pair| pair.iter().all(|part| is_day(part))) {
        parts.drain(at..at + 2);
    }
    Some(parts.join("_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_its_days_and_can_be_compared_without_them() {
        let name = segment_name("t", Some((1_704_067_200_000, 1_704_239_999_999)), "0000", 0xab);
        assert_eq!(name, "t_2024-01-01_2024-01-02_0000_00000000000000ab");
        assert_eq!(undated_name(&name), Some(segment_name("t", None, "0000", 0xab)));
        assert_eq!(undated_name("t_2024-01-01_2024-01-02_0"), None);
    }
}
