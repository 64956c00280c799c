//! How a file is written: staged where no reader looks, and then committed at one moment, or not at all.
//!
//! ```text
//! .datafusion-pinot-<random>.tmp/   a TemporaryFolder, beside the target or in the system's temporary folder
//!     lock                          locked for as long as its process lives
//!     undo                          the files that it is moving into a folder, which go if it is killed
//!     0, 1, …                       each a StagedFile, which a rename or an upload commits
//! ```
//!
//! [`pinot_segment::temporary`] says who removes such a folder. This crate installs no signal handler: a program's own
//! calls [`remove_before_exit`].

mod file;
mod stop;
mod upload;

pub use file::StagedFile;
#[cfg(feature = "export")]
pub(crate) use file::shared_folder_in;
pub(crate) use file::{commit_folder, folder_near};
pub use pinot_segment::temporary::{TemporaryFolder, remove_abandoned};
pub(crate) use stop::Stop;
pub use stop::remove_before_exit;
pub(crate) use upload::upload;

/// Where files wait on their way to a store or a cluster.
pub(crate) fn system_folder() -> Result<TemporaryFolder, crate::PinotError> {
    let parent = std::env::temp_dir();
    TemporaryFolder::new_in(&parent).map_err(crate::PinotError::io(parent))
}
