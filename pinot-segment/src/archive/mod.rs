//! Segments packed as compressed tar files: Pinot's `TarCompressionUtils`.
//!
//! `unpack` turns one archive into a folder, and `cache` keeps such folders within a size limit.

mod cache;
mod pack;
mod unpack;

pub use cache::ArchiveCache;
pub use pack::{Relabel, pack, pack_as};
pub use unpack::is_archive;
