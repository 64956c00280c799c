//! From a SQL predicate to the rows of a segment.
//!
//! ```text
//! expression ─ predicate ─► Predicate ─┬─ prune ───► segments that may match         (from metadata)
//!              once a query            └─ compile ─► Node ─► the rows of each block  (for each segment)
//! ```

mod compile;
mod node;
mod pattern;
mod predicate;
mod prune;
mod selection;

pub(crate) use node::true_rows;
pub(crate) use predicate::Predicate;
pub(crate) use prune::Verdict;
pub(crate) use selection::Selection;
