use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef};
use arrow::error::ArrowError;

use crate::column::{Column, ColumnCursor};
use crate::error::{Context, Result, error};
use crate::files::{Access, Storage};
use crate::index::StarTree;
use crate::metadata::{ColumnMetadata, SegmentMetadata};
use crate::select::Rows;
use crate::values::DecimalShape;

/// The rows that are decoded, filtered and aggregated together. Their ids fit a processor's first-level cache.
pub const BLOCK_ROWS: u32 = 8192;

/// An open segment. It is cheap to open, keeps no file descriptor, and can be shared between threads.
///
/// ```
/// # fn main() -> pinot_segment::Result<()> {
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/dimBaseballTeams_OFFLINE/dimBaseballTeams_0");
/// let segment = pinot_segment::SegmentReader::open(path)?;
/// let names = segment.read_string_column("teamName")?;
/// assert_eq!(names.len(), segment.metadata().total_docs as usize);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct SegmentReader {
    metadata: Arc<SegmentMetadata>,
    storage: Arc<Storage>,
    columns: Vec<OnceLock<Arc<Column>>>,
    star_trees: Vec<OnceLock<Arc<StarTree>>>,
}

/// Failures are not kept, since the next try may meet no shortage of memory or descriptors.
pub(crate) fn get_or_open<T>(slot: &OnceLock<T>, open: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(opened) = slot.get() {
        return Ok(opened);
    }
    let opened = open()?;
    Ok(slot.get_or_init(|| opened))
}

impl SegmentReader {
    /// Opens the segment at `path`, which is its folder or the `v3` folder inside.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Arc::new(SegmentMetadata::read(path)?), Access::default()))
    }

    /// Reads the very files that `metadata` came from: if they have changed since, reads fail.
    pub fn new(metadata: Arc<SegmentMetadata>, access: Access) -> Self {
        Self {
            storage: Arc::new(Storage::new(metadata.folder.clone(), access)),
            columns: metadata.columns.iter().map(|_| OnceLock::new()).collect(),
            star_trees: metadata.star_trees.iter().map(|_| OnceLock::new()).collect(),
            metadata,
        }
    }

    /// The segment's name, size and columns.
    pub fn metadata(&self) -> &Arc<SegmentMetadata> {
        &self.metadata
    }

    /// Maps or reads every file now. The segment then stays readable whatever happens to its folder.
    pub fn load(&self) -> Result<()> {
        self.storage.load_all()
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    fn position(&self, name: &str) -> Result<usize> {
        let missing = || error!(InvalidRequest, "the segment has no such column");
        self.metadata.column_position(name).ok_or_else(missing).in_column(name).in_file(self.metadata.path())
    }

    /// The column called `name`.
    pub fn column(&self, name: &str) -> Result<Arc<Column>> {
        let position = self.position(name)?;
        let open = || Column::open(&self.metadata, &self.metadata.columns[position], &self.storage).map(Arc::new);
        get_or_open(&self.columns[position], open).cloned()
    }

    /// The tree at `position` in [`SegmentMetadata::star_trees`].
    pub fn star_tree(&self, position: usize) -> Result<Arc<StarTree>> {
        let slot =
            self.star_trees.get(position).ok_or_else(|| error!(InvalidRequest, "there is no star-tree {position}"));
        let open = || StarTree::open(self, &self.metadata.star_trees[position]).map(Arc::new);
        get_or_open(slot.in_file(self.metadata.path())?, open).cloned()
    }

    /// Streams every row of the columns whose names do not start with `$`. Decimals come as text.
    pub fn batches(&self) -> Result<SegmentBatches> {
        let columns = self.metadata.columns.iter().filter(|column| !column.name.starts_with('$'));
        let field = |column: &ColumnMetadata| Field::new(&column.name, column.arrow_type(), true);
        self.batches_of(Arc::new(Schema::new(columns.map(field).collect::<Vec<_>>())))
    }

    /// Streams every row of the columns that `schema` names, in the types that it gives.
    pub fn batches_of(&self, schema: SchemaRef) -> Result<SegmentBatches> {
        let cursors = schema.fields().iter().map(|field| self.column(field.name()).map(ColumnCursor::new));
        Ok(SegmentBatches { cursors: cursors.collect::<Result<_>>()?, schema, remaining: 0..self.metadata.total_docs })
    }

    /// Every value of an INT column. Null rows show Pinot's placeholder.
    pub fn read_int_column(&self, name: &str) -> Result<Vec<i32>> {
        let mut values = Vec::new();
        self.visit_stored(name, &DataType::Int32, |array| {
            values.extend(array.as_primitive::<Int32Type>().values());
            Ok(())
        })?;
        Ok(values)
    }

    /// Every value of a STRING or JSON column. Null rows show Pinot's placeholder.
    pub fn read_string_column(&self, name: &str) -> Result<Vec<String>> {
        let mut values = Vec::new();
        self.visit_stored(name, &DataType::Utf8View, |array| {
            values.extend(array.as_string_view().iter().flatten().map(str::to_owned));
            Ok(())
        })?;
        Ok(values)
    }

    pub(crate) fn visit_stored(
        &self,
        name: &str,
        target: &DataType,
        mut visit: impl FnMut(ArrayRef) -> Result<()>,
    ) -> Result<()> {
        let (mut cursor, mut next) = (ColumnCursor::new(self.column(name)?), 0);
        while next < self.metadata.total_docs {
            let array =
                cursor.read_stored(&Rows::Range(next..self.metadata.total_docs.min(next + BLOCK_ROWS)), target)?;
            next += array.len() as u32;
            visit(array)?;
        }
        Ok(())
    }

    /// The digits that a BIG_DECIMAL column needs, from its bounds and about `limit` values spread over it.
    /// The flag says whether that was every value.
    pub fn sample_decimals(&self, name: &str, limit: u32) -> Result<(DecimalShape, bool)> {
        const STRETCHES: u32 = 8;
        let column = self.column(name)?;
        let metadata = column.metadata();
        let mut shape = metadata
            .bounds_text
            .iter()
            .flatten()
            .map(|text| DecimalShape::of_text(text))
            .fold(DecimalShape::default(), DecimalShape::widen);
        let total = column.cardinality().unwrap_or(column.total_docs());
        let (stride, mut cursor, mut seen) =
            (total.div_ceil(STRETCHES).max(1), ColumnCursor::new(Arc::clone(&column)), 0);
        for start in (0..total).step_by(stride as usize) {
            let rows = Rows::Range(start..total.min(start + stride.min(limit.div_ceil(STRETCHES))));
            let array = match column.cardinality() {
                Some(_) => column.entries(&rows, &DataType::Utf8View)?,
                None => cursor.read_stored(&rows, &metadata.arrow_type())?,
            };
            seen += array.len();
            let values = array.as_list_opt::<i32>().map_or(&array, |lists| lists.values());
            shape =
                values.as_string_view().iter().flatten().map(DecimalShape::of_text).fold(shape, DecimalShape::widen);
        }
        Ok((shape, seen == total as usize))
    }
}

/// A segment's rows as Arrow batches, each bounded in rows and in bytes.
pub struct SegmentBatches {
    schema: SchemaRef,
    cursors: Vec<ColumnCursor>,
    remaining: std::ops::Range<u32>,
}

impl SegmentBatches {
    fn next_batch(&mut self) -> Result<RecordBatch> {
        let mut rows = Rows::Range(self.remaining.clone()).split_at(BLOCK_ROWS as usize).0;
        let mut arrays = Vec::with_capacity(self.cursors.len());
        for (cursor, field) in self.cursors.iter_mut().zip(self.schema.fields()) {
            let array = cursor.read(&rows, field.data_type())?;
            rows = rows.split_at(array.len()).0;
            arrays.push(array);
        }
        self.remaining.start = rows.span().end;
        let arrays = arrays.iter().map(|array| array.slice(0, rows.len())).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &options)?)
    }
}

impl Iterator for SegmentBatches {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.remaining.is_empty()).then(|| {
            self.next_batch().map_err(|error| {
                self.remaining = 0..0;
                ArrowError::ExternalError(Box::new(error))
            })
        })
    }
}

impl RecordBatchReader for SegmentBatches {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }
}
