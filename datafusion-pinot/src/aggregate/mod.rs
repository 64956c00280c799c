//! `GROUP BY` inside the block loop, on dictionary ids.
//!
//! ```text
//!            one worker, one segment                                        all workers
//! block ─ coder ─► a code for each key ─ slots ─► a slot ─ totals ─ flush ─► shared ─► batches
//!         ids, or a small table          dense, or hashed           values,   sharded
//!                                                                   once a group
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `plan` | Understands an aggregate, or declines it |
//! | `source` | The plan node: runs workers, and hands back to DataFusion when memory is short |
//! | `job` | Shares segments between workers |
//! | `segment` | Aggregates the blocks of one segment |
//! | `shortcuts` | Answers for a segment from a star-tree or from its bounds |
//! | `integer_sums` | Finds the sums that overflow |
//! | `output` | Turns the shared groups into batches |

mod coder;
mod foreign;
mod integer_sums;
mod job;
mod output;
mod plan;
mod segment;
mod shared;
mod shortcuts;
mod slots;
mod source;
mod totals;

pub(crate) use source::PinotAggregate;
