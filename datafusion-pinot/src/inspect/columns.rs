//! Adds up what each segment stores of each column.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use pinot_segment::{BLOCK_ROWS, PinotType, Rows};
use serde::Serialize;

use crate::block::{Input, SegmentColumns};
use crate::error::IntoQueryResult;
use crate::snapshot::Snapshot;
use crate::{PinotError, threads};

/// One column, over the stored rows of the table's live segments.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ColumnFacts {
    /// The column's name.
    pub column: String,
    /// Pinot's name for the type of one value.
    pub data_type: String,
    /// Whether each row holds a list of values.
    pub is_multi_value: bool,
    /// How segments store it: `dictionary`, `sorted dictionary`, `raw`, or `absent` from some.
    pub encodings: BTreeSet<&'static str>,
    /// The codecs of its raw values.
    pub codecs: BTreeSet<&'static str>,
    /// The most distinct values that one segment records.
    pub cardinality: Option<u32>,
    /// The number of null rows.
    pub nulls: usize,
    /// The least value. Lists, maps, JSON and raw text or bytes have none.
    pub min: Option<String>,
    /// The greatest value.
    pub max: Option<String>,
    /// The size of all its indexes.
    pub bytes: u64,
    /// The size of each index, by Pinot's name for it.
    pub index_bytes: BTreeMap<String, u64>,
    /// Why it cannot be read from some segment, whose share is then missing from these facts.
    pub error: Option<String>,
    /// The least and greatest values so far.
    #[serde(skip)]
    extremes: Vec<ScalarValue>,
    #[serde(skip)]
    lacks_bounds: bool,
}

/// The facts of every column, and the size of the segments.
pub(super) fn describe(snapshot: &Arc<Snapshot>) -> Result<(Vec<ColumnFacts>, u64), PinotError> {
    let start = snapshot.columns.iter().map(|column| ColumnFacts {
        column: column.name.clone(),
        data_type: column.data_type.to_string(),
        is_multi_value: !column.is_single_value,
        ..ColumnFacts::default()
    });
    let totals: Vec<_> = start.map(Mutex::new).collect();
    let sizes = threads::try_map(&snapshot.segments, threads::cores(), |segment| {
        let mut columns = SegmentColumns::open_blocking(snapshot, segment);
        for (column, total) in totals.iter().enumerate().filter(|_| segment.segment.total_docs > 0) {
            let mut own = ColumnFacts::default();
            let read = match &mut columns {
                Ok(columns) => own.read(columns, column).map_err(|error| PinotError::from(error).to_string()),
                Err(error) => Err(error.to_string()),
            };
            own.error = read.err();
            total.lock().unwrap_or_else(PoisonError::into_inner).add(own)?;
        }
        Ok(columns.ok().and_then(|columns| Some(columns.reader()?.metadata().size_in_bytes())).unwrap_or(0))
    })?;
    let finish = |total: Mutex<ColumnFacts>| {
        let mut facts = total.into_inner().unwrap_or_else(PoisonError::into_inner);
        let text = |value: &ScalarValue| array_value_to_string(&value.to_array().ok()?, 0).ok();
        if let ([min, max], false, None) = (facts.extremes.as_slice(), facts.lacks_bounds, &facts.error) {
            (facts.min, facts.max) = (text(min), text(max));
        }
        facts
    };
    Ok((totals.into_iter().map(finish).collect(), sizes.into_iter().sum()))
}

impl ColumnFacts {
    fn add(&mut self, other: Self) -> Result<()> {
        self.encodings.extend(other.encodings);
        self.codecs.extend(other.codecs);
        self.cardinality = self.cardinality.max(other.cardinality);
        self.nulls += other.nulls;
        for (index, bytes) in other.index_bytes {
            *self.index_bytes.entry(index).or_default() += bytes;
            self.bytes += bytes;
        }
        self.error = self.error.take().or(other.error);
        self.lacks_bounds |= other.lacks_bounds;
        other.extremes.iter().try_for_each(|value| self.widen(value.to_array()?))
    }

    fn widen(&mut self, values: ArrayRef) -> Result<()> {
        let (mut min, mut max) =
            (MinAccumulator::try_new(values.data_type())?, MaxAccumulator::try_new(values.data_type())?);
        for values in self.extremes.iter().map(ScalarValue::to_array).chain([Ok(values)]) {
            let values = [values?];
            min.update_batch(&values)?;
            max.update_batch(&values)?;
        }
        self.extremes = [min.evaluate()?, max.evaluate()?].into_iter().filter(|value| !value.is_null()).collect();
        Ok(())
    }

    fn read(&mut self, columns: &mut SegmentColumns, column: usize) -> Result<()> {
        let (snapshot, docs) = (Arc::clone(columns.snapshot()), columns.total_docs());
        let declared = &snapshot.columns[column];
        if let Some(metadata) = columns.reader().map(|reader| reader.metadata())
            && let Some(stored) = metadata.column(&declared.name)
        {
            for (index, bytes) in metadata.index_sizes(stored) {
                *self.index_bytes.entry(index.to_owned()).or_default() += bytes;
            }
            self.cardinality = Some(stored.cardinality).filter(|cardinality| *cardinality > 0);
        }
        self.lacks_bounds = !declared.is_single_value || matches!(declared.data_type, PinotType::Map | PinotType::Json);
        match columns.input(column)? {
            Input::Stored(stored) => {
                self.nulls = if stored.has_nulls() { stored.column().null_count() } else { 0 };
                let encoding = stored.column().encoding().in_query()?;
                let is_raw = stored.column().cardinality().is_none();
                self.encodings.insert(if is_raw { "raw" } else { encoding });
                self.codecs.extend(is_raw.then_some(encoding));
                // Decompressing these would take as long as a scan of the table.
                self.lacks_bounds |= is_raw && matches!(declared.data_type, PinotType::String | PinotType::Bytes);
            }
            Input::Constant(value) => {
                self.encodings.insert("absent");
                self.nulls = if value.is_null() { docs as usize } else { 0 };
            }
            Input::Array(values) => self.nulls = values.null_count(),
            Input::DocId => {}
        }
        if self.lacks_bounds {
            return Ok(());
        }
        if let Some(codes) = columns.codes(column)?.filter(|codes| !codes.has_nulls) {
            // Pinot orders text by UTF-16 unit, so the ends of its dictionary may not be SQL's.
            return match declared.data_type {
                PinotType::String => codes.all_values().try_for_each(|values| self.widen(values?)),
                _ => self.widen(codes.values(&[0, codes.cardinality.saturating_sub(1)])?),
            };
        }
        let mut next = 0;
        while next < docs {
            let values = columns.block(Rows::Range(next..docs.min(next + BLOCK_ROWS))).values(column)?;
            next += values.len() as u32;
            self.widen(values)?;
        }
        Ok(())
    }
}
