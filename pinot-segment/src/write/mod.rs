//! Writes v3 segments, in the index versions that Pinot 0.11 and later all read.
//!
//! Each layout is written by the module that reads it. Here is what they share:
//!
//! | File | Job |
//! |---|---|
//! | `spec` | What a segment is to hold |
//! | `check`, `parse`, `structs` | From any Arrow column, or from structs, to values that Pinot stores unchanged |
//! | `stored`, `column` | One column's values, and its indexes and metadata |
//! | `segment` | The files, which appear whole or not at all |
//! | `buffered` | Segments from a trickle of rows |

mod buffered;
mod check;
mod column;
mod intern;
mod parse;
mod segment;
mod spec;
mod stored;
mod structs;

pub use buffered::{BufferLimits, BufferedWriter, WriteFailure};
pub use check::CheckedRows;
pub use segment::{StagedSegment, Staging};
pub use spec::{ColumnRole, ColumnSpec, Compression, Overlong, PartitionSpec, SegmentSpec, TimeReader};
