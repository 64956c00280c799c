//! The cells of a text file, gathered into columns of text.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, RecordBatch, StringBuilder};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field};
use pinot_segment::{ColumnSpec, PinotType, SegmentSpec};

use crate::functions::json::path::{elements, string};

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// About how much of a file is parsed at a time.
pub(super) const CHUNK_BYTES: usize = 1 << 20;

/// A longer row is more likely a quote that was never closed.
pub(super) const MAX_ROW_BYTES: usize = 256 << 20;

/// What Pinot splits a multi-value CSV field at.
const LIST_SEPARATOR: char = ';';

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    /// A CSV field.
    Plain(&'a str),
    /// One valid JSON value.
    Json(&'a str),
}

impl Cell<'_> {
    pub(super) fn is_null(self) -> bool {
        matches!(self, Self::Plain("") | Self::Json("null"))
    }
}

pub(super) trait Visitor {
    fn cell(&mut self, field: &str, cell: Cell<'_>) -> Result<(), Failure>;
    fn end_row(&mut self, line: u64);
}

/// Whole rows of a file.
pub(super) trait Chunk: Send {
    fn visit(&self, visitor: &mut dyn Visitor) -> Result<(), Failure>;
}

/// The names of a file's fields, numbered as they first appear.
#[derive(Default)]
pub(super) struct Fields {
    pub(super) names: Vec<String>,
    numbers: foldhash::HashMap<String, usize>,
    next: usize,
}

impl Fields {
    /// Rows tend to have their fields in one order, which spares the hashing.
    #[inline]
    pub(super) fn number(&mut self, name: &str) -> usize {
        let guess = if self.next < self.names.len() { self.next } else { 0 };
        let known = self
            .names
            .get(guess)
            .filter(|known| *known == name)
            .map(|_| guess)
            .or_else(|| self.numbers.get(name).copied());
        let number = known.unwrap_or_else(|| {
            self.names.push(name.to_owned());
            *self.numbers.entry(name.to_owned()).or_insert(self.names.len() - 1)
        });
        self.next = number + 1;
        number
    }
}

struct Column {
    texts: StringBuilder,
    /// The length of each list.
    lengths: Vec<usize>,
    rows: usize,
}

pub(super) struct Cells<'a> {
    spec: &'a SegmentSpec,
    fields: Fields,
    /// The column of each field.
    targets: Vec<Option<usize>>,
    columns: Vec<Column>,
    lines: Vec<u64>,
}

/// The text of one JSON value for a column that takes one.
#[inline]
fn json_text<'a>(json: &'a str, column: &ColumnSpec) -> Result<Option<Cow<'a, str>>, Failure> {
    Ok(Some(match (json.as_bytes()[0], column.data_type) {
        (b'n', _) => return Ok(None),
        (b'"', _) => string(json).ok_or("it has half of a surrogate pair")?,
        (_, PinotType::Json | PinotType::Map) => json.into(),
        (b'[' | b'{', _) | (_, PinotType::Bytes) => {
            return Err(format!("{json:.60} is not one {} value", column.data_type).into());
        }
        _ => json.into(),
    }))
}

impl Column {
    fn push(&mut self, cell: Cell<'_>, column: &ColumnSpec) -> Result<(), Failure> {
        self.rows += 1;
        if column.is_single_value {
            self.texts.append_option(match cell {
                Cell::Json(json) => json_text(json, column)?,
                Cell::Plain(text) => Some(text.into()).filter(|_| !cell.is_null()),
            });
            return Ok(());
        }
        let (Cell::Json(text) | Cell::Plain(text)) = cell;
        let is_array = matches!(cell, Cell::Json(_)) || text.ends_with(']');
        let items = match (elements(text).filter(|_| is_array), cell) {
            _ if cell.is_null() => Vec::new(),
            (Some(items), _) => items.into_iter().map(|item| json_text(item, column)).collect::<Result<_, _>>()?,
            (None, Cell::Json(json)) => vec![json_text(json, column)?],
            (None, Cell::Plain(text)) => {
                text.split(LIST_SEPARATOR).filter(|item| !item.is_empty()).map(|item| Some(item.into())).collect()
            }
        };
        self.lengths.push(items.len());
        self.texts.extend(items);
        Ok(())
    }
}

impl<'a> Cells<'a> {
    pub(super) fn new(spec: &'a SegmentSpec) -> Self {
        let columns = spec
            .columns()
            .iter()
            .map(|_| Column { texts: StringBuilder::new(), lengths: Vec::new(), rows: 0 })
            .collect();
        Self { spec, fields: Fields::default(), targets: Vec::new(), columns, lines: Vec::new() }
    }

    /// The rows, the line of each, and the names of the fields.
    pub(super) fn finish(self) -> Result<(RecordBatch, Vec<u64>, Vec<String>), Failure> {
        let arrays = self.columns.into_iter().zip(self.spec.columns()).map(|(mut cells, column)| {
            let (texts, item) = (Arc::new(cells.texts.finish()), Arc::new(Field::new_list_field(DataType::Utf8, true)));
            let array: ArrayRef = match column.is_single_value {
                true => texts,
                false => Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(cells.lengths), texts, None)),
            };
            (&column.name, array, true)
        });
        Ok((RecordBatch::try_from_iter_with_nullable(arrays)?, self.lines, self.fields.names))
    }
}

impl Visitor for Cells<'_> {
    fn cell(&mut self, field: &str, cell: Cell<'_>) -> Result<(), Failure> {
        let number = self.fields.number(field);
        if number == self.targets.len() {
            self.targets.push(self.spec.column_for(field));
        }
        let Some(at) = self.targets[number] else { return Ok(()) };
        let (cells, column) = (&mut self.columns[at], &self.spec.columns()[at]);
        let pushed =
            if cells.rows > self.lines.len() { Err("the row has it twice".into()) } else { cells.push(cell, column) };
        pushed.map_err(|cause| format!("column {:?}: {cause}", column.name).into())
    }

    fn end_row(&mut self, line: u64) {
        self.lines.push(line);
        for (cells, column) in
            self.columns.iter_mut().zip(self.spec.columns()).filter(|(cells, _)| cells.rows < self.lines.len())
        {
            let _ = cells.push(Cell::Plain(""), column);
        }
    }
}
