//! Plans whose scans run on other machines, for any engine that ships DataFusion's physical plans.
//!
//! The client plans as usual, so it alone fixes the snapshot and prunes. [`split_scans`] then turns each scan into
//! *tasks*: a node that holds the work, over an in-memory table whose partitions describe the segments and their visible
//! rows. An engine that hands each machine some partitions of that table thereby hands it some segments. There, a
//! [`TaskCodec`] decodes the node, and a [`Worker`] runs it with its own cache and credentials.
//!
//! The crate `datafusion-pinot-ballista` does this on Ballista.

mod codec;
mod compact;
mod descriptors;
mod split;
mod task;
mod worker;

pub use codec::TaskCodec;
pub use compact::with_compact_text;
pub(crate) use descriptors::{Assigned, descriptors};
pub use split::{has_tasks, split_scans};
pub(crate) use task::{TaskExec, Work};
pub use worker::Worker;

pub use crate::workarounds::limit_below_projections;
