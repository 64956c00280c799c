//! The narrowest types that keep every value as it was written.

use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use pinot_segment::{ColumnSpec, PinotType};

use super::cells::{Cell, Failure, Fields, Visitor};
use crate::functions::json::path::elements;

/// Any decimal of this many digits survives a DOUBLE.
const DOUBLE_DIGITS: usize = 15;

/// The significant digits of a number.
fn digits(number: &str) -> impl Iterator<Item = u8> {
    let mantissa = number.bytes().position(|byte| byte | 0x20 == b'e').map_or(number, |end| &number[..end]);
    mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit)
}

#[derive(Clone, Copy, Default)]
struct Kind {
    /// `None` while only nulls were seen.
    data_type: Option<PinotType>,
    has_lists: bool,
    /// Whether an integer was too long for a DOUBLE to share its column.
    has_long_integers: bool,
}

impl Kind {
    fn of(data_type: PinotType) -> Self {
        Self { data_type: Some(data_type), ..Self::default() }
    }

    fn join(self, other: Self) -> Self {
        use PinotType::*;
        let (has_lists, has_long_integers) =
            (self.has_lists || other.has_lists, self.has_long_integers || other.has_long_integers);
        let is_number = |data_type| matches!(data_type, Int | Long | Float | Double | BigDecimal);
        let data_type = match (self.data_type, other.data_type) {
            (None, known) | (known, None) => known,
            (Some(left), Some(right)) => Some(match (left, right) {
                _ if left == right => left,
                (Json, _) | (_, Json) => Json,
                _ if !is_number(left) || !is_number(right) => String,
                (BigDecimal, _) | (_, BigDecimal) => BigDecimal,
                (Int | Long, Int | Long) => Long,
                _ if has_long_integers => BigDecimal,
                _ => Double,
            }),
        };
        Self { data_type, has_lists, has_long_integers }
    }

    /// Text such as `007` or `+1` is a code, not a number.
    fn of_number(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let has_odd_start = !unsigned.starts_with(|c: char| c.is_ascii_digit())
            || matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..]);
        let value = text.parse::<f64>().ok().filter(|_| !has_odd_start)?;
        // Programs print a DOUBLE with the fewest digits that read back, or with 17.
        let is_kept = || match digits(text).count() {
            0 => true,
            _ if !value.is_normal() => false,
            1..=DOUBLE_DIGITS => true,
            _ => digits(text).eq(digits(&format!("{value:e}"))) || digits(text).eq(digits(&format!("{value:.16e}"))),
        };
        Some(match text.contains(['.', 'e', 'E']) {
            false if text.parse::<i64>().is_ok() => {
                Self { has_long_integers: unsigned.len() > DOUBLE_DIGITS, ..Self::of(PinotType::Long) }
            }
            true if is_kept() => Self::of(PinotType::Double),
            _ => Self::of(PinotType::BigDecimal),
        })
    }

    fn of_cell(cell: Cell<'_>) -> Self {
        let is_time = |text: &str| {
            let fraction = text
                .split_once('.')
                .map_or("", |(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default());
            text.contains(':')
                && fraction.trim_end_matches('0').len() <= 3
                && crate::functions::time::parse_timestamp(text).is_ok()
                && string_to_datetime(&chrono::Utc, text).is_ok()
        };
        match cell {
            _ if cell.is_null() => Self::default(),
            Cell::Json("true" | "false") => Self::of(PinotType::Boolean),
            Cell::Json(json) if json.starts_with('"') => Self::of(PinotType::String),
            Cell::Json(json) => match elements(json) {
                Some(items) if items.iter().any(|item| item.starts_with(['[', 'n'])) => Self::of(PinotType::Json),
                Some(items) => items
                    .into_iter()
                    .map(|item| Self::of_cell(Cell::Json(item)))
                    .fold(Self { has_lists: true, ..Self::default() }, Self::join),
                None => Self::of_number(json).unwrap_or(Self::of(PinotType::Json)),
            },
            Cell::Plain(text) => match text.trim() {
                word if word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false") => {
                    Self::of(PinotType::Boolean)
                }
                text => Self::of_number(text)
                    .unwrap_or_else(|| Self::of(if is_time(text) { PinotType::Timestamp } else { PinotType::String })),
            },
        }
    }
}

/// What the fields of some files have held.
#[derive(Default)]
pub(super) struct Seen {
    fields: Fields,
    kinds: Vec<Kind>,
}

impl Seen {
    fn add(&mut self, field: &str, kind: Kind) {
        let number = self.fields.number(field);
        self.kinds.resize(self.fields.names.len(), Kind::default());
        self.kinds[number] = self.kinds[number].join(kind);
    }

    pub(super) fn add_column(&mut self, column: &ColumnSpec) {
        let has_long_integers = column.data_type == PinotType::Long;
        self.add(
            &column.name,
            Kind { data_type: Some(column.data_type), has_lists: !column.is_single_value, has_long_integers },
        );
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.fields.names.iter().zip(other.kinds).for_each(|(field, kind)| self.add(field, kind));
    }

    pub(super) fn columns(self) -> Vec<ColumnSpec> {
        let column = |(name, kind): (String, Kind)| match (kind.data_type.unwrap_or(PinotType::String), kind.has_lists)
        {
            (PinotType::Json, _) | (PinotType::BigDecimal, true) => ColumnSpec::new(name, PinotType::Json),
            (data_type, has_lists) => {
                let mut column = ColumnSpec::new(name, data_type);
                column.is_single_value = !has_lists;
                column
            }
        };
        self.fields.names.into_iter().zip(self.kinds).map(column).collect()
    }
}

impl Visitor for Seen {
    fn cell(&mut self, field: &str, cell: Cell<'_>) -> Result<(), Failure> {
        self.add(field, Kind::of_cell(cell));
        Ok(())
    }

    fn end_row(&mut self, _: u64) {}
}
