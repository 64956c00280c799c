//! Writes v3 segments, in the index versions that Pinot 0.11 and later all read.
//!
//! Each layout is written by the module that reads it. Here is what they share:
//!
//! | File | Job |
//! |---|---|
//! | `spec` | What a segment is to hold |
//! | `check`, `parse`, `structs` | From any Arrow column, or from structs, to values that Pinot stores unchanged |
//! | `stored`, `column` | One column's values, and its indexes and metadata |
//! | `split` | Groups of rows by their time |
//! | `segment`, `name`, `digest` | The files, which appear whole or not at all, and what they are called |
//! | `inputs` | The record of the files that the rows came from |
//! | `publish` | Several segments at one moment |
//! | `buffered` | Segments from a trickle of rows |

mod buffered;
mod check;
mod column;
mod digest;
mod inputs;
mod intern;
mod name;
mod parse;
mod publish;
mod segment;
mod spec;
mod split;
mod stored;
mod structs;

pub use buffered::{BufferLimits, BufferedWriter, WriteFailure};
pub use check::CheckedRows;
pub use inputs::{INPUTS_KEY, InputFile, InputSpan, record_inputs};
pub use name::{undated_name, values_digest};
pub use publish::UNCOMMITTED_FILE;
pub use segment::{StagedSegment, Staging};
pub use spec::{ColumnRole, ColumnSpec, Compression, Overlong, PartitionSpec, SegmentSpec, TimeReader};
