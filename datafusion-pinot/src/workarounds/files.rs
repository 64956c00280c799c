//! What DataFusion wrongly takes from the statistics, the schemas and the folders of Parquet and CSV files.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, Statistics, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::listing::{ListingTable, ListingTableConfig};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use futures::TryStreamExt;

use super::opaque::physical_barrier;
use super::rules::{Plan, has_node};
use crate::session::rules::source;

/// A file's bounds leave NaN out, and a join's list of keys tells `-0.0` from `0.0`.
pub(super) fn reads_floats(filter: &PhysicalExprRef, schema: &Schema) -> Result<bool> {
    filter.exists(|node| Ok(node.data_type(schema)?.is_floating()))
}

/// Runs before any other physical rule.
pub(super) fn distrust_statistics(node: &Plan) -> Result<Option<Plan>> {
    if let Some(scan) = source::<FileScanConfig>(node) {
        return Ok(Some(DataSourceExec::from_data_source(with_sound_statistics(scan))));
    }
    // The row groups of a file would be pruned by bounds that leave NaN out (apache/datafusion#15812).
    let Some(filter) = node.downcast_ref::<FilterExec>() else { return Ok(None) };
    if !filter.input().exists(|below| Ok(source::<FileScanConfig>(below).is_some()))? {
        return Ok(None);
    }
    let schema = filter.input().schema();
    let mut conjuncts = Vec::new();
    for conjunct in split_conjunction(filter.predicate()).into_iter().cloned() {
        conjuncts.push(if reads_floats(&conjunct, &schema)? {
            physical_barrier(conjunct, 0, &schema)?
        } else {
            conjunct
        });
    }
    Ok(Some(Arc::new(FilterExecBuilder::from(filter).with_predicate(conjunction(conjuncts)).build()?)))
}

/// A file's bounds miss NaN, and any row group whose text was too long for bounds (apache/datafusion#25228). Exact
/// bounds are carried through casts that change their order (#25227), and the order of files misses their nulls (#26280).
fn with_sound_statistics(scan: &FileScanConfig) -> FileScanConfig {
    let schema = scan.file_schema();
    let is_sound = |data_type: &DataType| !(data_type.is_floating() || data_type.is_string() || data_type.is_binary());
    let without_unsound = |mut statistics: Statistics| {
        for (column, field) in statistics.column_statistics.iter_mut().zip(schema.fields()) {
            if !is_sound(field.data_type()) {
                column.min_value = Precision::Absent;
                column.max_value = Precision::Absent;
            }
        }
        statistics
    };
    let sound_group = |group: &FileGroup| {
        let files = group.iter().cloned().map(|mut file| {
            file.statistics =
                file.statistics.map(|statistics| Arc::new(without_unsound(Statistics::clone(&statistics))));
            file
        });
        FileGroup::new(files.collect())
    };
    let mut overall = without_unsound(scan.statistics());
    for column in &mut overall.column_statistics {
        column.min_value = column.min_value.clone().to_inexact();
        column.max_value = column.max_value.clone().to_inexact();
    }
    FileScanConfigBuilder::from(scan.clone())
        .with_file_groups(scan.file_groups.iter().map(sound_group).collect())
        .with_statistics(overall)
        .with_output_ordering(Vec::new())
        .build()
}

fn listing_table(plan: &LogicalPlan) -> Option<ListingTable> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    source_as_provider(&scan.source).ok()?.downcast_ref::<ListingTable>().cloned()
}

/// The columns that are read from the files, and not from the names of their folders.
fn file_fields(table: &ListingTable) -> Vec<Field> {
    let schema = table.schema();
    let count = schema.fields().len() - table.options().table_partition_cols.len();
    schema.fields()[..count].iter().map(|field| Field::clone(field)).collect()
}

/// A column that one file requires is taken never to be null, though another file can lack it (apache/datafusion#26104).
pub(super) fn requires_a_column(plan: &LogicalPlan) -> bool {
    listing_table(plan).is_some_and(|table| {
        let has_several_files =
            table.table_paths().len() > 1 || table.table_paths().iter().any(|path| path.is_collection());
        has_several_files && file_fields(&table).iter().any(|field| !field.is_nullable())
    })
}

pub(super) fn allow_missing_columns(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (Some(table), LogicalPlan::TableScan(scan)) =
        (listing_table(&plan).filter(|_| requires_a_column(&plan)), &plan)
    else {
        return plan.recompute_schema().map(Transformed::yes);
    };
    let fields: Vec<Field> = file_fields(&table).into_iter().map(|field| field.with_nullable(true)).collect();
    let config = ListingTableConfig::new_with_multi_paths(table.table_paths().clone())
        .with_listing_options(table.options().clone())
        .with_schema(Arc::new(Schema::new(fields)));
    let source = provider_as_source(Arc::new(ListingTable::try_new(config)?));
    let (name, projection) = (scan.table_name.clone(), scan.projection.clone());
    let scan = LogicalPlanBuilder::scan_with_filters_fetch(name, source, projection, scan.filters.clone(), scan.fetch);
    scan?.build().map(Transformed::yes)
}

pub(super) fn listing_tables(plan: &LogicalPlan) -> Result<Vec<ListingTable>> {
    let mut tables = Vec::new();
    has_node(plan, |node| {
        tables.extend(listing_table(node));
        Ok(false)
    })?;
    Ok(tables)
}

/// Whether writers give a folder of this value one name, since none escapes its characters.
fn has_one_spelling(value: &ScalarValue) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    value.try_as_str().flatten().is_some_and(|text| text.chars().all(is_plain) && !text.eq_ignore_ascii_case("null"))
}

/// For `key = value`, DataFusion lists only the folder that spells the value as it would, and misses `month=01` and
/// `user=a%40b`. Under `IS TRUE`, the same condition chooses among all the folders.
pub(super) fn find_every_spelling(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (Some(table), LogicalPlan::TableScan(scan)) = (listing_table(&plan), &mut plan) else {
        return Ok(Transformed::no(plan));
    };
    let keys = &table.options().table_partition_cols;
    for filter in &mut scan.filters {
        let is_on_keys = filter.column_refs().iter().all(|column| keys.iter().any(|(key, _)| *key == column.name));
        if is_on_keys && filter.exists(|node| Ok(node.as_literal().is_some_and(|value| !has_one_spelling(value))))? {
            *filter = filter.clone().is_true();
        }
    }
    Ok(Transformed::yes(plan))
}

/// The files of a CSV table are read by position, whatever their headers say (apache/datafusion#4918), and its pattern
/// for nulls is used only to infer types (#25254).
pub(super) async fn check_csv_tables(tables: &[ListingTable], session: &dyn Session) -> Result<()> {
    for table in tables {
        let Some(format) = table.options().format.downcast_ref::<CsvFormat>() else { continue };
        if format.options().null_regex.is_some() {
            return plan_err!("the option null_regex is not supported: use NULLIF on the column");
        }
        let only_header = CsvFormat::default().with_options(format.options().clone()).with_schema_infer_max_rec(1);
        check_headers(table, &only_header, session).await?;
    }
    Ok(())
}

async fn check_headers(table: &ListingTable, format: &CsvFormat, session: &dyn Session) -> Result<()> {
    let mut first = None;
    for path in table.table_paths().iter().filter(|path| path.is_collection() || table.table_paths().len() > 1) {
        let store = session.runtime_env().object_store(path)?;
        let files = path.list_all_files(session, &*store, &table.options().file_extension).await?;
        for file in files.try_collect::<Vec<_>>().await?.into_iter().filter(|file| file.size > 0) {
            let schema = format.infer_schema(session, &store, std::slice::from_ref(&file)).await?;
            let names: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
            let (first_file, first_names) = first.get_or_insert_with(|| (file.location.clone(), names.clone()));
            if names != *first_names {
                return plan_err!(
                    "{} has other columns than {first_file}, or has them in another order",
                    file.location
                );
            }
        }
    }
    Ok(())
}
