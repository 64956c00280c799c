//! Writes the files of one part.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;

use super::destination::Destination;
use super::folders::Folders;
use super::manifest::{DataFile, MANIFEST_FILE, Part};
use super::pieces::Piece;
use super::plan::Plan;
use super::{BatchWriter, FileFormat};
use crate::PinotError;
use crate::staging::StagedFile;

/// The rows that a worker holds while it sorts them into folders.
const MAX_HELD_BYTES: usize = 128 << 20;

/// Beyond this many open files, each ends its row group as soon as it has been given its rows.
const MAX_FILES_WITH_ROWS: usize = 2;

/// Beyond this many, a file is ended then too. Even an idle one keeps its footer in memory.
const MAX_OPEN_FILES: usize = 512;

/// Hears how many more rows have been read, and fails once the run is to stop.
pub(super) type Advance<'a> = &'a (dyn Fn(u64) -> Result<(), PinotError> + Sync);

struct OpenFile {
    writer: BatchWriter<StagedFile>,
    rows: u64,
}

impl OpenFile {
    fn attempt(&mut self, step: impl FnOnce(&mut BatchWriter<StagedFile>) -> Result<()>) -> Result<()> {
        let result = step(&mut self.writer);
        self.writer.sink().check()?;
        result
    }
}

/// What all the parts of a run share.
pub(super) struct PartWriter {
    pub(super) plan: Plan,
    pub(super) destination: Destination,
    pub(super) format: FileFormat,
    pub(super) file_bytes: u64,
    /// The file that is there for as long as the run wants its parts. A store has no lock, and a task can outlive its run.
    pub(super) lease: String,
}

struct Files<'a> {
    writer: &'a PartWriter,
    id: String,
    schema: SchemaRef,
    /// By folder.
    open: foldhash::HashMap<String, OpenFile>,
    done: Vec<(StagedFile, DataFile)>,
}

impl Files<'_> {
    fn write(&mut self, folder: &str, rows: &RecordBatch) -> Result<()> {
        let mut file = match self.open.remove(folder) {
            Some(file) => file,
            None => {
                let sink = self.writer.destination.stage()?;
                OpenFile { writer: BatchWriter::new(sink, self.writer.format, Arc::clone(&self.schema))?, rows: 0 }
            }
        };
        file.attempt(|writer| writer.write(rows))?;
        file.rows += rows.num_rows() as u64;
        let is_full = file.writer.sink().bytes() >= self.writer.file_bytes;
        self.open.insert(folder.to_owned(), file);
        if is_full { self.close(folder) } else { Ok(()) }
    }

    fn close(&mut self, folder: &str) -> Result<()> {
        let Some(mut file) = self.open.remove(folder) else { return Ok(()) };
        // A full disk shows here, where its error can be had. Only a footer is left to write.
        file.attempt(|writer| writer.release().and_then(|()| Ok(writer.sink().flush()?)))?;
        let path = format!("{folder}part-{}-{}.{}", self.id, self.done.len(), self.writer.format.extension());
        let mut staged = file.writer.into_sink()?;
        // This frees its buffer.
        let _ = staged.flush();
        staged.check()?;
        let bytes = staged.bytes();
        self.done.push((staged, DataFile { path, rows: file.rows, bytes }));
        Ok(())
    }

    fn drain(&mut self, folders: &mut Folders, is_last: bool, advance: Advance<'_>) -> Result<()> {
        folders.drain(|folder, batches| {
            advance(0)?;
            for batch in batches {
                self.write(folder, &batch?)?;
            }
            match (self.open.len(), self.open.get_mut(folder)) {
                (open, _) if is_last || open > MAX_OPEN_FILES => self.close(folder),
                (open, Some(file)) if open > MAX_FILES_WITH_ROWS => {
                    file.attempt(|writer| writer.release().and_then(|()| Ok(writer.sink().flush()?)))
                }
                _ => Ok(()),
            }
        })
    }
}

impl PartWriter {
    /// Writes the rows of `pieces`, and calls `advance` with how many more of them have been read. With no pieces, it
    /// writes one file with no rows.
    pub(super) fn write(&self, pieces: &[Piece], advance: Advance<'_>) -> Result<Part, PinotError> {
        let in_files: Vec<usize> = (0..self.plan.file_columns).collect();
        let schema = Arc::new(self.plan.schema.project(&in_files)?);
        let id = uuid::Uuid::new_v4().simple().to_string();
        let mut files = Files { writer: self, id, schema, open: Default::default(), done: Vec::new() };
        let mut folders = Folders::new(self.plan.schema.fields()[in_files.len()..].into())?;
        for piece in pieces {
            let mut unread = piece.visible_rows();
            for batch in self.plan.scan(piece.rows())?.read_blocking() {
                let batch = batch?;
                match &batch.columns()[in_files.len()..] {
                    [] => files.write("", &batch)?,
                    keys => folders.push(batch.project(&in_files)?, keys)?,
                }
                if folders.held_bytes > MAX_HELD_BYTES {
                    files.drain(&mut folders, false, advance)?;
                }
                unread = unread.saturating_sub(batch.num_rows() as u64);
                advance(batch.num_rows() as u64)?;
            }
            advance(unread)?;
        }
        if pieces.is_empty() {
            files.write("", &RecordBatch::new_empty(Arc::clone(&files.schema)))?;
        }
        files.drain(&mut folders, true, advance)?;
        files.open.keys().cloned().collect::<Vec<_>>().iter().try_for_each(|folder| files.close(folder))?;

        let (staged, written): (Vec<_>, Vec<_>) = files.done.into_iter().unzip();
        let segments = pieces.iter().map(|piece| piece.source.clone()).collect();
        let part = Part { id: files.id, plan: self.plan.digest.clone(), segments, files: written };
        // The journal comes first, so that a later run knows every file that this one may have left.
        self.destination.journal(&part)?;
        self.withdraw_if_late(&part)?;
        for (staged, file) in staged.into_iter().zip(&part.files) {
            advance(0)?;
            self.destination.publish(staged, &file.path)?;
        }
        self.withdraw_if_late(&part)?;
        Ok(part)
    }

    pub(super) fn check_lease(&self) -> Result<(), PinotError> {
        let lost = || {
            PinotError::Invalid(format!(
                "{}: another run has taken over, or this one has ended or was begun on another disk",
                self.destination.0
            ))
        };
        self.destination.read(&self.lease)?.map(drop).ok_or_else(lost)
    }

    /// A run that has ended has tidied up already, and a part that came later would double some rows.
    fn withdraw_if_late(&self, part: &Part) -> Result<(), PinotError> {
        self.check_lease().inspect_err(|_| {
            // The next run may have taken the part over.
            let is_listed = |manifest: Vec<u8>| memchr::memmem::find(&manifest, part.id.as_bytes()).is_some();
            if self.destination.read(MANIFEST_FILE).is_ok_and(|manifest| !manifest.is_some_and(is_listed)) {
                let _ = self.destination.remove(std::slice::from_ref(part));
            }
        })
    }
}
