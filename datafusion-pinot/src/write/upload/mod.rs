//! Sends segments to a cluster, for an upload and for an `INSERT`.
//!
//! | Step | Where |
//! |---|---|
//! | Find the segments, and look at the table | `source`, `target`, `records` |
//! | Plan | `plan` |
//! | Check, and show | `fit`, `doubling`, `rivals`, and the guards of [`Change`](super::change::Change) |
//! | Stage | Here: an archive of each segment |
//! | Commit, and confirm | [`Controller::replace_segments`](pinot_client::Controller::replace_segments) |

mod doubling;
mod fit;
mod plan;
mod records;
mod rivals;
mod source;
mod target;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinot_client::{Archive, LineageState};
use pinot_segment::Relabel;
use plan::{Parcel, Plan};
use rivals::Rivals;
use source::Source;

use crate::discovery::{Discovery, Half, TableName};
use crate::remote::{Cluster, wait};
use crate::staging::{self, Stop};
use crate::{PinotCatalog, PinotError, threads};

/// The segments that an upload takes the place of. Queries see all of the change or none of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Replace {
    /// None.
    Nothing,
    /// These, which may be none.
    Segments(Vec<String>),
    /// Every live segment of the table's OFFLINE half.
    All,
}

pub(super) struct Request {
    pub(super) table: String,
    pub(super) folders: Vec<PathBuf>,
    pub(super) replace: Replace,
    /// `None` for an upload.
    pub(super) statement: Option<Statement>,
}

impl Request {
    /// Whether its rows are to be all that the table has.
    fn replaces_all(&self) -> bool {
        self.replace == Replace::All || self.statement.as_ref().is_some_and(|statement| statement.is_overwrite)
    }
}

/// What an `INSERT` knows beyond its segments.
pub(super) struct Statement {
    pub(super) is_overwrite: bool,
    /// Whether it named the table with no type suffix.
    pub(super) names_both_halves: bool,
    /// The checksum that each old segment had when it began.
    pub(super) read_crcs: BTreeMap<String, i64>,
}

fn pack(parcel: &Parcel<'_>, path: &Path) -> Result<Archive, PinotError> {
    let file = BufWriter::new(File::create(path).map_err(PinotError::io(path))?);
    let source = parcel.source;
    let replaces = if parcel.replaces.is_empty() { &source.metadata.replaces } else { &parcel.replaces };
    let custom = records::custom_map(&parcel.remembers);
    let label = Relabel { name: parcel.name.clone(), replaces: replaces.clone(), custom };
    pinot_segment::pack_as(&source.folder, &label, file)?;
    Ok(Archive { segment: parcel.name.clone(), path: path.to_owned() })
}

impl Cluster {
    /// Gives the names that the segments have in the cluster, or in a dry run would have.
    pub(super) fn write(
        self: &Arc<Self>,
        request: &Request,
        discovery: &Discovery,
        stop: &Stop,
    ) -> Result<Vec<String>, PinotError> {
        let sources = threads::try_map(&request.folders, threads::cores(), |folder| Source::read(folder))?;
        let target = self.target(&request.table)?;
        let mut plan = plan::plan(request, &sources, &target)?;

        let sent: Vec<&Source> = plan.parcels.iter().map(|parcel| parcel.source).collect();
        fit::check(&sent, &target, &mut plan.change)?;
        plan.change.guard_time_ranges();
        if target.is_hybrid() {
            let names_both_halves = request.statement.as_ref().is_some_and(|statement| statement.names_both_halves);
            plan.change.guard_time_boundary(&target.facts, names_both_halves);
        }
        let rivals = Rivals::new(&self.controller, request, &target, &plan);
        // With no other objection, the new segments do not repeat each other, so any repeat is a rival's.
        if plan.change.objections.is_empty() {
            let rivals = rivals.clone();
            plan.change.objections.extend(wait(async move { Ok(rivals.objection().await?) })?);
        }
        let options = &discovery.options.write;
        if plan.change.approve(&target.name, options)? {
            let rivals = (!options.force || rivals.must_be_alone).then_some(rivals);
            self.carry_out(&target.name, &plan, rivals, stop)?;
        }
        let mut names = plan.present;
        names.extend(plan.parcels.into_iter().map(|parcel| parcel.name));
        names.sort();
        Ok(names)
    }

    fn carry_out(&self, table: &str, plan: &Plan<'_>, rivals: Option<Rivals>, stop: &Stop) -> Result<(), PinotError> {
        let scratch = staging::system_folder()?;
        let numbered: Vec<_> = plan.parcels.iter().enumerate().collect();
        let archives = threads::try_map(&numbered, threads::cores(), |(number, parcel)| {
            pack(parcel, &scratch.path().join(format!("{number}.tar.gz")))
        })?;

        let committing = stop.begin_commit(table);
        let (controller, table, asked) = (self.controller.clone(), table.to_owned(), stop.asked());
        let abandoned = plan.abandoned.clone();
        let old: Vec<String> = plan.change.old.iter().map(|old| old.name.clone()).collect();
        if stop.is_asked() {
            return Err(PinotError::Cancelled);
        }
        let result = wait(async move {
            for id in &abandoned {
                // Its writer may have been only slow, and Pinot would also revert an entry that has completed since.
                let state = controller.lineage(&table).await?.get(id).map(|entry| entry.state);
                if state != Some(LineageState::InProgress) {
                    return Err(PinotError::refused(&table, format!("the replacement {id} has just ended. Try again")));
                }
                controller.revert_replacement(&table, id).await?;
            }
            let last_check = async {
                match rivals {
                    Some(rivals) => rivals.objection().await,
                    None => Ok(None),
                }
            };
            if !archives.is_empty() {
                controller.replace_segments_unless(&table, &old, &archives, asked, last_check).await?;
            }
            Ok(())
        });
        committing.end(&result);
        result
    }
}

impl PinotCatalog {
    /// Uploads the segment folders of `table` in the catalog's locations to the controller, all at one moment, and gives
    /// the names that they have there. It blocks, and follows the catalog's [`WriteOptions`](super::WriteOptions).
    ///
    /// It is safe to call again after any failure. A segment that is live already is not added twice, and one whose
    /// name a failed call has used gets another.
    pub fn upload(&self, table: &str, replace: Replace) -> Result<Vec<String>, PinotError> {
        let (discovery, wanted) = (self.discovery(), TableName::parse(table));
        let cluster = discovery.network.cluster.as_ref();
        let cluster = cluster.ok_or_else(|| PinotError::Invalid("an upload needs a controller".into()))?;
        if wanted.half == Some(Half::Realtime) {
            return Err(PinotError::refused(table, "only an OFFLINE table takes uploads"));
        }
        let folders = source::find_folders(discovery, &wanted)?;
        cluster.write(&Request { table: table.to_owned(), folders, replace, statement: None }, discovery, &Stop::new())
    }
}
