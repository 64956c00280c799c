//! Whether segments fit a cluster's table. A controller takes most that do not, and its queries then fail or mislead.

use std::collections::BTreeMap;

use pinot_segment::{ColumnMetadata, ColumnRole, PartitionSpec, PinotType, SegmentMetadata};

use super::source::Source;
use super::target::Target;
use crate::PinotError;
use crate::config::TableSchema;
use crate::functions::time::TimeFormat;
use crate::write::change::Change;
use crate::write::indexes::partition_of;

/// An instant that any two time formats spell differently: 2024-03-05T17:26:47.891Z.
const SAMPLE_MILLIS: i64 = 1_709_659_607_891;

/// Each remark once, with the first segment that it holds for.
#[derive(Default)]
struct Remarks<'a>(BTreeMap<String, &'a str>);

impl<'a> Remarks<'a> {
    fn add(&mut self, segment: &'a SegmentMetadata, remark: String) {
        self.0.entry(remark).or_insert(&segment.name);
    }

    fn sentences(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(remark, segment)| format!("the segment {segment} {remark}"))
    }
}

#[derive(Default)]
struct Findings<'a> {
    objections: Remarks<'a>,
    notices: Remarks<'a>,
}

/// A type or a time column that differs is an error. What may be meant goes to `change`.
pub(super) fn check(sources: &[&Source], target: &Target, change: &mut Change) -> Result<(), PinotError> {
    let mut findings = Findings::default();
    for source in sources.iter().filter(|source| source.metadata.total_docs > 0) {
        let segment = &source.metadata;
        findings.check(segment, target).map_err(|fault| {
            let advice = "Build it again by the cluster's configs, as `import --controller` does";
            PinotError::refused(&target.name, format!("the segment {} {fault}. {advice}", source.folder.display()))
        })?;
    }
    if target.facts.schema.is_none() {
        change.notices.push("the cluster has no schema of this table to check the columns against".into());
    }
    change.objections.extend(findings.objections.sentences());
    change.notices.extend(findings.notices.sentences());
    Ok(())
}

impl<'a> Findings<'a> {
    fn check(&mut self, segment: &'a SegmentMetadata, target: &Target) -> Result<(), String> {
        if let Some(schema) = &target.facts.schema {
            self.check_columns(segment, schema)?;
        }
        check_time_column(segment, target)?;
        for column in &segment.columns {
            // A config that names no function is the cluster's own fault.
            if let Ok(Some(wanted)) = partition_of(&target.configs.config["tableIndexConfig"], &column.name) {
                self.check_partitions(segment, column, &wanted);
            }
        }
        Ok(())
    }

    fn check_columns(&mut self, segment: &'a SegmentMetadata, schema: &TableSchema) -> Result<(), String> {
        for (field, _) in schema.fields() {
            let name = &field.name;
            let Some(column) = segment.column(name) else {
                self.notices.add(segment, format!("lacks the column {name:?}, which a server will fill in"));
                continue;
            };
            if let Some(fault) = &column.fault {
                return Err(format!("has a column {name:?} that cannot be read: {fault}"));
            }
            let Some(wanted) = field.pinot_type() else { continue };
            let found = describe_type(column.data_type, column.is_single_value);
            let wanted = describe_type(wanted, field.single_value_field);
            if found != wanted {
                return Err(format!("has the column {name:?} as {found}, but the cluster's schema has it as {wanted}"));
            }
        }
        // Pinot derives the columns that start with a dollar sign.
        for column in segment.columns.iter().filter(|column| !column.is_auto_generated && !column.name.starts_with('$'))
        {
            let name = &column.name;
            if schema.field(name).is_err() && !schema.has_struct_key(name) {
                let remark =
                    format!("has the column {name:?}, which the cluster's schema lacks, so no query would see it");
                self.objections.add(segment, remark);
            }
        }
        Ok(())
    }

    fn check_partitions(&mut self, segment: &'a SegmentMetadata, column: &ColumnMetadata, wanted: &PartitionSpec) {
        let name = &column.name;
        let found = column.partition.as_ref().map_or("no partitions".to_owned(), describe_partitions);
        let expected = describe_partitions(wanted);
        if !found.eq_ignore_ascii_case(&expected) {
            // This crate's writer leaves out partitions that it cannot compute as Pinot would.
            let is_unavoidable =
                column.partition.is_none() && !wanted.can_be_written(column.data_type, column.is_single_value);
            let list = if is_unavoidable { &mut self.notices } else { &mut self.objections };
            list.add(
                segment,
                format!("records {found} for the column {name:?}, but the cluster's table has {expected}"),
            );
        } else if !matches!(column.partition_ids.as_slice(), [only] if only.start() == only.end()) {
            self.notices
                .add(segment, format!("spans several partitions of the column {name:?}, so fewer queries can skip it"));
        }
    }
}

/// Pinot stores JSON as a STRING, and its old releases record it as one.
fn describe_type(data_type: PinotType, is_single_value: bool) -> String {
    let data_type = if data_type == PinotType::Json { PinotType::String } else { data_type };
    format!("{}{data_type}", if is_single_value { "" } else { "multi-value " })
}

fn describe_partitions(spec: &PartitionSpec) -> String {
    let function = if spec.function.eq_ignore_ascii_case("Murmur2") { "Murmur" } else { &spec.function };
    let settings: String = spec.settings.iter().map(|(key, value)| format!(" {key}={value}")).collect();
    format!("{} partitions by {function}{settings}", spec.count)
}

/// Retention and the time boundary go by the range that a segment records.
fn check_time_column(segment: &SegmentMetadata, target: &Target) -> Result<(), String> {
    let Some(wanted) = target.facts.time_column().filter(|name| !name.is_empty()) else { return Ok(()) };
    match segment.time_column.as_deref().filter(|_| segment.time_range.is_some()) {
        None => return Err(format!("records no time range, but the cluster's table has the time column {wanted:?}")),
        Some(found) if found != wanted => {
            return Err(format!("has the time column {found:?}, but the cluster's table has {wanted:?}"));
        }
        Some(_) => {}
    }
    if let Ok((field, format)) = target.facts.time_format()
        && let Some(column) = segment.column(wanted).filter(|column| column.data_type != PinotType::Timestamp)
        && let ColumnRole::DateTime { format: own_text, .. } = &column.role
        && let Ok(own) = TimeFormat::parse(own_text)
        && own.format(SAMPLE_MILLIS).ok() != format.format(SAMPLE_MILLIS).ok()
    {
        let expected = field.format.as_deref().unwrap_or_default();
        return Err(format!(
            "has the time column {wanted:?} as {own_text}, but the cluster's schema has it as {expected}"
        ));
    }
    Ok(())
}
