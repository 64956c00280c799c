use clap::Args;
use datafusion_pinot::pinot_segment::Health;
use datafusion_pinot::printable;

use crate::Result;
use crate::output::{Output, note};
use crate::source::Source;

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    source: Source,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let mut output = Output::new(None, None)?;
        let (mut total, mut bad, mut written) = (0, 0, Ok(()));
        self.source.builder().build()?.verify(|report| {
            let verdict = match report.health {
                Health::Intact => "intact",
                Health::NoChecksum => "readable, no checksum",
                Health::ChangedSinceBuilt => "changed since built",
                Health::Unreadable => "unreadable",
                Health::Damaged => "damaged",
            };
            let faults: String =
                report.faults.iter().map(|fault| format!("\n  {}", printable(&fault.to_string()))).collect();
            if written.is_ok() {
                written = output.line(format_args!("{}: {verdict}{faults}", printable(&report.location)));
            }
            total += 1;
            bad += usize::from(!report.faults.is_empty());
        })?;
        match (total, bad) {
            (0, _) => Err("no segment was found".into()),
            (_, 0) => written.inspect(|()| note(format_args!("{total} segments checked"))),
            _ => Err(format!("{bad} of {total} segments failed the check").into()),
        }
    }
}
