//! The table's columns as one segment provides them, and a block of its rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int32Array, UInt32Array, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{is_not_null, nullif, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use pinot_segment::{BLOCK_ROWS, Column, ColumnCursor, DocSet, ErrorKind, PinotType, Rows, SegmentReader, StarTree};

use crate::error::{IntoQueryResult, PinotError};
use crate::snapshot::{ColumnSource, Snapshot, TableSegment};

/// A stored column, and whether its null vector counts.
pub(crate) struct StoredColumn {
    pub(crate) cursor: ColumnCursor,
    has_nulls: bool,
    /// The codes of the block with this number.
    codes: (u64, Vec<u32>),
}

impl StoredColumn {
    pub(crate) fn column(&self) -> &Arc<Column> {
        self.cursor.column()
    }

    pub(crate) fn has_nulls(&self) -> bool {
        self.has_nulls
    }

    pub(crate) fn null_docs(&self, window: std::ops::Range<u32>) -> Result<Option<DocSet>> {
        if self.has_nulls { self.column().null_docs(window).in_query() } else { Ok(None) }
    }
}

pub(crate) enum Input {
    Stored(Box<StoredColumn>),
    Constant(ScalarValue),
    DocId,
    Array(ArrayRef),
}

/// Opens a segment's columns as a query first touches them. Columns are known by their place in the table's schema.
pub(crate) struct SegmentColumns {
    snapshot: Arc<Snapshot>,
    segment: Arc<TableSegment>,
    /// `None` for a consuming segment.
    reader: Option<Arc<SegmentReader>>,
    /// Where the rows come from, if they are a star-tree's records.
    tree: Option<Arc<StarTree>>,
    inputs: foldhash::HashMap<usize, Input>,
    blocks: u64,
}

impl SegmentColumns {
    pub(crate) async fn open(snapshot: &Arc<Snapshot>, segment: &Arc<TableSegment>) -> Result<Self> {
        Ok(Self::new(snapshot, segment, segment.segment.open_async().await?))
    }

    pub(crate) fn open_blocking(snapshot: &Arc<Snapshot>, segment: &Arc<TableSegment>) -> Result<Self> {
        Ok(Self::new(snapshot, segment, segment.segment.open()?))
    }

    fn new(snapshot: &Arc<Snapshot>, segment: &Arc<TableSegment>, reader: Option<Arc<SegmentReader>>) -> Self {
        let (snapshot, segment) = (Arc::clone(snapshot), Arc::clone(segment));
        Self { snapshot, segment, reader, tree: None, inputs: foldhash::HashMap::default(), blocks: 0 }
    }

    /// The same table over the records of `tree`. Only its dimensions can be read.
    pub(crate) fn of_tree(&self, tree: &Arc<StarTree>) -> Self {
        Self { tree: Some(Arc::clone(tree)), ..Self::new(&self.snapshot, &self.segment, self.reader.clone()) }
    }

    pub(crate) fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub(crate) fn segment(&self) -> &Arc<TableSegment> {
        &self.segment
    }

    pub(crate) fn reader(&self) -> Option<&Arc<SegmentReader>> {
        self.reader.as_ref()
    }

    pub(crate) fn total_docs(&self) -> u32 {
        self.tree.as_ref().map_or(self.segment.segment.total_docs, |tree| tree.metadata().records)
    }

    fn bind(&self, column: usize) -> Result<Input> {
        let (table_column, metadata) =
            (&self.snapshot.columns[column], self.reader.as_ref().map(|reader| &**reader.metadata()));
        Ok(
            match table_column.source(
                &self.segment.segment,
                metadata,
                self.snapshot.schema.field(column).data_type(),
            )? {
                ColumnSource::Array(values) => Input::Array(values),
                ColumnSource::Constant(value) => Input::Constant(value),
                ColumnSource::DocId => Input::DocId,
                ColumnSource::Stored(metadata) => {
                    let stored =
                        match (self.tree.as_ref().and_then(|tree| tree.dimension(&metadata.name)), &self.reader) {
                            (Some(dimension), _) => Arc::clone(dimension),
                            (None, Some(reader)) => reader.column(&metadata.name).in_query()?,
                            (None, None) => {
                                return datafusion::common::internal_err!("a consuming segment stores no column");
                            }
                        };
                    let has_nulls = table_column.shows_nulls && stored.null_count() > 0;
                    Input::Stored(Box::new(StoredColumn {
                        cursor: ColumnCursor::new(stored),
                        has_nulls,
                        codes: (0, Vec::new()),
                    }))
                }
            },
        )
    }

    pub(crate) fn input(&mut self, column: usize) -> Result<&mut Input> {
        let opened = if self.inputs.contains_key(&column) { Input::DocId } else { self.bind(column)? };
        Ok(self.inputs.entry(column).or_insert(opened))
    }

    pub(crate) fn stored(&mut self, column: usize) -> Result<Option<&mut StoredColumn>> {
        Ok(match self.input(column)? {
            Input::Stored(stored) => Some(stored),
            _ => None,
        })
    }

    /// The column's codes, if each row has one dictionary id.
    pub(crate) fn codes(&mut self, column: usize) -> Result<Option<Codes>> {
        let data_type = self.snapshot.schema.field(column).data_type().clone();
        Ok(self.stored(column)?.filter(|stored| stored.column().metadata().is_single_value).and_then(|stored| {
            let (cardinality, has_nulls) = (stored.column().cardinality()?, stored.has_nulls);
            Some(Codes { column: Arc::clone(stored.column()), data_type, cardinality, has_nulls })
        }))
    }

    /// The codes of the elements of a multi-value column that has a dictionary.
    pub(crate) fn element_codes(&mut self, column: usize) -> Result<Option<Codes>> {
        let DataType::List(element) = self.snapshot.schema.field(column).data_type().clone() else { return Ok(None) };
        Ok(self.stored(column)?.and_then(|stored| {
            let (cardinality, has_nulls) = (stored.column().cardinality()?, stored.has_nulls);
            Some(Codes {
                column: Arc::clone(stored.column()),
                data_type: element.data_type().clone(),
                cardinality,
                has_nulls,
            })
        }))
    }

    pub(crate) fn block<'c, 'r>(&'c mut self, rows: Rows<'r>) -> Block<'c, 'r> {
        self.blocks += 1;
        Block { columns: self, rows, values: Vec::new() }
    }
}

/// What the codes of a dictionary column stand for. A code is a dictionary id, or the cardinality for NULL.
#[derive(Clone)]
pub(crate) struct Codes {
    pub(crate) column: Arc<Column>,
    data_type: DataType,
    pub(crate) cardinality: u32,
    pub(crate) has_nulls: bool,
}

impl Codes {
    pub(crate) fn len(&self) -> usize {
        self.cardinality as usize + usize::from(self.has_nulls)
    }

    /// The same codes with text laid end to end, which is the quicker form to hash and copy.
    pub(crate) fn as_keys(&self) -> Self {
        let data_type = if self.data_type.is_string() { DataType::LargeUtf8 } else { self.data_type.clone() };
        Self { data_type, ..self.clone() }
    }

    /// Whether a whole block of values could outgrow a batch.
    pub(crate) fn has_large_entries(&self) -> bool {
        self.column.entries_per_batch() < BLOCK_ROWS as usize
    }

    /// The values of `codes`, which may be in any order.
    pub(crate) fn values(&self, codes: &[u32]) -> Result<ArrayRef> {
        if !self.has_nulls || !codes.contains(&self.cardinality) {
            return decoded(&self.column, self.column.entries(&Rows::List(codes), &self.data_type));
        }
        let ids: Vec<u32> = codes.iter().map(|&code| if code == self.cardinality { 0 } else { code }).collect();
        Ok(nullif(&self.values(&ids)?, &codes.iter().map(|&code| code == self.cardinality).collect::<Vec<_>>().into())?)
    }

    /// The value of every code in order, a batch at a time.
    pub(crate) fn all_values(&self) -> impl Iterator<Item = Result<ArrayRef>> {
        let step = self.column.entries_per_batch().min(BLOCK_ROWS as usize);
        let ids = (0..self.cardinality)
            .step_by(step)
            .map(move |start| Rows::Range(start..self.cardinality.min(start + step as u32)));
        let null = self.has_nulls.then(|| Ok(new_null_array(&self.data_type, 1)));
        ids.map(|ids| decoded(&self.column, self.column.entries(&ids, &self.data_type))).chain(null)
    }
}

fn decoded(column: &Column, result: pinot_segment::Result<ArrayRef>) -> Result<ArrayRef> {
    match result {
        Err(error) if error.kind() == ErrorKind::DoesNotFit && column.metadata().data_type == PinotType::BigDecimal => {
            Err(PinotError::DecimalDoesNotFit(error).into())
        }
        other => other.in_query(),
    }
}

/// Empties the null rows of lists and maps. Functions such as `array_append` would read the placeholders in them.
fn without_placeholders(array: ArrayRef) -> Result<ArrayRef> {
    if array.null_count() == 0 || !array.data_type().is_nested() {
        return Ok(array);
    }
    let rows = UInt32Array::new((0..array.len() as u32).collect(), array.nulls().cloned());
    Ok(take(&array, &rows, None)?)
}

/// Some rows of a segment. Each column is decoded at most once, and stays as codes until its values are needed.
pub(crate) struct Block<'c, 'r> {
    columns: &'c mut SegmentColumns,
    rows: Rows<'r>,
    values: Vec<(usize, ArrayRef)>,
}

impl<'r> Block<'_, 'r> {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn rows(&self) -> &Rows<'r> {
        &self.rows
    }

    pub(crate) fn columns(&mut self) -> &mut SegmentColumns {
        self.columns
    }

    /// The code of each row, in a column that [has codes](SegmentColumns::codes).
    pub(crate) fn codes(&mut self, column: usize) -> Result<&[u32]> {
        let block = self.columns.blocks;
        let Some(stored) = self.columns.stored(column)? else {
            return datafusion::common::internal_err!("column {column} has no codes");
        };
        if stored.codes.0 != block {
            stored.cursor.read_ids(&self.rows, &mut stored.codes.1).in_query()?;
            if stored.has_nulls
                && let (Some(nulls), Some(null_code)) =
                    (stored.column().nulls(&self.rows).in_query()?, stored.column().cardinality())
            {
                pinot_segment::vectorized(
                    #[inline(always)]
                    || {
                        for (codes, word) in stored.codes.1.chunks_mut(64).zip(nulls.bit_chunks().iter_padded()) {
                            for (bit, code) in codes.iter_mut().enumerate() {
                                *code = if word >> bit & 1 == 1 { null_code } else { *code };
                            }
                        }
                    },
                );
            }
            stored.codes.0 = block;
        }
        Ok(&stored.codes.1[..self.rows.len()])
    }

    /// The code of each element of a column that [has them](SegmentColumns::element_codes), and its row's place in the
    /// block. A null row has one element. Long lists shorten the block.
    pub(crate) fn elements(&mut self, column: usize, codes: &mut Vec<u32>) -> Result<Vec<u32>> {
        let Some(stored) = self.columns.stored(column)? else {
            return datafusion::common::internal_err!("column {column} has no codes");
        };
        let mut offsets = Vec::new();
        stored.cursor.read_id_lists(&self.rows, &mut offsets, codes).in_query()?;
        self.rows = self.rows.split_at(offsets.len() - 1).0;
        if stored.has_nulls
            && let (Some(nulls), Some(null_code)) =
                (stored.column().nulls(&self.rows).in_query()?, stored.column().cardinality())
        {
            nulls.set_indices().for_each(|row| codes[offsets[row] as usize..offsets[row + 1] as usize].fill(null_code));
        }
        // Marking where rows start and then summing has no branch on the length of a list.
        let mut rows = vec![0; codes.len() + 1];
        offsets[1..].iter().for_each(|&start| rows[start as usize] += 1);
        rows.pop();
        rows.iter_mut().fold(0, |row, starts| {
            *starts += row;
            *starts
        });
        Ok(rows)
    }

    /// Whether each row is not null.
    pub(crate) fn has_value(&mut self, column: usize) -> Result<BooleanArray> {
        let Some(stored) = self.columns.stored(column)? else { return Ok(is_not_null(&self.values(column)?)?) };
        let nulls = if stored.has_nulls { stored.column().nulls(&self.rows).in_query()? } else { None };
        Ok(nulls.map_or_else(|| BooleanBuffer::new_set(self.rows.len()), |nulls| !&nulls).into())
    }

    /// The value of each row. Large values shorten the block, and the caller comes back for the other rows.
    pub(crate) fn values(&mut self, column: usize) -> Result<ArrayRef> {
        if let Some((_, array)) = self.values.iter().rev().take(16).find(|(known, _)| *known == column) {
            return Ok(array.slice(0, self.len()));
        }
        let data_type = self.columns.snapshot.schema.field(column).data_type().clone();
        let array = match self.columns.input(column)? {
            Input::Constant(value) => value.to_array_of_size(self.rows.len())?,
            Input::Array(values) => pinot_segment::gather(values, &self.rows.iter().collect::<Vec<_>>()).in_query()?,
            Input::DocId => Arc::new(Int32Array::from_iter_values(self.rows.iter().map(|doc| doc as i32))),
            Input::Stored(stored) => {
                let read = if stored.has_nulls { ColumnCursor::read } else { ColumnCursor::read_stored };
                let array = read(&mut stored.cursor, &self.rows, &data_type);
                without_placeholders(decoded(stored.column(), array)?)?
            }
        };
        self.rows = self.rows.split_at(array.len()).0;
        self.values.push((column, Arc::clone(&array)));
        Ok(array)
    }
}
