//! Sorts rows into groups by their time.

use std::collections::BTreeMap;

use arrow::array::UInt32Array;
use arrow::compute::{cast, take_record_batch};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::{CheckedRows, SegmentSpec};
use crate::error::{Context, Result, error};

impl SegmentSpec {
    /// Groups `rows` by what `group_of` gives for each one's time in milliseconds, keeping their order. With no time
    /// column they are all in group 0.
    pub fn split_by_time(
        &self,
        rows: CheckedRows,
        group_of: impl Fn(i64) -> i64,
    ) -> Result<BTreeMap<i64, CheckedRows>> {
        let Some((at, read)) = &self.time else { return Ok([(0, rows)].into()) };
        let column = &self.columns[*at];
        let mut values = rows.0.column(*at).clone();
        if column.data_type.is_integer() {
            values = cast(&values, &DataType::Int64)?;
        }
        let texts = ArrayFormatter::try_new(&values, &FormatOptions::new().with_null(&column.default))?;
        let mut members: BTreeMap<i64, Vec<u32>> = BTreeMap::new();
        for row in 0..rows.len() {
            let millis = read(&texts.value(row).to_string()).map_err(|cause| error!(DoesNotFit, "{cause}").at_row(row));
            members.entry(group_of(millis.in_column(&column.name)?)).or_default().push(row as u32);
        }
        let mut groups = BTreeMap::new();
        for (group, members) in members {
            groups.insert(group, CheckedRows(take_record_batch(&rows.0, &UInt32Array::from(members))?));
        }
        Ok(groups)
    }
}
