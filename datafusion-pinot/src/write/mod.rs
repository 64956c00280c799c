//! Adds rows to tables, as segments that `pinot-segment` writes.
//!
//! | File | Job |
//! |---|---|
//! | `layout`, `indexes` | From Pinot's schema and table config to what a segment holds, and back |
//! | `sink`, `periods` | Cut rows into segments, which wait unseen until all are written |
//! | `change`, `repeats`, `options` | The guards that a change must pass, and what its user sets and sees |
//! | `insert`, `import`, `upload` | The ways in, and the way to a cluster |

mod casts;
mod change;
#[cfg(feature = "import")]
mod import;
mod indexes;
mod insert;
mod layout;
mod options;
mod periods;
#[cfg(any(feature = "controller", feature = "import"))]
mod repeats;
mod sink;
#[cfg(feature = "controller")]
mod upload;

pub(crate) use casts::{GUARD_INSERTS, GUARD_PREPARED_INSERTS, guard_casts, guard_parameters, guards_inserts};
#[cfg(feature = "import")]
pub use import::{Import, ImportSummary, InputFormat};
pub(crate) use insert::insert_into;
pub use layout::TableLayout;
pub use options::{SegmentTotals, WriteOptions, WriteSummary};
#[cfg(feature = "controller")]
pub use upload::Replace;
