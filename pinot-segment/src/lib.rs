//! Reads and writes [Apache Pinot](https://pinot.apache.org) segments as Arrow, with no JVM.
//!
//! | To | Use |
//! |---|---|
//! | Read a segment's rows | [`SegmentReader`] |
//! | Plan without touching the data | [`SegmentMetadata`] |
//! | Open a `.tar.gz`, or any other archive of Pinot's | [`ArchiveCache`] |
//! | Find rows through indexes | [`Column`], with a [`ValueSet`] or an [`IdSet`] |
//! | Filter and decode block by block | [`ColumnCursor`], with a [`DocSet`] or [`Rows`] |
//! | Write a segment | [`SegmentSpec`] and [`Staging`], or a [`BufferedWriter`] |
//!
//! Whatever bytes a segment holds, the result is rows or an [`Error`].

mod archive;
mod checksum;
mod codec;
mod column;
mod dictionary;
mod error;
mod files;
mod forward;
mod index;
mod java;
mod metadata;
mod reader;
mod select;
mod simd;
pub mod temporary;
mod values;
mod verify;
mod wire;
mod write;

pub use archive::{ArchiveCache, Relabel, is_archive, pack, pack_as};
pub use column::{Column, ColumnCursor};
pub use error::{Error, ErrorKind, Result};
pub use files::Access;
pub use forward::PackedInts;
pub use index::{Candidates, DimensionUse, JsonValues, StarTree, StarTreeFunction, StarTreeMetadata};
pub use java::{java_hash, java_text};
pub use metadata::{ColumnMetadata, Creation, IndexKind, PinotType, SegmentMetadata, to_millis};
pub use reader::{BLOCK_ROWS, SegmentBatches, SegmentReader};
pub use select::{DocSet, IdSet, Key, Pattern, Rows, ValueSet};
pub use simd::{prefetch, push_set_bits, vectorized};
pub use values::{DecimalShape, gather};
pub use verify::{Health, Verification};
pub use write::{
    BufferLimits, BufferedWriter, CheckedRows, ColumnRole, ColumnSpec, Compression, INPUTS_KEY, InputFile, InputSpan,
    Overlong, PartitionSpec, SegmentSpec, StagedSegment, Staging, TimeReader, UNCOMMITTED_FILE, WriteFailure,
    record_inputs, undated_name, values_digest,
};
