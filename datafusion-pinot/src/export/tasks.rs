//! An export whose parts are written by tasks on other machines.
//!
//! A task can run twice. Each attempt journals a part of its own, and the run keeps only those that were reported to it.

use std::path::PathBuf;
use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::array::{AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Export;
use super::decimals::DecimalTypes;
use super::destination::Destination;
use super::manifest::{Part, Request, Source};
use super::part::{Advance, PartWriter};
use super::pieces::{self, Grain, Piece};
use super::plan::Plan;
use crate::PinotError;
use crate::builder::Network;
use crate::discovery::Place;
use crate::distributed::{Assigned, TaskExec, Work, descriptors};
use crate::remote::Address;
use crate::snapshot::{Snapshot, TableMessage};

/// A lost executor's tasks are all run again, even those that it had finished, so a large export is many jobs.
const TASKS_PER_CORE_AND_JOB: usize = 32;

type Execute = dyn Fn(Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>> + Send + Sync;

#[derive(Clone)]
pub(super) struct Runner {
    cores: usize,
    execute: Arc<Execute>,
}

impl Export {
    /// Has other machines, with `cores` between them, write the files. `execute` runs a plan of
    /// [tasks](crate::distributed) there, and gives its rows. Every machine must see the destination.
    pub fn with_runner(
        mut self,
        cores: usize,
        execute: impl Fn(Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>> + Send + Sync + 'static,
    ) -> Self {
        self.runner = Some(Runner { cores: cores.max(1), execute: Arc::new(execute) });
        self
    }
}

/// What all the tasks of a run share.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ExportTask {
    #[prost(message, required, tag = "1")]
    table: TableMessage,
    /// [`Settings`], as JSON.
    #[prost(string, tag = "2")]
    settings: String,
}

#[derive(Serialize, Deserialize)]
struct Settings {
    request: Request,
    decimal_types: DecimalTypes,
    destination: Target,
    file_bytes: u64,
    now_nanos: i64,
    lease: String,
}

#[derive(Serialize, Deserialize)]
enum Target {
    Local(PathBuf),
    Stored(Address),
}

fn to_json(value: &impl Serialize) -> Result<String, PinotError> {
    serde_json::to_string(value).map_err(|error| PinotError::Invalid(format!("an export's task: {error}")))
}

fn from_json<T: DeserializeOwned>(json: &str) -> Result<T, PinotError> {
    serde_json::from_str(json).map_err(|error| PinotError::Invalid(format!("an export's task: {error}")))
}

impl Runner {
    pub(super) fn write(
        &self,
        writer: &PartWriter,
        request: &Request,
        table: &Snapshot,
        todo: Vec<Piece>,
        advance: Advance<'_>,
    ) -> Result<Vec<Part>, PinotError> {
        let settings = Settings {
            request: request.clone(),
            decimal_types: writer.plan.decimal_types.clone(),
            destination: match &writer.destination.0 {
                Place::Local(path) => Target::Local(std::path::absolute(path).map_err(PinotError::io(path))?),
                Place::Remote(place) => Target::Stored(Address::of(place)),
            },
            file_bytes: writer.file_bytes,
            now_nanos: writer.plan.now.timestamp_nanos_opt().unwrap_or_default(),
            lease: writer.lease.clone(),
        };
        let task = Arc::new(ExportTask { table: TableMessage::of(table)?, settings: to_json(&settings)? });
        let describe = |pieces: &Vec<Piece>| {
            let rows: Vec<_> = pieces
                .iter()
                .map(|piece| Ok((piece.rows(), to_json(&piece.source)?)))
                .collect::<Result<_, PinotError>>()?;
            descriptors(rows.iter().map(|(rows, source)| (rows, source.as_str())))
        };
        let mut parts = Vec::new();
        let tasks = pieces::group(todo, writer.file_bytes, self.cores, Grain::Task);
        for job in tasks.chunks(TASKS_PER_CORE_AND_JOB * self.cores) {
            advance(0)?;
            let plan =
                TaskExec::plan(Work::Export(Arc::clone(&task)), job.iter().map(describe).collect::<Result<_>>()?)?;
            let reported = (self.execute)(plan)?;
            let reported = reported.iter().flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten());
            let (written, mut missing) = (reported.map(from_json).collect::<Result<Vec<Part>, _>>()?, job.concat());
            let rows = missing.iter().map(Piece::visible_rows).sum();
            let covered = written.iter().map(|part| part.segments.len()).sum::<usize>();
            let sources = written.iter().flat_map(|part| &part.segments);
            let stretches: foldhash::HashSet<_> = sources.map(Source::stretch).collect();
            let expected = missing.len();
            missing.retain(|piece| !stretches.contains(&piece.source.stretch()));
            if covered != expected || !missing.is_empty() || written.iter().any(|part| part.plan != writer.plan.digest)
            {
                return Err(PinotError::Invalid(
                    "the executors did not write the parts that were asked for. Run it again".into(),
                ));
            }
            parts.extend(written);
            advance(rows)?;
        }
        Ok(parts)
    }
}

impl ExportTask {
    /// Each row is one part, as JSON.
    pub(crate) fn schema() -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("part", DataType::Utf8, false)]))
    }

    /// Writes the parts for one task's pieces. It blocks.
    pub(crate) fn run(
        &self,
        assigned: Vec<Assigned>,
        network: &Network,
        advance: Advance<'_>,
    ) -> Result<RecordBatch, PinotError> {
        let Settings { request, decimal_types, destination, file_bytes, now_nanos, lease } = from_json(&self.settings)?;
        let destination = Destination(match destination {
            Target::Local(path) => Place::Local(path),
            Target::Stored(address) => Place::Remote(address.find(&network.stores)?),
        });
        let plan =
            Plan::new(&request, &self.table.clone().read()?, decimal_types, DateTime::from_timestamp_nanos(now_nanos))?;
        let writer = PartWriter { plan, destination, format: request.format, file_bytes, lease };
        writer.check_lease()?;
        let pieces =
            assigned.into_iter().map(|Assigned { segment, note }| Ok(Piece { segment, source: from_json(&note)? }));
        let groups = pieces::group(pieces.collect::<Result<_, PinotError>>()?, file_bytes, 1, Grain::Part);
        let parts =
            groups.iter().map(|pieces| to_json(&writer.write(pieces, advance)?)).collect::<Result<Vec<_>, _>>()?;
        Ok(RecordBatch::try_new(Self::schema(), vec![Arc::new(StringArray::from(parts))])?)
    }
}
