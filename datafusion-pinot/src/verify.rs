use std::sync::{Mutex, PoisonError};

use pinot_segment::{ErrorKind, Health};

use crate::{PinotCatalog, PinotError, threads};

/// What [`PinotCatalog::verify`] found in one segment.
#[derive(Debug)]
#[non_exhaustive]
pub struct SegmentReport {
    /// The segment's folder or archive.
    pub location: String,
    /// The verdict.
    pub health: Health,
    /// What is wrong, if the segment is damaged or unreadable.
    pub faults: Vec<PinotError>,
}

impl PinotCatalog {
    /// Checks every copy of every segment in the catalog's locations, live or not, on all cores. It blocks, and
    /// calls `report` as each one is done.
    pub fn verify(&self, report: impl FnMut(SegmentReport) + Send) -> Result<(), PinotError> {
        let report = Mutex::new(report);
        let files = &self.discovery().files;
        let (entries, opener) = (files.all_entries()?, &files.opener);
        threads::try_map(&entries, threads::cores(), |entry| {
            let (health, faults) = match opener.open_afresh(entry).map(|reader| reader.verify()) {
                Ok(found) => (found.health, found.faults.into_iter().map(PinotError::from).collect()),
                Err(PinotError::Segment(fault)) if fault.kind() == ErrorKind::Corrupt => {
                    (Health::Damaged, vec![fault.into()])
                }
                Err(fault) => (Health::Unreadable, vec![fault]),
            };
            report.lock().unwrap_or_else(PoisonError::into_inner)(SegmentReport {
                location: entry.place.to_string(),
                health,
                faults,
            });
            Ok(())
        })
        .map(drop)
    }
}
