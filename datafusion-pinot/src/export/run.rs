//! One run of an export: what it finds in the destination, and what it leaves there.

use std::fs::File;

use chrono::{SecondsFormat, Utc};
use datafusion::arrow::datatypes::FieldRef;

use super::ExportSummary;
use super::destination::Sizes;
use super::manifest::{self, Check, Column, MANIFEST_FILE, MANIFEST_VERSION, Manifest, Part, Request};
use super::part::PartWriter;
use super::pieces::{self, Piece};
use crate::PinotError;
use crate::snapshot::Snapshot;

pub(super) struct Run<'a> {
    writer: &'a PartWriter,
    request: &'a Request,
    snapshot: &'a Snapshot,
    /// The parts of earlier runs that still hold, and those that do not.
    kept: Vec<Part>,
    stale: Vec<Part>,
    _lock: Option<File>,
}

impl<'a> Run<'a> {
    /// Takes over the destination, and gives the pieces that it lacks.
    pub(super) fn start(
        writer: &'a PartWriter,
        request: &'a Request,
        snapshot: &'a Snapshot,
        check: &Check,
    ) -> Result<(Self, Vec<Piece>), PinotError> {
        let destination = &writer.destination;
        let mut run =
            Self { writer, request, snapshot, kept: Vec::new(), stale: Vec::new(), _lock: destination.lock()? };
        let mut earlier = run.listed_parts()?;
        // An unmounted disk or a wrong prefix looks just like a table that lost all its segments.
        if matches!(check, Check::Files) && snapshot.segments.is_empty() && earlier.iter().any(|part| part.rows() > 0) {
            return Err(PinotError::Invalid(format!(
                "{}: no segment of the table was found, so the run would delete the whole export. Check the location, or export to another folder",
                destination.0
            )));
        }
        let listed: foldhash::HashSet<String> = earlier.iter().map(|part| part.id.clone()).collect();
        destination.clear_staged()?;
        let mut unlisted = destination.journaled_ids()?;
        unlisted.retain(|id| !listed.contains(id));
        earlier.extend(destination.journaled(&unlisted)?);

        let (sizes, mut usable) = (destination.sizes()?, Vec::new());
        if listed.is_empty() {
            run.check_has_no_strays(&earlier, &sizes)?;
        }
        for part in earlier {
            let is_usable = run.is_whole(&part, &sizes)? && part.plan == writer.plan.digest;
            if is_usable { usable.push(part) } else { run.stale.push(part) }
        }
        let mut todo = pieces::cut(snapshot);
        let (kept, outdated) = pieces::reuse(&mut todo, usable);
        run.kept = kept;
        run.stale.extend(outdated);
        // What a failed run left and the manifest does not need goes now, which frees its space.
        let needless: Vec<Part> = run.stale.extract_if(.., |part| !listed.contains(&part.id)).collect();
        destination.remove(&needless)?;
        destination.write_json(&writer.lease, &"lease")?;
        Ok((run, todo))
    }

    fn listed_parts(&self) -> Result<Vec<Part>, PinotError> {
        let destination = &self.writer.destination;
        let (Some(bytes), location) = (destination.read(MANIFEST_FILE)?, destination.describe(MANIFEST_FILE)) else {
            return Ok(Vec::new());
        };
        let earlier: Manifest = manifest::parse(&bytes, &location)?;
        let (asked, found) = (self.request, &earlier.request);
        let differences = [
            ("table", earlier.table != self.snapshot.name),
            ("--format", asked.format != found.format),
            ("--columns", asked.columns != found.columns),
            ("--where", asked.filter != found.filter),
            ("--partition-by", asked.partition_by != found.partition_by),
        ];
        if let Some((what, _)) = differences.into_iter().find(|(_, differs)| *differs) {
            return Err(PinotError::Invalid(format!(
                "{location}: the folder holds an export with another {what}, which this one would replace. Export to another folder"
            )));
        }
        earlier.parts.iter().try_for_each(|part| part.check(&location))?;
        Ok(earlier.parts)
    }

    /// The files of an export that has lost its manifest would double the rows.
    fn check_has_no_strays(&self, known: &[Part], sizes: &Sizes<'_>) -> Result<(), PinotError> {
        let known: foldhash::HashSet<&str> = known.iter().map(|part| part.id.as_str()).collect();
        let is_stray = |path: &String| {
            let id = path.rsplit('/').next().and_then(|name| name.strip_prefix("part-")?.split('-').next());
            id.is_some_and(|id| manifest::is_part_id(id) && !known.contains(id))
        };
        match sizes.paths().into_iter().find(is_stray) {
            Some(path) => Err(PinotError::Invalid(format!(
                "{}: it is from an export whose {MANIFEST_FILE} is missing. Restore that, or empty the folder",
                self.writer.destination.describe(&path)
            ))),
            None => Ok(()),
        }
    }

    /// Whether all its files are there. One that someone else has written to can be neither kept nor deleted.
    fn is_whole(&self, part: &Part, sizes: &Sizes<'_>) -> Result<bool, PinotError> {
        let mut is_whole = true;
        for file in &part.files {
            match sizes.of(&file.path)? {
                Some(bytes) if bytes != file.bytes => {
                    return Err(PinotError::Invalid(format!(
                        "{}: the file has changed since it was exported. Move it away, and the next run replaces it",
                        self.writer.destination.describe(&file.path)
                    )));
                }
                found => is_whole &= found.is_some(),
            }
        }
        Ok(is_whole)
    }

    /// Checks the parts, writes the manifest, and only then deletes what it no longer lists.
    pub(super) fn finish(mut self, mut written: Vec<Part>, check: Check) -> Result<ExportSummary, PinotError> {
        let (destination, plan) = (&self.writer.destination, &self.writer.plan);
        let has_no_files = self.kept.iter().chain(&written).all(|part| part.files.is_empty());
        if has_no_files && self.request.partition_by.is_empty() {
            // Readers need one file to learn the columns from.
            written.push(self.writer.write(&[], &|_| Ok(()))?);
        }
        self.writer.check_lease()?;
        // This ends the lease of any task that still runs.
        destination.clear_staged()?;
        let (rows_kept, rows_written): (u64, u64) =
            (self.kept.iter().map(Part::rows).sum(), written.iter().map(Part::rows).sum());
        let mut parts = std::mem::take(&mut self.kept);
        parts.extend(written);
        let (rows, sizes) = (rows_kept + rows_written, destination.sizes()?);
        if !plan.is_filtered() && rows != self.snapshot.rows as u64 {
            return Err(PinotError::Invalid(format!(
                "the files have {rows} rows, but the table has {}",
                self.snapshot.rows
            )));
        }
        for part in &parts {
            if !self.is_whole(part, &sizes)? {
                return Err(PinotError::Invalid(format!(
                    "{}: a file vanished during the run. Run it again",
                    destination.0
                )));
            }
        }

        destination.each(&self.stale, |part| destination.journal(part))?;
        let column = |field: &FieldRef| Column { name: field.name().clone(), data_type: field.data_type().to_string() };
        let manifest = Manifest {
            manifest_version: MANIFEST_VERSION,
            table: self.snapshot.name.clone(),
            request: self.request.clone(),
            finished_at: Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true),
            rows,
            check,
            schema: plan.schema.fields().iter().map(column).collect(),
            parts,
        };
        destination.write_json(MANIFEST_FILE, &manifest)?;
        let listed: foldhash::HashSet<&str> = manifest.parts.iter().map(|part| part.id.as_str()).collect();
        let (done, needless): (Vec<_>, Vec<_>) =
            destination.journaled_ids()?.into_iter().partition(|id| listed.contains(id.as_str()));
        destination.remove(&destination.journaled(&needless)?)?;
        destination.forget(&done)?;
        destination.clear_staged()?;

        let files = || manifest.parts.iter().flat_map(|part| &part.files);
        Ok(ExportSummary {
            rows,
            rows_written,
            files: files().count(),
            bytes: files().map(|file| file.bytes).sum(),
            files_removed: self.stale.iter().map(|part| part.files.len()).sum(),
            checked_against: match check {
                Check::Files => "files",
                Check::Controller { .. } => "controller",
                Check::Broker { .. } => "broker",
            },
        })
    }
}
