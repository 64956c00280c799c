//! Builds the indexes and the metadata of one column.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;

use super::check::default_of;
use super::digest::RowsDigest;
use super::stored::{Elements, Value, as_stored};
use super::{ColumnRole, ColumnSpec, Compression};
use crate::dictionary;
use crate::error::{Result, error};
use crate::forward::{self, bits_for};
use crate::index::{self, RangeKeys};
use crate::metadata::{IndexKind, PinotType};

/// Pinot's property files garble longer bounds.
const MAX_BOUND_LENGTH: usize = 512;

#[derive(Default)]
pub(super) struct BuiltColumn {
    pub(super) indexes: Vec<(IndexKind, Vec<u8>)>,
    /// What follows `column.<name>` in each key, and its list of values.
    pub(super) properties: Vec<(String, Vec<String>)>,
}

impl BuiltColumn {
    fn set(&mut self, key: &str, value: impl ToString) {
        self.properties.push((key.to_owned(), vec![value.to_string()]));
    }
}

pub(super) fn build(parts: &[&ArrayRef], column: &ColumnSpec, digest: &RowsDigest) -> Result<BuiltColumn> {
    let elements = |rows: &&ArrayRef| as_stored(rows.as_list_opt::<i32>().map_or(rows, |lists| lists.values()), column);
    let (stored, default) =
        (parts.iter().map(elements).collect::<Result<Vec<_>>>()?, as_stored(&default_of(column)?, column)?);
    let parts = parts.iter().copied().zip(&stored);
    if column.data_type.number().is_some() {
        let parts = parts
            .map(|(rows, stored)| (rows, stored.as_primitive::<Int64Type>().values()))
            .map(|(rows, keys)| (rows, |at| keys[at]));
        let default = default.as_primitive::<Int64Type>().value(0);
        build_from(&Elements::new(parts, default, column)?, default, column, digest)
    } else {
        let parts = parts
            .map(|(rows, stored)| (rows, stored.as_binary::<i32>()))
            .map(|(rows, blobs)| (rows, |at| blobs.value(at)));
        let default = default.as_binary::<i32>().value(0);
        build_from(&Elements::new(parts, default, column)?, default, column, digest)
    }
}

/// Whether every release reads this text back from a property file as it is.
fn is_safe_property(text: &str) -> bool {
    let is_plain = |c: char| !c.is_control() && c.len_utf16() == 1 && c != ',' && c != '\\';
    text.len() <= MAX_BOUND_LENGTH && text.chars().all(is_plain) && text == text.trim() && !text.contains("${")
}

fn raw_index<T: Value>(elements: &Elements<T>, column: &ColumnSpec, compression: Compression) -> Result<Vec<u8>> {
    let (data_type, docs) = (column.data_type, elements.docs());
    let put_all = |values: &[T], out: &mut Vec<u8>| values.iter().for_each(|value| value.put(data_type, out));
    match (data_type.number(), column.is_single_value) {
        (Some(number), true) => forward::encode_fixed_byte(docs, number.width(), compression, |docs, out| {
            put_all(&elements.values[docs], out)
        }),
        (None, true) => {
            forward::encode_var_byte(docs, compression, |doc, out| elements.values[doc].put(data_type, out))
        }
        (number, false) => forward::encode_var_byte(docs, compression, |doc, out| {
            let list = &elements.values[elements.span(doc)];
            crate::values::encode_list(list.len(), number.is_none(), out, |at, out| list[at].put(data_type, out));
        }),
    }
}

fn build_from<T: Value>(
    elements: &Elements<T>,
    default: T,
    column: &ColumnSpec,
    digest: &RowsDigest,
) -> Result<BuiltColumn> {
    let (data_type, docs, mut built) = (column.data_type, elements.docs(), BuiltColumn::default());
    let (entries, ids) = elements.intern(data_type, column.raw.is_none());
    digest.add_column(&column.name, elements, &entries, &ids);
    let order = |left: &&T, right: &&T| left.order(**right, data_type);
    let bounds = entries.iter().min_by(order).copied().zip(entries.iter().max_by(order).copied());
    let (min, max) = bounds.ok_or_else(|| error!(InvalidRequest, "a segment needs at least one row"))?;
    let (bits, mut is_sorted, mut entry_width) = (bits_for(entries.len() - 1), false, 0);

    if let Some(compression) = column.raw {
        built.indexes.push((IndexKind::Forward, raw_index(elements, column, compression)?));
    } else {
        is_sorted = column.is_single_value && ids.is_sorted();
        let dictionary;
        (dictionary, entry_width) =
            dictionary::encode(entries.iter().map(|entry| entry.size(data_type)), data_type, |id, out| {
                entries[id].put(data_type, out)
            })?;
        let forward = match &elements.offsets {
            Some(offsets) => forward::encode_id_lists(offsets, &ids, bits),
            None if is_sorted => forward::encode_sorted(&ids),
            None => forward::pack(&ids, bits),
        };
        built.indexes.extend([(IndexKind::Dictionary, dictionary), (IndexKind::Forward, forward)]);
        if column.inverted && !is_sorted {
            let pairs = || (0..docs).flat_map(|doc| ids[elements.span(doc)].iter().map(move |&id| (id, doc as u32)));
            built.indexes.push((IndexKind::Inverted, index::encode_inverted(entries.len(), pairs)?));
        }
    }
    if column.range && column.can_have_range_index() && !is_sorted {
        let keys: Vec<i64> = match column.raw {
            Some(_) => elements.values.iter().filter_map(|value| value.key()).collect(),
            None => ids.iter().map(|&id| id.into()).collect(),
        };
        let kind = data_type.number().filter(|_| column.raw.is_some()).map_or(RangeKeys::Ids, RangeKeys::Values);
        built.indexes.push((IndexKind::Range, index::encode_range(&keys, kind)));
    }
    if let Some(false_share) = column.bloom.filter(|_| column.can_have_bloom_filter()) {
        built.indexes.push((
            IndexKind::Bloom,
            index::encode_bloom(entries.iter().map(|value| value.text(data_type)), false_share),
        ));
    }
    if column.is_nullable && !elements.nulls.is_empty() {
        let mut vector = Vec::new();
        index::encode_bitmap(elements.nulls.clone(), &mut vector)?;
        built.indexes.push((IndexKind::NullVector, vector));
    }

    built.set(".cardinality", entries.len());
    built.set(".totalDocs", docs);
    built.set(".dataType", data_type);
    built.set(".bitsPerElement", bits);
    built.set(".lengthOfEachEntry", entry_width);
    built.set(".isSorted", is_sorted);
    built.set(".hasDictionary", column.raw.is_none());
    built.set(".isSingleValues", column.is_single_value);
    built.set(
        ".maxNumberOfMultiValues",
        if column.is_single_value { 0 } else { (0..docs).map(|doc| elements.span(doc).len()).max().unwrap_or(0) },
    );
    built.set(".totalNumberOfEntries", elements.values.len());
    describe_role(&mut built, column);
    if data_type != PinotType::Map {
        let [min, max, default] = [min, max, default].map(|value| value.text(data_type));
        // Pinot 0.11 cannot load a decimal column that has no bounds.
        if data_type == PinotType::BigDecimal || is_safe_property(&min) && is_safe_property(&max) {
            built.set(".minValue", min);
            built.set(".maxValue", max);
        } else {
            built.set(".minMaxValueInvalid", true);
        }
        if is_safe_property(&default) {
            built.set(".defaultNullValue", default);
        }
    }
    describe_partitions(&mut built, &entries, column).map(|()| built)
}

fn describe_role(built: &mut BuiltColumn, column: &ColumnSpec) {
    match &column.role {
        _ if column.data_type == PinotType::Map => {
            built.set(".columnType", "COMPLEX");
            built.properties.push((".complexChildFieldNames".into(), vec!["key".into(), "value".into()]));
            for (child, data_type) in [("key", PinotType::String), ("value", column.map_value_type)] {
                built.set(&format!("$${child}.columnType"), "DIMENSION");
                built.set(&format!("$${child}.columnName"), child);
                built.set(&format!("$${child}.dataType"), data_type);
                built.set(&format!("$${child}.isSingleValues"), true);
            }
        }
        ColumnRole::Dimension => built.set(".columnType", "DIMENSION"),
        ColumnRole::Metric => built.set(".columnType", "METRIC"),
        ColumnRole::DateTime { format, granularity } => {
            built.set(".columnType", "DATE_TIME");
            built.set(".datetimeFormat", format);
            built.set(".datetimeGranularity", granularity);
        }
    }
}

fn describe_partitions<T: Value>(built: &mut BuiltColumn, entries: &[T], column: &ColumnSpec) -> Result<()> {
    let Some((spec, partitioner)) = column.partition.as_ref().zip(column.partitions()) else { return Ok(()) };
    let of_entry = |value: &T| {
        let text = value.text(column.data_type);
        partitioner.partition_of(&text).ok_or_else(|| error!(DoesNotFit, "{} cannot partition {text:?}", spec.function))
    };
    let present = entries.iter().map(of_entry).collect::<Result<std::collections::BTreeSet<_>>>()?;
    built.set(".partitionFunction", &spec.function);
    built.set(".numPartitions", spec.count);
    built.properties.push((".partitionValues".into(), present.iter().map(ToString::to_string).collect()));
    spec.settings.iter().for_each(|(key, value)| built.set(&format!(".partitionFunctionConfig.{key}"), value));
    Ok(())
}
