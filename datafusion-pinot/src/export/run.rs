//! Carries a change out, so that the destination's manifest is true at every moment.

use chrono::{SecondsFormat, Utc};
use datafusion::arrow::datatypes::FieldRef;

use super::change::{Change, is_whole};
use super::manifest::{Column, MANIFEST_FILE, Manifest, Part, Request};
use super::part::PartWriter;
use super::pieces::Piece;
use super::pin::Pinned;
use super::summary::{ExportSummary, Written};
use crate::PinotError;

pub(super) struct Run<'a> {
    pub(super) writer: &'a PartWriter,
    pub(super) request: &'a Request,
    pub(super) table: &'a Pinned,
    pub(super) change: Change<'a>,
}

impl Run<'_> {
    /// Takes over the destination, and gives the pieces that it lacks.
    pub(super) fn start(&mut self) -> Result<Vec<Piece>, PinotError> {
        let destination = &self.writer.destination;
        // This ends the lease of any task of an earlier run, so the journal is complete from here on.
        destination.clear_staged()?;
        let todo = self.change.resume()?;
        destination.remove(&self.change.needless)?;
        destination.write_json(&self.writer.lease, &"lease")?;
        Ok(todo)
    }

    /// Checks the parts, writes the manifest, and only then deletes what it no longer lists.
    pub(super) fn finish(self, mut written: Vec<Part>) -> Result<ExportSummary, PinotError> {
        let (destination, change) = (&self.writer.destination, &self.change);
        let has_no_files = change.kept.iter().chain(&change.archived).chain(&written).all(|part| part.files.is_empty());
        if has_no_files && self.request.partition_by.is_empty() {
            // Readers need one file to learn the columns from.
            written.push(self.writer.write(&[], &|_| Ok(()))?);
        }
        self.writer.check_lease()?;
        // This ends the lease of any task that still runs.
        destination.clear_staged()?;
        let summary = ExportSummary::new(change, Written::of(&written), self.table.check);
        let parts = [&change.archived[..], &change.kept, &written].concat();
        self.check(&parts, &summary)?;

        destination.each(&change.stale, |part| destination.journal(part))?;
        let column = |field: &FieldRef| Column { name: field.name().clone(), data_type: field.data_type().to_string() };
        let manifest = Manifest {
            manifest_version: Manifest::version(!change.archived.is_empty()),
            table: self.table.snapshot.name.clone(),
            request: self.request.clone(),
            finished_at: Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true),
            rows: summary.rows,
            check: self.table.check,
            schema: self.writer.plan.schema.fields().iter().map(column).collect(),
            parts,
        };
        destination.write_json(MANIFEST_FILE, &manifest)?;
        self.clean_up(&manifest)?;
        Ok(summary)
    }

    fn check(&self, parts: &[Part], summary: &ExportSummary) -> Result<(), PinotError> {
        let destination = &self.writer.destination;
        let (live_rows, table_rows) = (summary.rows - summary.rows_expired, self.table.snapshot.rows as u64);
        if !self.writer.plan.is_filtered() && live_rows != table_rows {
            return Err(PinotError::Invalid(format!(
                "the files have {live_rows} rows, but the table has {table_rows}"
            )));
        }
        let sizes = destination.sizes()?;
        for part in parts {
            if !is_whole(part, &sizes, destination)? {
                let cause = "a file vanished during the run. Run it again";
                return Err(PinotError::Invalid(format!("{}: {cause}", destination.0)));
            }
        }
        Ok(())
    }

    fn clean_up(&self, manifest: &Manifest) -> Result<(), PinotError> {
        let destination = &self.writer.destination;
        let listed: foldhash::HashSet<&str> = manifest.parts.iter().map(|part| part.id.as_str()).collect();
        let (done, needless): (Vec<_>, Vec<_>) =
            destination.journaled_ids()?.into_iter().partition(|id| listed.contains(id.as_str()));
        destination.remove(&destination.journaled(&needless)?)?;
        destination.forget(&done)?;
        destination.clear_staged()
    }
}
