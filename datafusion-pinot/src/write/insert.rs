//! `INSERT INTO` a server's directory, or through a controller.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::TryStreamExt;
use pinot_segment::{BufferLimits, ColumnSpec, Compression, IndexKind, PinotType, SegmentSpec, StagedSegment};

use super::layout::{self, TableLayout};
use super::sink::SegmentSink;
use crate::discovery::{Half, TableName};
use crate::snapshot::Snapshot;
use crate::threads::unblock;
use crate::{PinotError, PinotTable};

/// With no configs at hand, new segments are laid out as the newest one is.
fn like_newest_segment(table: &PinotTable, name: &str) -> Result<SegmentSpec, PinotError> {
    let newest =
        table.snapshot.segments.iter().filter(|part| part.rows > 0).max_by_key(|part| part.segment.arrival_millis());
    let reader = newest.map(|part| part.segment.open()).transpose()?.flatten();
    let reader =
        reader.ok_or_else(|| PinotError::refused(name, "writing it needs its schema: pass that with --config"))?;
    let mut columns = Vec::new();
    for declared in table.snapshot.columns.iter().filter(|column| !column.name.starts_with('$')) {
        let mut column = ColumnSpec::new(&declared.name, declared.data_type);
        column.is_single_value = declared.is_single_value;
        if let Some(stored) = reader.metadata().column(&declared.name) {
            (column.role, column.map_value_type) = (stored.role.clone(), stored.map_value_type);
            column.default =
                stored.default.clone().filter(|_| stored.data_type != PinotType::Map).unwrap_or(column.default);
            column.raw = (!stored.is_dictionary_encoded).then_some(Compression::Lz4);
            (column.inverted, column.range) =
                (stored.has_index(IndexKind::Inverted), stored.has_index(IndexKind::Range));
            column.bloom = stored.has_index(IndexKind::Bloom).then_some(super::indexes::DEFAULT_FALSE_SHARE);
        }
        columns.push(column);
    }
    layout::with_time_column(SegmentSpec::new(name, columns)?, reader.metadata().time_column.as_deref())
}

#[derive(Debug, Clone)]
struct Insert {
    table: PinotTable,
    spec: SegmentSpec,
    schema: SchemaRef,
    /// The table's folder, or `None` if the segments go to the controller.
    folder: Option<PathBuf>,
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    overwrites: bool,
    /// The table as the statement found it.
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    current: Arc<Snapshot>,
}

impl Insert {
    fn new(table: PinotTable, current: Arc<Snapshot>, operation: InsertOp) -> Result<Self, PinotError> {
        let (discovery, name) = (&table.discovery, TableName::parse(table.name()));
        let (refuse, overwrites) =
            (|reason: &str| PinotError::refused(table.name(), reason), operation == InsertOp::Overwrite);
        if name.half == Some(Half::Realtime) || operation == InsertOp::Replace {
            return Err(refuse("only INSERT INTO and INSERT OVERWRITE of an OFFLINE table are supported"));
        }
        #[cfg(feature = "controller")]
        if let Some(cluster) = &discovery.network.cluster {
            if overwrites && name.half.is_none() && discovery.is_realtime(&table.name) {
                return Err(refuse("only its OFFLINE half can be overwritten: name that"));
            }
            let spec = TableLayout::new(&name.table, &cluster.whole_configs(table.name())?)?.spec;
            return Ok(Self {
                spec,
                schema: Arc::clone(&table.snapshot.schema),
                folder: None,
                overwrites,
                current,
                table,
            });
        }
        if overwrites {
            return Err(refuse("INSERT OVERWRITE needs --controller, which can swap segments at one moment"));
        }
        let folder = discovery.offline_folder(&table.name)?;
        let folder = folder.ok_or_else(|| {
            refuse("INSERT needs --controller, or a server's directory with one OFFLINE folder of it and no snapshot")
        })?;
        let saved = folder.parent().map(|server| layout::read_saved(server, &name.table)).transpose()?;
        let configs = discovery.configs.whole(table.name()).or(saved.unwrap_or_default());
        let spec = match configs.schema.is_null() {
            true => like_newest_segment(&table, &name.table)?,
            false => TableLayout::new(&name.table, &configs)?.spec,
        };
        Ok(Self { spec, schema: Arc::clone(&table.snapshot.schema), folder: Some(folder), overwrites, current, table })
    }

    fn publish(&self, segments: Vec<StagedSegment>) -> Result<(), PinotError> {
        let folders = segments.into_iter().map(StagedSegment::publish).collect::<Result<Vec<_>, _>>()?;
        self.table.discovery.forget();
        #[cfg(feature = "controller")]
        if let Some(cluster) = &self.table.discovery.network.cluster {
            use super::Replace;
            if folders.is_empty() && self.overwrites {
                return Err(PinotError::refused(self.table.name(), "there are no rows to overwrite it with"));
            }
            // The old segments are those that the query read, so one that arrived meanwhile stays.
            let old = self.current.segments.iter().filter(|_| self.overwrites).map(|part| part.segment.name.clone());
            if !folders.is_empty() {
                cluster.upload(self.table.name(), &folders, Replace::Segments(old.collect()))?;
            }
        }
        drop(folders);
        Ok(())
    }
}

impl DisplayAs for Insert {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pinot table={}", self.table.name())
    }
}

#[async_trait]
impl DataSink for Insert {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, mut batches: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let scratch = self.folder.is_none().then(tempfile::tempdir).transpose()?;
        let folder =
            scratch.as_ref().map(|scratch| scratch.path().to_owned()).or(self.folder.clone()).unwrap_or_default();
        // The same rows can rightly be inserted twice.
        let prefix = format!("{:08x}_", uuid::Uuid::new_v4().as_fields().0);
        let (mut sink, mut count) = (SegmentSink::new(self.spec.clone(), &folder, BufferLimits::default(), prefix)?, 0);
        while let Some(batch) = batches.try_next().await? {
            // The table can show a column that no segment is written with, which an INSERT can only leave out.
            let is_given = |&at: &usize| {
                self.spec.column_for(self.schema.field(at).name()).is_some()
                    || batch.column(at).logical_null_count() < batch.num_rows()
            };
            let rows = self
                .spec
                .check(&batch.project(&(0..batch.num_columns()).filter(is_given).collect::<Vec<_>>())?)
                .map_err(PinotError::from)?;
            count += rows.len() as u64;
            sink = unblock(move || sink.push(rows).map(|()| sink)).await?;
        }
        let (insert, staged) = (self.clone(), unblock(move || sink.finish()).await?);
        unblock(move || insert.publish(staged).map(|()| drop(scratch))).await?;
        Ok(count)
    }
}

pub(crate) async fn insert_into(
    table: &PinotTable,
    current: Arc<Snapshot>,
    input: Arc<dyn ExecutionPlan>,
    operation: InsertOp,
) -> Result<Arc<dyn ExecutionPlan>> {
    let table = table.clone();
    Ok(Arc::new(DataSinkExec::new(
        input,
        Arc::new(unblock(move || Insert::new(table, current, operation)).await?),
        None,
    )))
}
