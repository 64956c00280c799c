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
use pinot_segment::{BufferLimits, ColumnSpec, Compression, IndexKind, PinotType, SegmentSpec, StagedSegment, Staging};

use super::change::{Change, Outline};
use super::layout::{self, TableLayout};
use super::periods::Periods;
use super::sink::SegmentSink;
use crate::discovery::{Half, Segment, TableName};
use crate::snapshot::Snapshot;
use crate::staging::{Stop, system_folder};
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
    overwrites: bool,
    /// The table as the statement found it.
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

    /// The segments that the query read, so one that arrived meanwhile stays.
    fn old_segments(&self) -> impl Iterator<Item = &Segment> {
        self.current.segments.iter().filter(|_| self.overwrites).map(|part| &*part.segment)
    }

    fn names_both_halves(&self) -> bool {
        TableName::parse(self.table.name()).half.is_none()
    }

    fn commit(&self, staging: &Staging, segments: Vec<StagedSegment>, stop: &Stop) -> Result<(), PinotError> {
        if stop.is_asked() {
            return Err(PinotError::Cancelled);
        }
        if segments.is_empty() && self.overwrites {
            return Err(PinotError::refused(self.table.name(), "there are no rows to overwrite it with"));
        }
        #[cfg(feature = "controller")]
        if let Some(cluster) = &self.table.discovery.network.cluster {
            return self.send(cluster, &segments, stop);
        }
        if self.plan_in_folder(&segments)?.approve(self.table.name(), &self.table.discovery.options.write)? {
            staging.publish(segments)?;
        }
        Ok(())
    }

    fn plan_in_folder(&self, segments: &[StagedSegment]) -> Result<Change, PinotError> {
        let mut change = Change { new: segments.iter().map(Outline::of_staged).collect(), ..Change::default() };
        let (discovery, name) = (&self.table.discovery, TableName::parse(self.table.name()));
        if discovery.has_realtime_half(&name)? {
            let offline = discovery.snapshot(&name.with_half(Some(Half::Offline)))?;
            for kept in offline.iter().flat_map(|offline| &offline.segments).map(|part| &part.segment) {
                change.kept.push(Outline::new(&kept.name, kept.total_docs.into(), kept.time_range()));
            }
            let facts = discovery.configs.of(&name).cloned().unwrap_or_default();
            change.guard_time_boundary(&facts, self.names_both_halves());
        }
        Ok(change)
    }

    #[cfg(feature = "controller")]
    fn send(
        &self,
        cluster: &Arc<crate::remote::Cluster>,
        segments: &[StagedSegment],
        stop: &Stop,
    ) -> Result<(), PinotError> {
        use super::upload::{Replace, Request, Statement};
        let read_crcs = self.old_segments().filter_map(|old| Some((old.name.clone(), old.crc()?))).collect();
        let request = Request {
            table: self.table.name().to_owned(),
            folders: segments.iter().map(StagedSegment::path).collect(),
            replace: Replace::Segments(self.old_segments().map(|old| old.name.clone()).collect()),
            statement: Some(Statement {
                is_overwrite: self.overwrites,
                names_both_halves: self.names_both_halves(),
                read_crcs,
            }),
        };
        cluster.write(&request, &self.table.discovery, stop).map(drop)
    }
}

/// What the labels of one statement's segments start with. The same rows can rightly be inserted twice.
fn label_prefix() -> String {
    format!("{:08x}_", uuid::Uuid::new_v4().as_fields().0)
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
        let (folder, scratch) = match &self.folder {
            Some(folder) if !self.table.discovery.options.write.dry_run => (folder.clone(), None),
            _ => {
                let scratch = system_folder()?;
                (scratch.path().to_owned(), Some(scratch))
            }
        };
        let staging = unblock(move || Ok(Staging::new(folder)?)).await?;
        let old_ranges = self.old_segments().filter(|old| old.total_docs > 0).filter_map(Segment::time_range);
        let mut sink = SegmentSink::new(self.spec.clone(), staging.clone(), BufferLimits::default(), label_prefix())
            .with_periods(Periods::new(old_ranges));
        let mut count = 0;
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
        let stop = Stop::new();
        let _stop_on_drop = stop.on_drop();
        unblock(move || {
            let committed = insert.commit(&staging, staged, &stop);
            insert.table.discovery.forget();
            drop((staging, scratch));
            committed
        })
        .await?;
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
