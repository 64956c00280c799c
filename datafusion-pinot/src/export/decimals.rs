//! The type that each BIG_DECIMAL column has in the files.
//!
//! A query's type for it follows the values that the table has today. But readers take the type of one file for all, and
//! round the others' values, so every export of a table must have the same.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use pinot_segment::PinotType;

use super::FileFormat;
use super::destination::Destination;
use super::manifest::{Column, Manifest, Request};
use crate::PinotError;
use crate::snapshot::Snapshot;

/// Spark's default, which leaves 20 digits before the point.
const USUAL_SCALE: u8 = 18;

/// The folders beside a new export that are looked at for an earlier one.
const MAX_NEIGHBOURS: usize = 50;

/// By column, as the manifest spells them. A column that is not here has the table's own type.
pub(super) type DecimalTypes = BTreeMap<String, String>;

pub(super) fn choose(
    table: &Snapshot,
    request: &Request,
    destination: &Destination,
) -> Result<DecimalTypes, PinotError> {
    let format = request.format;
    let is_open = |&at: &usize| {
        let column = &table.columns[at];
        column.data_type == PinotType::BigDecimal && !table.options.decimal_types.contains_key(&column.name)
    };
    let open: Vec<usize> = (0..table.columns.len()).filter(is_open).collect();
    if open.is_empty() || !format.has_types() {
        return Ok(DecimalTypes::new());
    }
    let earlier = match Manifest::read(destination)? {
        Some(own) => own.schema,
        None => neighbours_columns(destination, &table.name, format).unwrap_or_default(),
    };
    let mut types = DecimalTypes::new();
    for at in open {
        let name = &table.columns[at].name;
        let known = earlier.iter().find(|column| column.name == *name && holds_decimals(&column.data_type));
        // Some of a table's rows are read together with its others, wherever those were exported to.
        let is_usual = request.filter.is_some() || fits_usual_type(table, at);
        let data_type =
            known.map(|column| column.data_type.clone()).or_else(|| is_usual.then(|| usual_type(table, at)));
        types.extend(data_type.map(|data_type| (name.clone(), data_type)));
    }
    Ok(types)
}

/// False for a column that had another type in Pinot when it was exported.
fn holds_decimals(data_type: &str) -> bool {
    data_type.parse().is_ok_and(|data_type: DataType| {
        let value = if let DataType::List(item) = &data_type { item.data_type() } else { &data_type };
        value.is_decimal() || value.is_string()
    })
}

fn fits_usual_type(table: &Snapshot, at: usize) -> bool {
    let shape = table.decimal_shape(at);
    shape.scale <= USUAL_SCALE.into() && shape.integer_digits <= (DECIMAL128_MAX_PRECISION - USUAL_SCALE).into()
}

fn usual_type(table: &Snapshot, at: usize) -> String {
    let (column, value) = (&table.columns[at], DataType::Decimal128(DECIMAL128_MAX_PRECISION, USUAL_SCALE as i8));
    column.data_type.column_type(column.is_single_value, value).to_string()
}

/// The columns of other exports of the table, in folders beside `destination`. Such folders are often periods that are read together.
fn neighbours_columns(destination: &Destination, table: &str, format: FileFormat) -> Option<Vec<Column>> {
    let place = match destination.0.as_local() {
        Some(path) => crate::discovery::Place::Local(std::path::absolute(path).ok()?),
        None => destination.0.clone(),
    };
    // They are no part of this export, so one that cannot be read is no fault.
    let entries = place.parent()?.place.list().ok()?;
    let folders = entries.into_iter().rev().filter(|entry| entry.is_folder()).take(MAX_NEIGHBOURS);
    let others = folders.filter_map(|folder| Manifest::read(&Destination(folder.place)).ok()?);
    Some(
        others
            .filter(|other| other.table == table && other.request.format == format)
            .flat_map(|other| other.schema)
            .collect(),
    )
}
