//! How a file is written: staged where no reader looks, and then committed at one moment, or not at all.
//!
//! ```text
//! .datafusion-pinot-<random>.tmp/   a TemporaryFolder, beside the target or in the system's temporary folder
//!     lock                          locked for as long as its process lives
//!     0, 1, …                       each a StagedFile, which a rename or an upload commits
//! ```
//!
//! | The process | Who removes the folder |
//! |---|---|
//! | Succeeds, fails or cancels the work | Its owner, by dropping it |
//! | Gets a signal | The program's handler, with [`remove_before_exit`]. This crate installs none |
//! | Is killed | The next process to make a folder in that place, or to call [`remove_abandoned`] |

mod file;
mod folder;
mod upload;

pub use file::StagedFile;
pub(crate) use file::{commit_folder, folder_near};
pub(crate) use folder::TemporaryPath;
pub use folder::{TemporaryFolder, remove_abandoned, remove_before_exit};
pub(crate) use upload::upload;
