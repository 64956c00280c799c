//! The one hash table, which numbers the distinct keys of groups and of upserts.

mod columns;
mod table;

pub(crate) use columns::{Keys, StoredKeys};
pub(crate) use table::KeyTable;
