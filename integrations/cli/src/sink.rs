//! Where the bytes of the results go: a file that is staged, a stream, or a terminal.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use datafusion_pinot::staging::StagedFile;

use crate::Result;

/// These lead to a file that is open already, as with `>> log`, and that must not be replaced.
const OPEN_STREAMS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];

enum Target {
    File { staged: StagedFile, path: PathBuf },
    Stream(Box<dyn Write + Send>),
    Terminal(Escaped<Box<dyn Write + Send>>),
}

/// Remembers the first failure, which the format writers would otherwise flatten into text.
pub struct Sink {
    target: Target,
    failure: Option<io::Error>,
}

impl Sink {
    pub fn standard_output() -> Self {
        Self::stream(io::stdout())
    }

    fn stream(stream: impl Write + IsTerminal + Send + 'static) -> Self {
        let target = if stream.is_terminal() {
            Target::Terminal(Escaped { terminal: Box::new(stream), is_after_lead_byte: false })
        } else {
            Target::Stream(Box::new(stream))
        };
        Self { target, failure: None }
    }

    pub fn file(path: &Path) -> Result<Self> {
        let failed = |error: io::Error| format!("{}: {error}", path.display());
        // A device or a pipe cannot be replaced by a rename. Opening a folder says what it is.
        let is_stream = path.metadata().is_ok_and(|found| !found.is_file())
            || path.as_os_str().as_encoded_bytes().ends_with(b"/")
            || OPEN_STREAMS.iter().any(|stream| path.starts_with(stream));
        if is_stream {
            return Ok(Self::stream(File::options().append(true).open(path).map_err(failed)?));
        }
        // A folder that is missing is more likely a slip, or a mount, than one to make.
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            folder.metadata().map_err(failed)?;
        }
        Ok(Self { target: Target::File { staged: StagedFile::beside(path)?, path: path.to_owned() }, failure: None })
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.target, Target::Terminal(_))
    }

    pub fn take_failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }

    pub fn commit(mut self) -> Result<()> {
        match self.target {
            Target::File { staged, path } => Ok(staged.commit(&path)?),
            _ => Ok(self.flush()?),
        }
    }

    fn attempt<T>(&mut self, step: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> io::Result<T> {
        let result = match &mut self.target {
            Target::File { staged, .. } => step(staged),
            Target::Stream(stream) => step(stream),
            Target::Terminal(terminal) => step(terminal),
        };
        result.inspect_err(|error| {
            if error.kind() != io::ErrorKind::Interrupted {
                self.failure.get_or_insert_with(|| io::Error::new(error.kind(), error.to_string()));
            }
        })
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|target| target.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(|target| target.flush())
    }
}

/// In UTF-8, this byte and then their own number stand for U+0080 to U+00BF, which begin with 32 control characters.
const LEAD_BYTE: u8 = 0xC2;

/// Passes UTF-8 on with JSON's escapes for its control characters, but for the tabs and line feeds that lay it out.
struct Escaped<W> {
    terminal: W,
    /// That byte is held back, and a write can end with it.
    is_after_lead_byte: bool,
}

impl<W: Write> Write for Escaped<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut shown = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            let is_second = std::mem::replace(&mut self.is_after_lead_byte, byte == LEAD_BYTE);
            let is_character = byte.is_ascii() || is_second;
            if is_character && char::from(byte).is_control() && !matches!(byte, b'\t' | b'\n') {
                write!(shown, "\\u{byte:04x}")?;
            } else if is_second {
                shown.extend([LEAD_BYTE, byte]);
            } else if byte != LEAD_BYTE {
                shown.push(byte);
            }
        }
        self.terminal.write_all(&shown)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.terminal.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_no_control_character_however_the_text_is_split() {
        let text = "a\x1b[0m\u{9b}\x7f\r£字\u{100}\t\n";
        for size in 1..=text.len() {
            let mut escaped = Escaped { terminal: Vec::new(), is_after_lead_byte: false };
            text.as_bytes().chunks(size).for_each(|part| escaped.write_all(part).unwrap());
            assert_eq!(String::from_utf8(escaped.terminal).unwrap(), "a\\u001b[0m\\u009b\\u007f\\u000d£字\u{100}\t\n");
        }
    }
}
