//! Adds rows to tables, as segments that `pinot-segment` writes.
//!
//! | File | Job |
//! |---|---|
//! | `layout`, `indexes` | From Pinot's schema and table config to what a segment holds, and back |
//! | `sink` | Cuts rows into segments, which wait unseen until all are written |
//! | `insert`, `import`, `upload` | The ways in, and the way to a cluster |

mod casts;
#[cfg(feature = "import")]
mod import;
mod indexes;
mod insert;
mod layout;
mod sink;
#[cfg(feature = "controller")]
mod upload;

pub(crate) use casts::{GUARD_INSERTS, GUARD_PREPARED_INSERTS, guard_casts, guard_parameters, guards_inserts};
#[cfg(feature = "import")]
pub use import::{Import, ImportSummary, InputFormat};
pub(crate) use insert::insert_into;
pub use layout::TableLayout;
#[cfg(feature = "controller")]
pub use upload::Replace;
