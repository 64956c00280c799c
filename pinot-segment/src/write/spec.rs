use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};

use crate::error::{Context, Result, error};
use crate::metadata::PinotType;

/// What a schema uses a column for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ColumnRole {
    /// One of its `dimensionFieldSpecs`, or for a MAP, of its `complexFieldSpecs`.
    Dimension,
    /// One of its `metricFieldSpecs`.
    Metric,
    /// One of its `dateTimeFieldSpecs`.
    DateTime {
        /// Such as `1:DAYS:EPOCH`.
        format: String,
        /// Such as `1:DAYS`.
        granularity: String,
    },
}

/// The codec of a column that has no dictionary.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are Pinot's own names")]
pub enum Compression {
    PassThrough,
    Snappy,
    Zstandard,
    Lz4,
    /// Needs Pinot 1.2 or later.
    Gzip,
}

/// What becomes of a value above a column's `max_length`, or of text with a NUL in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overlong {
    /// It is an error.
    Refuse,
    /// It is cut.
    Trim,
    /// The column's default takes its place.
    Substitute,
}

/// How a table is partitioned by a column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionSpec {
    /// Pinot's name for the function, such as `Murmur`.
    pub function: String,
    /// The number of partitions.
    pub count: u32,
    /// The function's settings.
    pub settings: BTreeMap<String, String>,
}

impl PartitionSpec {
    /// Whether the writer can compute these partitions for such a column exactly as Pinot does.
    pub fn can_be_written(&self, data_type: PinotType, is_single_value: bool) -> bool {
        self.partitioner(data_type, is_single_value).is_some()
    }

    fn partitioner(&self, data_type: PinotType, is_single_value: bool) -> Option<crate::index::Partitioner> {
        let is_plain = matches!(data_type, PinotType::Int | PinotType::Long | PinotType::String) && is_single_value;
        crate::index::Partitioner::new(self).filter(|_| is_plain)
    }
}

/// How to store one column. A column whose values are in order gets a sorted index by itself.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ColumnSpec {
    /// The column's name.
    pub name: String,
    /// The type of one value.
    pub data_type: PinotType,
    /// The type of a MAP's values.
    pub map_value_type: PinotType,
    /// False if each row holds a list.
    pub is_single_value: bool,
    /// What the schema uses it for.
    pub role: ColumnRole,
    /// What a null row stores, as text.
    pub default: String,
    /// Whether null rows are also marked as null.
    pub is_nullable: bool,
    /// The longest value, in UTF-16 units or for BYTES in bytes.
    pub max_length: usize,
    /// What becomes of a longer one.
    pub overlong: Overlong,
    /// `None` for a dictionary.
    pub raw: Option<Compression>,
    /// Whether it has an inverted index, which needs a dictionary.
    pub inverted: bool,
    /// Whether it has a range index.
    pub range: bool,
    /// The share of false positives of its bloom filter, if it has one.
    pub bloom: Option<f64>,
    /// Its partition function, if the segment is to record which partitions it holds.
    pub partition: Option<PartitionSpec>,
}

impl ColumnSpec {
    /// A nullable dimension of single values, with a dictionary unless it is a MAP, and with no limit on length.
    pub fn new(name: impl Into<String>, data_type: PinotType) -> Self {
        Self {
            name: name.into(),
            data_type,
            map_value_type: PinotType::String,
            is_single_value: true,
            role: ColumnRole::Dimension,
            default: data_type.default_text(false).to_owned(),
            is_nullable: true,
            max_length: i32::MAX as usize,
            overlong: Overlong::Refuse,
            raw: (data_type == PinotType::Map).then_some(Compression::Lz4),
            inverted: false,
            range: false,
            bloom: None,
            partition: None,
        }
    }

    /// The column that holds every value of an Arrow field. Anything nested but a list of plain values becomes JSON.
    pub fn for_field(field: &Field) -> Result<Self> {
        use DataType::*;
        fn plain(data_type: &DataType) -> Option<PinotType> {
            Some(match data_type {
                Dictionary(_, values) => return plain(values),
                Boolean => PinotType::Boolean,
                Int8 | Int16 | Int32 | UInt8 | UInt16 => PinotType::Int,
                Int64 | UInt32 => PinotType::Long,
                Float16 | Float32 => PinotType::Float,
                Float64 => PinotType::Double,
                Timestamp(..) | Date32 | Date64 => PinotType::Timestamp,
                Null | Utf8 | LargeUtf8 | Utf8View | Time32(_) | Time64(_) => PinotType::String,
                other if other.is_binary() => PinotType::Bytes,
                other if other.is_decimal() || *other == UInt64 => PinotType::BigDecimal,
                _ => return None,
            })
        }
        let element = match field.data_type() {
            List(element) | LargeList(element) | FixedSizeList(element, _) => plain(element.data_type()),
            _ => None,
        };
        match (plain(field.data_type()), element.filter(|element| *element != PinotType::BigDecimal)) {
            (Some(data_type), _) => Ok(Self::new(field.name(), data_type)),
            (_, Some(data_type)) => Ok(Self { is_single_value: false, ..Self::new(field.name(), data_type) }),
            _ if field.data_type().is_nested() => Ok(Self::new(field.name(), PinotType::Json)),
            _ => Err(error!(InvalidRequest, "Pinot has no type for {}", field.data_type())).in_column(field.name()),
        }
    }

    /// The Arrow type of its checked values. Decimals and maps are text.
    pub(super) fn value_type(&self) -> DataType {
        match self.data_type {
            PinotType::Bytes => DataType::Binary,
            other if other.number().is_some() => other.value_type(other),
            _ => DataType::Utf8,
        }
    }

    fn check(&self) -> Result<()> {
        use PinotType::{BigDecimal, Json, Map, Uuid};
        let name = self.name.as_str();
        // Pinot's property files cannot hold these.
        let is_bad = name.is_empty() || name != name.trim() || name.starts_with(['#', '!', '$']) || name.contains("${");
        let cause = match self.data_type {
            _ if is_bad || name.contains(|c: char| c == ',' || c == '\\' || c.is_control()) => {
                "Pinot cannot store a column of this name"
            }
            Uuid => "UUID columns cannot be written",
            BigDecimal | Json | Map if !self.is_single_value => "this type cannot be multi-value",
            Map if self.raw.is_none() => "a MAP cannot have a dictionary",
            _ => return super::check::default_of(self).map(drop),
        };
        Err(error!(InvalidRequest, "{cause}"))
    }

    /// The indexes that are asked for and are left for a server to build.
    pub fn skipped_indexes(&self) -> Vec<&'static str> {
        let wanted = [
            ("inverted index", self.inverted && self.raw.is_some()),
            ("range index", self.range && !self.can_have_range_index()),
            ("bloom filter", self.bloom.is_some() && !self.can_have_bloom_filter()),
            ("partition metadata", self.partition.is_some() && self.partitions().is_none()),
        ];
        wanted.into_iter().filter_map(|(index, is_skipped)| is_skipped.then_some(index)).collect()
    }

    pub(super) fn can_have_range_index(&self) -> bool {
        self.is_single_value && (self.raw.is_none() || self.data_type.number().is_some())
    }

    /// Java's text for the other types depends on its version.
    pub(super) fn can_have_bloom_filter(&self) -> bool {
        self.data_type.is_integer() || self.data_type.is_text() || self.data_type == PinotType::Bytes
    }

    pub(super) fn partitions(&self) -> Option<crate::index::Partitioner> {
        self.partition.as_ref()?.partitioner(self.data_type, self.is_single_value)
    }
}

/// Gives the milliseconds that a value of the time column means, from its text.
pub type TimeReader = Arc<dyn Fn(&str) -> std::result::Result<i64, String> + Send + Sync>;

/// What the segments of one table hold.
///
/// ```
/// # use std::sync::Arc;
/// # use arrow::array::{ArrayRef, Int32Array, RecordBatch};
/// # use pinot_segment::{SegmentReader, SegmentSpec, Staging};
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let batch = RecordBatch::try_from_iter([("hits", Arc::new(Int32Array::from(vec![3, 1])) as ArrayRef)])?;
/// let spec = SegmentSpec::for_schema("players", &batch.schema())?;
/// let segment = Staging::new(&folder)?.write(&spec, &[spec.check(&batch)?], "first")?.publish()?;
/// assert_eq!(SegmentReader::open(segment)?.read_int_column("hits")?, [3, 1]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SegmentSpec {
    pub(super) table: String,
    pub(super) columns: Vec<ColumnSpec>,
    pub(super) time: Option<(usize, TimeReader)>,
}

impl fmt::Debug for SegmentSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SegmentSpec")
            .field("table", &self.table)
            .field("columns", &self.columns)
            .finish_non_exhaustive()
    }
}

/// A table's name is part of its folder's and its segments' names.
pub(super) fn check_name(name: &str, what: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    match name.chars().all(is_plain) && !name.is_empty() && !name.starts_with('.') && !name.contains("__") {
        true => Ok(()),
        false => Err(error!(InvalidRequest, "the {what} {name:?} must be letters, digits, - and single _")),
    }
}

impl SegmentSpec {
    /// Fails for a column that Pinot could not load.
    pub fn new(table: impl Into<String>, columns: Vec<ColumnSpec>) -> Result<Self> {
        let (table, mut names) = (table.into(), foldhash::HashSet::default());
        check_name(&table, "table name")?;
        for column in &columns {
            column.check().in_column(&column.name)?;
            if !names.insert(&column.name) {
                return Err(error!(InvalidRequest, "there are two columns of this name")).in_column(&column.name);
            }
        }
        if columns.is_empty() {
            return Err(error!(InvalidRequest, "the table {table} has no columns"));
        }
        Ok(Self { table, columns, time: None })
    }

    /// A column [for each field](ColumnSpec::for_field).
    pub fn for_schema(table: impl Into<String>, schema: &Schema) -> Result<Self> {
        Self::new(table, schema.fields().iter().map(|field| ColumnSpec::for_field(field)).collect::<Result<_>>()?)
    }

    /// Makes `name` the time column, whose range each segment records.
    pub fn with_time_column(self, name: &str, read: TimeReader) -> Result<Self> {
        let at = self.columns.iter().position(|column| column.name == name && column.is_single_value);
        let at = at
            .ok_or_else(|| error!(InvalidRequest, "the time column must be a column of single values"))
            .in_column(name)?;
        Ok(Self { time: Some((at, read)), ..self })
    }

    /// The table's name.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// The columns.
    pub fn columns(&self) -> &[ColumnSpec] {
        &self.columns
    }

    /// The column that takes an input's field: the one of that name, or else the only one in any case.
    pub fn column_for(&self, field: &str) -> Option<usize> {
        let mut alike = (0..self.columns.len()).filter(|&at| self.columns[at].name.eq_ignore_ascii_case(field));
        self.columns
            .iter()
            .position(|column| column.name == field)
            .or_else(|| alike.next().filter(|_| alike.next().is_none()))
    }
}
