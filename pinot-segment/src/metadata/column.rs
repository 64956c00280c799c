//! The `column.<name>.*` keys: Pinot's `ColumnMetadataImpl`.

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;

use super::layout::{IndexKind, IndexLocation};
use super::properties::Properties;
use super::types::{Number, PinotType};
use crate::error::{Error, Result, ensure, error};
use crate::index::Partitions;
use crate::select::{Key, ValueSet};
use crate::values::float_key;
use crate::{ColumnRole, PartitionSpec};

/// What a segment's metadata says of one column.
#[derive(Debug, Clone)]
pub struct ColumnMetadata {
    /// The column's name.
    pub name: String,
    /// The type of one value.
    pub data_type: PinotType,
    /// False if each row holds a list of values.
    pub is_single_value: bool,
    /// Whether the forward index holds dictionary ids, as opposed to raw values.
    pub is_dictionary_encoded: bool,
    /// The number of dictionary entries. For a raw column it is an estimate, or 0 if unknown.
    pub cardinality: u32,
    /// Whether Pinot found the stored values in ascending order, by Java's rules.
    pub is_sorted: bool,
    /// Whether a server added the column after the segment was built.
    pub is_auto_generated: bool,
    /// Why the column cannot be read, if its metadata is damaged or names an unknown type.
    pub fault: Option<Error>,
    /// The type of a MAP column's values.
    pub map_value_type: PinotType,
    /// What the schema that it was built with used it for.
    pub role: ColumnRole,
    /// What its null rows store, as text, if the segment says.
    pub default: Option<String>,
    /// The partitions that its values fall into, if the table is partitioned by it.
    pub partition_ids: Vec<RangeInclusive<i64>>,
    /// How those partitions were computed.
    pub partition: Option<PartitionSpec>,
    pub(crate) has_dictionary: bool,
    pub(crate) bits_per_id: Option<u32>,
    pub(crate) entry_width: usize,
    pub(crate) total_entries: usize,
    pub(crate) bounds_text: [Option<String>; 2],
    pub(crate) indexes: Vec<(IndexKind, IndexLocation)>,
    /// The names and sizes of the indexes in `columns.psf` that this reader passes over.
    pub(crate) other_indexes: Vec<(String, u64)>,
    bounds: Option<RangeInclusive<i64>>,
    has_nan_maximum: bool,
    partitions: Option<Partitions>,
}

/// Looks up the keys of one column.
pub(super) struct ColumnKeys<'a> {
    properties: &'a Properties<'a>,
    key: String,
    prefix_length: usize,
}

impl<'a> ColumnKeys<'a> {
    pub(super) fn new(properties: &'a Properties<'a>, column: &str) -> Self {
        let key = format!("column.{column}");
        Self { properties, prefix_length: key.len(), key }
    }

    fn key(&mut self, suffix: &str) -> &str {
        self.key.truncate(self.prefix_length);
        self.key.push_str(suffix);
        &self.key
    }

    pub(super) fn get<T: std::str::FromStr>(&mut self, suffix: &str) -> Result<Option<T>> {
        self.properties.optional(self.key(suffix))
    }

    fn require<T: std::str::FromStr>(&mut self, suffix: &str) -> Result<T> {
        self.properties.required(self.key(suffix))
    }
}

impl ColumnMetadata {
    /// Never fails: a fault is kept for whoever reads this column, so that the others stay readable.
    pub(super) fn parse(name: String, mut keys: ColumnKeys<'_>, stored_docs: u32) -> Self {
        let mut column = Self {
            name,
            data_type: PinotType::String,
            is_single_value: true,
            is_dictionary_encoded: false,
            cardinality: 0,
            is_sorted: false,
            is_auto_generated: false,
            fault: None,
            has_dictionary: false,
            bits_per_id: None,
            entry_width: 0,
            total_entries: 0,
            map_value_type: PinotType::String,
            bounds_text: [None, None],
            indexes: Vec::new(),
            other_indexes: Vec::new(),
            bounds: None,
            has_nan_maximum: false,
            role: ColumnRole::Dimension,
            default: None,
            partition_ids: Vec::new(),
            partition: None,
            partitions: None,
        };
        column.fault = column.fill(&mut keys, stored_docs).err();
        column
    }

    fn fill(&mut self, keys: &mut ColumnKeys<'_>, stored_docs: u32) -> Result<()> {
        let known = |name: String| PinotType::from_name(&name).ok_or_else(|| error!(Unsupported, "data type {name}"));
        self.data_type = known(keys.require(".dataType")?)?;
        self.is_single_value = keys.get(".isSingleValues")?.unwrap_or(true);
        if self.data_type == PinotType::Map {
            self.map_value_type = keys.get("$$value.dataType")?.map_or(Ok(PinotType::String), known)?;
        }
        self.default = keys.get(".defaultNullValue")?;
        self.role = match keys.get::<String>(".columnType")?.as_deref() {
            Some("METRIC") => ColumnRole::Metric,
            Some("DATE_TIME") => ColumnRole::DateTime {
                format: keys.get(".datetimeFormat")?.unwrap_or_default(),
                granularity: keys.get(".datetimeGranularity")?.unwrap_or_default(),
            },
            _ => ColumnRole::Dimension,
        };
        if stored_docs == 0 {
            return Ok(());
        }
        let docs = keys.get(".totalDocs")?.unwrap_or(stored_docs);
        ensure!(docs == stored_docs, "the column has {docs} rows, but the segment has {stored_docs}");
        self.has_dictionary = keys.get(".hasDictionary")?.unwrap_or(true);
        self.is_dictionary_encoded = match keys.get::<String>(".forwardIndexEncoding")?.as_deref() {
            None => self.has_dictionary,
            Some("DICTIONARY") => true,
            Some("RAW") => false,
            Some(other) => return Err(error!(Unsupported, "forward index encoding {other}")),
        };
        self.cardinality = keys.get::<i32>(".cardinality")?.unwrap_or(0).max(0).unsigned_abs();
        self.is_sorted = keys.get(".isSorted")?.unwrap_or(false);
        self.is_auto_generated = keys.get(".isAutoGenerated")?.unwrap_or(false);
        if self.is_dictionary_encoded {
            self.bits_per_id = keys.get::<i32>(".bitsPerElement")?.and_then(|bits| bits.try_into().ok());
        }
        let width = keys.get::<i32>(".lengthOfEachEntry")?.or(keys.get(".lengthOfLongestElement")?);
        self.entry_width = width.unwrap_or(0).max(0) as usize;
        self.total_entries = keys.get::<i32>(".totalNumberOfEntries")?.unwrap_or(0).max(0) as usize;
        if let Some(function) = keys.get::<String>(".partitionFunction")? {
            let properties = keys.properties;
            self.partition_ids = Partitions::ids(properties, keys.key("."));
            self.partition = Partitions::spec(function, properties, keys.key("."));
            self.partitions = self.partition.as_ref().and_then(|spec| Partitions::new(spec, &self.partition_ids));
        }
        if keys.get(".minMaxValueInvalid")? != Some(true) {
            self.read_bounds(keys)?;
        }
        Ok(())
    }

    /// Text bounds are left out, since releases cut and mangle them with no sign. The dictionary has true ones.
    fn read_bounds(&mut self, keys: &mut ColumnKeys<'_>) -> Result<()> {
        if self.data_type == PinotType::BigDecimal {
            self.bounds_text = [keys.get(".minValue")?, keys.get(".maxValue")?];
        }
        let Some(number) = self.data_type.number() else { return Ok(()) };
        let (min, max) = (keys.get::<String>(".minValue")?, keys.get::<String>(".maxValue")?);
        self.has_nan_maximum = max.as_deref() == Some("NaN");
        let parse_float = |text: String| match number {
            Number::Float => text.parse::<f32>().ok().map(f64::from),
            _ => text.parse().ok(),
        };
        self.bounds = if number.is_integer() {
            min.and_then(|min| Some(min.parse().ok()?..=max?.parse().ok()?))
        } else {
            // A float maximum from a stream leaves out NaN, which sorts above everything.
            min.and_then(parse_float).filter(|min| !min.is_nan()).map(|min| float_key(min)..=i64::MAX)
        }
        .filter(|bounds| !bounds.is_empty());
        Ok(())
    }

    /// The metadata of a star-tree's copy of this dimension, or else of the named `aggregate`.
    pub(crate) fn for_records(&self, aggregate: Option<(&str, PinotType)>) -> Self {
        let mut column = Self { is_sorted: false, indexes: Vec::new(), bounds: None, partitions: None, ..self.clone() };
        if let Some((name, data_type)) = aggregate {
            (column.name, column.data_type) = (name.to_owned(), data_type);
            (column.has_dictionary, column.is_dictionary_encoded) = (false, false);
        }
        column
    }

    /// The Arrow type that the column has unless the caller asks for another.
    pub fn arrow_type(&self) -> DataType {
        self.arrow_type_with(self.value_type())
    }

    /// The Arrow type of one list element, one map value, or else one row.
    pub fn value_type(&self) -> DataType {
        self.data_type.value_type(self.map_value_type)
    }

    /// The column's Arrow type when its values have the type `value`.
    pub fn arrow_type_with(&self, value: DataType) -> DataType {
        self.data_type.column_type(self.is_single_value, value)
    }

    /// Whether the column has an index of this kind.
    pub fn has_index(&self, kind: IndexKind) -> bool {
        self.index(kind).is_some()
    }

    pub(crate) fn index(&self, kind: IndexKind) -> Option<&IndexLocation> {
        self.indexes.iter().find(|(found, _)| *found == kind).map(|(_, location)| location)
    }

    /// Bounds on the stored values of an integer, boolean or timestamp column, null placeholders included.
    pub fn integer_bounds(&self) -> Option<RangeInclusive<i64>> {
        self.bounds.clone().filter(|_| self.data_type.is_integer())
    }

    /// The keys that stored numbers lie between, as far as the metadata can be trusted.
    pub fn key_bounds(&self) -> Option<(Key, Key)> {
        self.bounds.as_ref().map(|bounds| (Key::from(*bounds.start()), Key::from(*bounds.end())))
    }

    /// True if the metadata says that a value is NaN. That of a segment from a stream may not.
    pub fn is_known_to_hold_nan(&self) -> bool {
        self.has_nan_maximum
    }

    /// False if the bounds or the partition metadata prove that no stored value is in `set`.
    pub fn may_hold(&self, set: &ValueSet) -> bool {
        self.key_bounds().is_none_or(|(min, max)| set.overlaps(&min, &max))
            && self.partitions.as_ref().is_none_or(|partitions| partitions.may_hold(self.data_type, set))
    }

    /// True if the bounds prove that every stored value is in `set`.
    pub fn holds_only(&self, set: &ValueSet) -> bool {
        self.key_bounds().is_some_and(|(min, max)| set.covers(&min, &max))
    }
}
