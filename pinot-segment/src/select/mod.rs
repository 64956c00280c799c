//! Ways to name rows and values: the vocabulary of filters.

mod doc_set;
mod id_set;
mod rows;
mod value_set;

pub use doc_set::DocSet;
pub use id_set::IdSet;
pub use rows::Rows;
pub use value_set::{Key, ValueSet};

/// A test of text or bytes, such as `LIKE`.
pub trait Pattern {
    /// A search for bytes, at least one, that every matching value contains.
    fn needle(&self) -> Option<&memchr::memmem::Finder<'_>>;

    /// Whether `value` matches.
    fn matches(&self, value: &[u8]) -> bool;
}
