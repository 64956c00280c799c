//! What is known of a segment before its data is mapped: Pinot's `SegmentMetadataImpl`.
//!
//! `properties` reads the file dialect, `column` the keys of one column, and `layout` where each index lies.

mod column;
mod layout;
mod properties;
mod types;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;

use column::ColumnKeys;
pub use column::ColumnMetadata;
pub use layout::IndexKind;
pub(crate) use layout::{INDEX_MAP, IndexLocation, MARKER, PACKED_FILE};
pub(crate) use properties::{Properties, decode_text, put_property};
pub(crate) use types::Number;
pub use types::PinotType;

use crate::error::{Context, Result, ensure, error};
use crate::files::{Folder, read_settled};
use crate::index::StarTreeMetadata;
use crate::wire;
use crate::write::{INPUTS_KEY, InputSpan};

pub(crate) const METADATA_FILE: &str = "metadata.properties";
pub(crate) const CREATION_FILE: &str = "creation.meta";

pub(crate) const NAME_KEY: &str = "segment.name";
/// Pinot passes over this key. It would copy one that starts with `custom.` to ZooKeeper, where a long list does harm.
pub(crate) const REPLACES_KEY: &str = "datafusion-pinot.replaces";

/// An item under [`REPLACES_KEY`] is `<shares>/<name>`.
fn replaced_segment(item: &str) -> Option<(String, usize)> {
    let (shares, name) = item.split_once('/')?;
    Some((name.to_owned(), shares.parse().ok()?))
}

pub(crate) const COLUMN_LISTS: [&str; 5] = [
    "segment.dimension.column.names",
    "segment.metric.column.names",
    "segment.datetime.column.names",
    "segment.complex.column.names",
    "segment.time.column.name",
];

/// Pinot computes these and never stores them, though some old segments list them.
const VIRTUAL_COLUMNS: [&str; 9] = [
    "$docId",
    "$hostName",
    "$segmentName",
    "$partitionId",
    "$creationTime",
    "$startTime",
    "$endTime",
    "$totalDocs",
    "$crc",
];

/// A segment's name, size and columns, and the identity of the files that they were read from.
#[derive(Debug, Clone)]
pub struct SegmentMetadata {
    /// The segment's name.
    pub name: String,
    /// The table's name, which may end in `_OFFLINE` or `_REALTIME`.
    pub table_name: String,
    /// The number of rows.
    pub total_docs: u32,
    /// The columns, sorted by name.
    pub columns: Vec<ColumnMetadata>,
    /// The table's time column, if it has one.
    pub time_column: Option<String>,
    /// A legacy time column that the segment does not list, since its table config named none. Pinot never reads what is
    /// stored for it, and shows its default.
    pub unlisted_time_column: Option<ColumnMetadata>,
    /// The segment's declared time range in milliseconds. A job can set it freely, so it need not bound the rows.
    pub time_range: Option<RangeInclusive<i64>>,
    /// The contents of `creation.meta`, if the segment has one.
    pub creation: Option<Creation>,
    /// Whether a server built the segment from a stream.
    pub is_from_stream: bool,
    /// The segments that it was uploaded to take the place of, each with the number of new segments that share its rows.
    /// Only the controller knows whether that replacement completed. Empty for a segment that Pinot built.
    pub replaces: std::collections::BTreeMap<String, usize>,
    /// The files that it was imported from. Empty for any other segment, and for one of the first release.
    pub inputs: Vec<InputSpan>,
    /// The segment's star-trees.
    pub star_trees: Vec<StarTreeMetadata>,
    /// Rows in the forward indexes. The first star-tree format appends aggregates to the real rows.
    pub(crate) stored_docs: u32,
    pub(crate) padding: u8,
    pub(crate) folder: Folder,
}

/// What Pinot recorded when it built a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Creation {
    /// The checksum of all files.
    pub crc: i64,
    /// Milliseconds since the Unix epoch.
    pub time_millis: i64,
    /// The checksum of the dictionaries and forward indexes alone, since Pinot 1.5.
    pub data_crc: Option<i64>,
}

impl SegmentMetadata {
    /// Reads the metadata of the segment at `path`, which is its folder or the `v3` folder inside.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_as(path.as_ref(), None)
    }

    /// Errors name the `archive`, if the segment was unpacked from one.
    pub(crate) fn read_as(path: &Path, archive: Option<&Path>) -> Result<Self> {
        read_settled(path, archive, Self::from_folder)
    }

    /// Whether `path` is a segment's folder or its `v3` folder.
    pub fn is_segment(path: impl AsRef<Path>) -> bool {
        let path = path.as_ref();
        path.join("v3").join(METADATA_FILE).is_file() || path.join(METADATA_FILE).is_file()
    }

    fn from_folder(folder: Folder) -> Result<Self> {
        let file = folder.shown.join(METADATA_FILE);
        let bytes = folder.read_text_file(METADATA_FILE)?;
        let mut metadata = Self::parse(&Properties::parse(&decode_text(&bytes)), folder).in_file(&file)?;
        let folder = &metadata.folder;
        if folder.has(CREATION_FILE) {
            let bytes = folder.read_text_file(CREATION_FILE)?;
            let number = |offset| wire::array(&bytes, offset).map(i64::from_be_bytes);
            let file = folder.shown.join(CREATION_FILE);
            metadata.creation = Some(Creation {
                crc: number(0).in_file(&file)?,
                time_millis: number(8).in_file(&file)?,
                data_crc: number(16).ok().filter(|crc| *crc >= 0),
            });
        }
        if !folder.is_packed() {
            layout::locate_files(&mut metadata.columns, &folder.files);
        } else if metadata.stored_docs > 0 {
            let index_map = folder.read_text_file(INDEX_MAP)?;
            layout::locate_packed(&mut metadata.columns, &index_map).in_file(&folder.shown.join(INDEX_MAP))?;
        }
        Ok(metadata)
    }

    fn parse(properties: &Properties<'_>, folder: Folder) -> Result<Self> {
        let stored_docs: u32 = properties.required("segment.total.docs")?;
        let total_docs = properties.optional("segment.total.raw.docs")?.unwrap_or(stored_docs);
        ensure!(
            total_docs <= stored_docs && stored_docs <= i32::MAX as u32,
            "the row counts {total_docs} and {stored_docs} are impossible"
        );
        if let Some(version) =
            properties.text("segment.index.version").filter(|v| !["v1", "v2", "v3"].contains(&v.as_ref()))
        {
            return Err(error!(Unsupported, "segment format {version}"));
        }

        let names: BTreeSet<String> = COLUMN_LISTS.iter().flat_map(|key| properties.list(key)).collect();
        let mut columns = Vec::with_capacity(names.len());
        for name in names.into_iter().filter(|name| !VIRTUAL_COLUMNS.contains(&name.as_str())) {
            let mut keys = ColumnKeys::new(properties, &name);
            // An open struct stores nothing itself: its keys are the ordinary columns `<name>$<key>`.
            if keys.get::<String>(".dataType")?.as_deref() != Some("OPEN_STRUCT") {
                columns.push(ColumnMetadata::parse(name, keys, stored_docs));
            }
        }
        ensure!(!columns.is_empty() || stored_docs == 0, "the segment has rows but lists no columns");

        let time_column = properties.list("segment.time.column.name").pop();
        let padding = match properties.text("segment.padding.character") {
            Some(text) => match properties::unescape(&text).as_bytes() {
                [byte] => *byte,
                _ => return Err(error!(Unsupported, "padding character {text:?}")),
            },
            // The oldest segments lack this key, and so will the newest.
            None if properties.keys().any(|key| key.ends_with(".forwardIndexEncoding")) => 0,
            None => b'%',
        };
        Ok(Self {
            name: properties.required(NAME_KEY)?,
            replaces: properties.list(REPLACES_KEY).iter().filter_map(|item| replaced_segment(item)).collect(),
            inputs: properties.text(INPUTS_KEY).map(|text| InputSpan::parse_all(&text)).unwrap_or_default(),
            table_name: properties.optional("segment.table.name")?.unwrap_or_default(),
            total_docs,
            unlisted_time_column: time_column.is_none().then(|| unlisted_time_column(properties, &columns)).flatten(),
            columns,
            time_column,
            time_range: time_range(properties),
            creation: None,
            star_trees: StarTreeMetadata::parse_all(properties),
            stored_docs,
            padding,
            folder,
            is_from_stream: properties.text("segment.realtime.startOffset").is_some(),
        })
    }

    /// The folder or archive that holds the segment's files.
    #[allow(clippy::misnamed_getters, reason = "the folder of an unpacked archive means nothing to a caller")]
    pub fn path(&self) -> &Path {
        &self.folder.shown
    }

    /// The total size of the segment's files.
    pub fn size_in_bytes(&self) -> u64 {
        self.folder.files.values().map(|file| file.size).sum()
    }

    /// The bytes that each of a column's indexes takes, by Pinot's name for the index.
    pub fn index_sizes<'a>(&'a self, column: &'a ColumnMetadata) -> impl Iterator<Item = (&'a str, u64)> {
        let files = &self.folder.files;
        let used = column.indexes.iter().map(|(kind, location)| match location {
            IndexLocation::Packed { size, .. } => (kind.id(), *size as u64),
            IndexLocation::File(name) => (kind.id(), files.get(name).map_or(0, |file| file.size)),
        });
        // These have files of their own in every layout.
        let apart = [(".lucene", "text_index"), (".vector", "vector_index")].into_iter().flat_map(|(infix, id)| {
            let prefix = format!("{}{infix}", column.name);
            let own = files.range(prefix.clone()..).take_while(move |(name, _)| name.starts_with(&prefix));
            own.map(move |(_, file)| (id, file.size))
        });
        used.chain(column.other_indexes.iter().map(|(id, size)| (id.as_str(), *size))).chain(apart)
    }

    /// The number of the segment's files.
    pub fn file_count(&self) -> usize {
        self.folder.files.len()
    }

    /// The position in [`columns`](Self::columns) of the column called `name`.
    pub(crate) fn column_position(&self, name: &str) -> Option<usize> {
        self.columns.binary_search_by(|column| column.name.as_str().cmp(name)).ok()
    }

    /// The column called `name`.
    pub fn column(&self, name: &str) -> Option<&ColumnMetadata> {
        self.column_position(name).map(|position| &self.columns[position])
    }

    /// Whether a server left a record of upserted rows here. Its absence proves nothing.
    pub fn has_upsert_snapshot(&self) -> bool {
        self.folder.has("validdocids.bitmap.snapshot") || self.folder.has("queryabledocids.bitmap.snapshot")
    }

    /// Whether the files on disk are still those that the metadata was read from.
    pub fn is_current(&self) -> bool {
        self.folder.check_unchanged().is_ok()
    }

    /// Whether every entry of the column's dictionary is the value of some row that is not null.
    pub fn dictionary_is_exact(&self, column: &ColumnMetadata) -> bool {
        column.is_dictionary_encoded && self.total_docs == self.stored_docs && !column.has_index(IndexKind::NullVector)
    }

    /// The least and greatest value of an integer, boolean or timestamp column, if the metadata proves them.
    pub fn exact_bounds(&self, column: &ColumnMetadata) -> Option<RangeInclusive<i64>> {
        // A commit can drop superseded rows from a raw column without narrowing its bounds.
        let raw_is_exact = !self.is_from_stream && column.cardinality > 0 && !column.has_index(IndexKind::NullVector);
        let exact = if column.is_dictionary_encoded { self.dictionary_is_exact(column) } else { raw_is_exact };
        column.integer_bounds().filter(|_| exact && column.is_single_value && column.fault.is_none())
    }
}

fn unlisted_time_column(properties: &Properties<'_>, listed: &[ColumnMetadata]) -> Option<ColumnMetadata> {
    let is_time = |key: &&str| key.ends_with(".columnType") && properties.text(key).is_some_and(|kind| kind == "TIME");
    let name = properties.keys().find(is_time)?.strip_prefix("column.")?.strip_suffix(".columnType")?;
    let is_unlisted = listed.iter().all(|column| column.name != name);
    is_unlisted
        .then(|| ColumnMetadata::parse(name.to_owned(), ColumnKeys::new(properties, name), 0))
        .filter(|column| column.default.is_some())
}

fn time_range(properties: &Properties<'_>) -> Option<RangeInclusive<i64>> {
    let unit = properties.text("segment.time.unit")?;
    let millis = |key| to_millis(properties.required(key).ok()?, &unit);
    Some(millis("segment.start.time")?..=millis("segment.end.time")?)
}

/// Converts a count of one of Java's `TimeUnit`s, named in any case, to milliseconds.
pub fn to_millis(count: i64, unit: &str) -> Option<i64> {
    match unit.to_ascii_uppercase().as_str() {
        "NANOSECONDS" => Some(count / 1_000_000),
        "MICROSECONDS" => Some(count / 1000),
        "MILLISECONDS" => Some(count),
        "SECONDS" => count.checked_mul(1000),
        "MINUTES" => count.checked_mul(60_000),
        "HOURS" => count.checked_mul(3_600_000),
        "DAYS" => count.checked_mul(86_400_000),
        _ => None,
    }
}
