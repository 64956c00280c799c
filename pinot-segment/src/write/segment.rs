//! Writes a segment's files in a hidden folder, and moves them into place once they are on disk.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use simd_adler32::Adler32;
use tempfile::TempDir;

use super::column::{self, BuiltColumn};
use super::digest::RowsDigest;
use super::inputs::{Fingerprint, InputSpan};
use super::name::{Digests, segment_name};
use super::publish::{Turn, sync_folder};
use super::spec::check_name;
use super::{CheckedRows, ColumnRole, ColumnSpec, SegmentSpec};
use crate::error::{Context, Result, error};
use crate::metadata::{
    COLUMN_LISTS, CREATION_FILE, INDEX_MAP, MARKER, METADATA_FILE, PACKED_FILE, PinotType, put_property,
};
use crate::temporary::{TemporaryFolder, uninterrupted};

/// A hidden folder beside a table's segments, where new ones wait. Whatever is still there goes when it is dropped.
#[derive(Debug, Clone)]
pub struct Staging(Arc<Folders>);

#[derive(Debug)]
struct Folders {
    table: PathBuf,
    hidden: TemporaryFolder,
}

/// A segment that is on disk, and that no reader sees yet.
#[derive(Debug)]
pub struct StagedSegment {
    staging: Staging,
    folder: TempDir,
    name: String,
    rows: usize,
    times: Option<(i64, i64)>,
    checksum: u32,
    /// Of each of the `CheckedRows` that it was written from.
    pub(super) parts: Vec<Fingerprint>,
    pub(super) inputs: Vec<InputSpan>,
}

pub(super) fn write_file(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    File::create(folder.join(name))
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()))
        .in_file(&folder.join(name))
}

fn write_creation_file(folder: &Path, checksum: u32) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
    write_file(folder, CREATION_FILE, [checksum.into(), now].map(i64::to_be_bytes).as_flattened())
}

/// `digests` has one for each row of all the `parts`.
fn fingerprints(mut digests: &[u32], parts: &[CheckedRows]) -> Vec<Fingerprint> {
    let mut fingerprints = Vec::new();
    for part in parts {
        let own;
        (own, digests) = digests.split_at(part.len());
        fingerprints.push(Fingerprint::of(own));
    }
    fingerprints
}

impl Staging {
    /// Prepares to add segments to `table`, a folder such as `orders_OFFLINE`, which is made if need be. It clears
    /// away what killed writers left there.
    pub fn new(table: impl AsRef<Path>) -> Result<Self> {
        let table = table.as_ref();
        if let Some((scheme, _)) = table.to_string_lossy().split_once("://") {
            return Err(error!(InvalidRequest, "segments are written to a local folder, not to a {scheme}:// URL"));
        }
        fs::create_dir_all(table).in_file(table)?;
        // Taking a turn undoes what a killed writer had begun to publish.
        Turn::take(table)?;
        let hidden = TemporaryFolder::new_in(table).in_file(table)?;
        table.parent().into_iter().for_each(sync_folder);
        Ok(Self(Arc::new(Folders { table: table.to_owned(), hidden })))
    }

    /// Writes `rows`, which `spec` has checked, as one segment, on all cores. Its name is the table's, then its
    /// first and last day in UTC if it has a time column, then `label`, then digests of its data, so
    /// that different rows never get one name.
    pub fn write(&self, spec: &SegmentSpec, rows: &[CheckedRows], label: &str) -> Result<StagedSegment> {
        check_name(label, "segment label")?;
        let is_own = |rows: &CheckedRows| {
            let found = rows.0.schema_ref().fields().iter().map(|field| (field.name(), field.data_type().clone()));
            found
                .eq(spec.columns.iter().map(|column| {
                    (&column.name, PinotType::Int.column_type(column.is_single_value, column.value_type()))
                }))
        };
        if !rows.iter().all(is_own) {
            return Err(error!(InvalidRequest, "the rows were checked for other columns"));
        }
        let folder = TempDir::new_in(self.0.hidden.path()).in_file(self.0.hidden.path())?;
        let files = folder.path().join("segment/v3");
        fs::create_dir_all(&files).in_file(&files)?;
        let mut packed = Packed::create(&files.join(PACKED_FILE))?;

        // A few columns at a time bound the memory that their indexes take.
        let (threads, mut properties) = (std::thread::available_parallelism().map_or(1, usize::from), String::new());
        let values = RowsDigest::new(rows.iter().map(CheckedRows::len).sum());
        let positions: Vec<usize> = (0..spec.columns.len()).collect();
        for group in positions.chunks(8 * threads) {
            let build = |at: usize| {
                let parts: Vec<_> = rows.iter().map(|rows| rows.0.column(at)).collect();
                column::build(&parts, &spec.columns[at], &values).in_column(&spec.columns[at].name)
            };
            for (&at, built) in group.iter().zip(in_parallel(group, threads, build)) {
                let (name, built) = (&spec.columns[at].name, built?);
                packed.add(name, &built).in_file(&files.join(PACKED_FILE))?;
                built
                    .properties
                    .iter()
                    .for_each(|(key, values)| put_property(&mut properties, &format!("column.{name}{key}"), values));
            }
        }
        packed.file.sync_all().in_file(&files.join(PACKED_FILE))?;

        let bytes = murmur3::murmur3_x64_128_of_slice(&[&packed.digests, properties.as_bytes()].concat(), 0) as u64;
        let ranges = rows.iter().filter_map(|rows| spec.time_range(rows).transpose()).collect::<Result<Vec<_>>>()?;
        let times = ranges.into_iter().reduce(|all, own| (all.0.min(own.0), all.1.max(own.1)));
        let parts = fingerprints(&values.finish(), rows);
        let values = parts.iter().fold(0_u32, |total, part| total.wrapping_add(part.total));
        let name = segment_name(&spec.table, times, label, Digests { bytes, values });
        let metadata = describe(spec, rows, &name, times) + &properties;
        for (file, text) in [(INDEX_MAP, &packed.index_map), (METADATA_FILE, &metadata)] {
            packed.checksum.write(text.as_bytes());
            write_file(&files, file, text.as_bytes())?;
        }
        let checksum = packed.checksum.finish();
        write_creation_file(&files, checksum)?;
        files.ancestors().take(2).for_each(sync_folder);
        let (staging, rows) = (self.clone(), rows.iter().map(CheckedRows::len).sum());
        Ok(StagedSegment { staging, folder, name, rows, times, checksum, parts, inputs: Vec::new() })
    }

    /// Adds `segments` to the table, and gives their folders. It never takes the place of another segment.
    ///
    /// A reader that heeds the [`UNCOMMITTED_FILE`](super::UNCOMMITTED_FILE) sees all of them or none, even if the process is killed.
    pub fn publish(&self, segments: Vec<StagedSegment>) -> Result<Vec<PathBuf>> {
        self.publish_after(segments, || Ok(()))
    }

    /// The same, if `check` succeeds. No other writer publishes between the two.
    pub fn publish_after<E: From<crate::Error>>(
        &self,
        segments: Vec<StagedSegment>,
        check: impl FnOnce() -> std::result::Result<(), E>,
    ) -> std::result::Result<Vec<PathBuf>, E> {
        let moves: Vec<_> = segments.iter().map(|segment| (segment.path(), segment.name())).collect();
        if !moves.is_empty() {
            let turn = Turn::take(&self.0.table)?;
            check()?;
            uninterrupted(|| turn.publish(&moves, self.0.hidden.path()))?;
        }
        Ok(segments.iter().map(|segment| self.0.table.join(&segment.name)).collect())
    }
}

fn in_parallel<T: Send + Sync>(items: &[usize], threads: usize, map: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (results, next): (Vec<_>, _) =
        (items.iter().map(|_| std::sync::OnceLock::new()).collect(), std::sync::atomic::AtomicUsize::new(0));
    let work = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        claims.take_while(|&at| at < items.len()).for_each(|at| _ = results[at].set(map(items[at])));
    };
    std::thread::scope(|scope| {
        (1..threads.min(items.len())).for_each(|_| _ = scope.spawn(work));
        work();
    });
    results.into_iter().filter_map(std::sync::OnceLock::into_inner).collect()
}

/// `columns.psf` so far, and what goes with it.
struct Packed {
    file: File,
    size: usize,
    index_map: String,
    checksum: Adler32,
    digests: Vec<u8>,
}

impl Packed {
    fn create(path: &Path) -> Result<Self> {
        Ok(Self {
            file: File::create(path).in_file(path)?,
            size: 0,
            index_map: String::new(),
            checksum: Adler32::new(),
            digests: Vec::new(),
        })
    }

    fn add(&mut self, column: &str, built: &BuiltColumn) -> Result<()> {
        for (kind, payload) in &built.indexes {
            let size = MARKER.len() + payload.len();
            for (key, value) in [("startOffset", self.size), ("size", size)] {
                put_property(&mut self.index_map, &format!("{column}.{}.{key}", kind.id()), &[value.to_string()]);
            }
            for bytes in [&MARKER[..], payload] {
                self.file.write_all(bytes)?;
                self.checksum.write(bytes);
            }
            self.digests.extend(murmur3::murmur3_x64_128_of_slice(payload, 0).to_le_bytes());
            self.size += size;
        }
        Ok(())
    }
}

/// The segment's own properties.
fn describe(spec: &SegmentSpec, rows: &[CheckedRows], name: &str, times: Option<(i64, i64)>) -> String {
    let mut text = String::new();
    let mut set =
        |key: &str, value: &dyn ToString| put_property(&mut text, &format!("segment.{key}"), &[value.to_string()]);
    set("name", &name);
    set("table.name", &spec.table);
    set("index.version", &"v3");
    set("total.docs", &rows.iter().map(CheckedRows::len).sum::<usize>());
    set("padding.character", &'\0');
    if let (Some((at, _)), Some((start, end))) = (&spec.time, times) {
        set("time.column.name", &spec.columns[*at].name);
        set("start.time", &start);
        set("end.time", &end);
        set("time.unit", &"MILLISECONDS");
    }
    let list_of = |column: &ColumnSpec| match column.role {
        _ if column.data_type == PinotType::Map => COLUMN_LISTS[3],
        ColumnRole::Dimension => COLUMN_LISTS[0],
        ColumnRole::Metric => COLUMN_LISTS[1],
        ColumnRole::DateTime { .. } => COLUMN_LISTS[2],
    };
    for list in COLUMN_LISTS {
        let names: Vec<String> =
            spec.columns.iter().filter(|column| list_of(column) == list).map(|column| column.name.clone()).collect();
        if !names.is_empty() {
            put_property(&mut text, list, &names);
        }
    }
    text
}

impl StagedSegment {
    /// The segment's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of its rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The first and last time of its rows in milliseconds, if it has a time column.
    pub fn time_range(&self) -> Option<(i64, i64)> {
        self.times
    }

    /// What [`record_inputs`](super::record_inputs) has recorded in it.
    pub fn inputs(&self) -> &[InputSpan] {
        &self.inputs
    }

    /// The metadata is the last file under the checksum, so that goes on from where it ended.
    pub(super) fn add_to_metadata(&mut self, lines: &str) -> Result<()> {
        let files = self.path().join("v3");
        let metadata = fs::read(files.join(METADATA_FILE)).in_file(&files.join(METADATA_FILE))?;
        write_file(&files, METADATA_FILE, &[&metadata, lines.as_bytes()].concat())?;
        let mut checksum = Adler32::from_checksum(self.checksum);
        checksum.write(lines.as_bytes());
        self.checksum = checksum.finish();
        write_creation_file(&files, self.checksum)
    }

    /// Its folder, until it is published or dropped.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("segment")
    }

    /// Where [`publish`](Self::publish) puts it.
    pub fn destination(&self) -> PathBuf {
        self.staging.0.table.join(&self.name)
    }

    /// Adds it to the table, whole and for good. It never takes the place of another segment.
    pub fn publish(self) -> Result<PathBuf> {
        let destination = self.destination();
        self.staging.clone().publish(vec![self])?;
        Ok(destination)
    }
}
