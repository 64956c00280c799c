//! Refuses text after a closing quote. The `csv` crate takes it, and so joins all the rows between two stray quotes.

use std::io::{Error, Read, Result};

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Starting,
    Bare,
    Quoted,
    Closed,
}

pub(super) struct StrictQuotes<R> {
    input: R,
    delimiter: u8,
    field: Field,
    line: usize,
}

impl<R> StrictQuotes<R> {
    pub(super) fn new(input: R, delimiter: u8) -> Self {
        Self { input, delimiter, field: Field::Starting, line: 1 }
    }
}

impl<R: Read> Read for StrictQuotes<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let length = self.input.read(buffer)?;
        let bytes = &buffer[..length];
        let lines_in = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count();
        let mut at = if self.line == 1 && bytes.starts_with("\u{FEFF}".as_bytes()) { 3 } else { 0 };
        while at < length {
            if self.field != Field::Closed {
                // Until the next quote, only the last byte counts.
                at += memchr::memchr(b'"', &bytes[at..]).unwrap_or(length - at).saturating_sub(1);
            }
            self.field = match (self.field, bytes[at]) {
                (Field::Quoted, b'"') => Field::Closed,
                (Field::Quoted, _) | (Field::Starting | Field::Closed, b'"') => Field::Quoted,
                (_, byte) if [self.delimiter, b'\n', b'\r'].contains(&byte) => Field::Starting,
                (Field::Closed, _) => {
                    let line = self.line + lines_in(&bytes[..at]);
                    return Err(Error::other(format!("line {line}: text follows a closing quote")));
                }
                _ => Field::Bare,
            };
            at += 1;
        }
        self.line += lines_in(bytes);
        Ok(length)
    }
}
