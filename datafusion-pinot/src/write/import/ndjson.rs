use std::io::{BufRead, BufReader, Read};

use super::cells::{CHUNK_BYTES, Cell, Chunk, Failure, MAX_ROW_BYTES, Visitor};
use crate::functions::json::path::visit_members;

struct Lines {
    bytes: Vec<u8>,
    first_line: u64,
}

pub(super) fn chunks(input: impl Read + Send) -> impl Iterator<Item = Result<Box<dyn Chunk>, Failure>> + Send {
    let (mut input, mut next_line) = (BufReader::new(input), 1);
    let mut next = move || {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 8);
        input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut bytes)?;
        let (rest, first_line) = (input.by_ref().take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut bytes)?, next_line);
        next_line += memchr::memchr_iter(b'\n', &bytes).count() as u64;
        if rest == MAX_ROW_BYTES {
            return Err(format!("line {next_line} is longer than {MAX_ROW_BYTES} bytes").into());
        }
        Ok((!bytes.is_empty()).then(|| Box::new(Lines { bytes, first_line }) as _))
    };
    std::iter::from_fn(move || next().transpose())
}

impl Chunk for Lines {
    fn visit(&self, visitor: &mut dyn Visitor) -> Result<(), Failure> {
        let text = std::str::from_utf8(&self.bytes).map_err(|error| {
            let line = self.first_line + memchr::memchr_iter(b'\n', &self.bytes[..error.valid_up_to()]).count() as u64;
            format!("line {line}: the text is not UTF-8")
        })?;
        for (row, line) in
            text.lines().map(|row| row.trim_start_matches('\u{FEFF}').trim_ascii()).zip(self.first_line..)
        {
            if row.is_empty() {
                continue;
            }
            let (mut json, mut taken) = (serde_json::Deserializer::from_str(row), Ok(()));
            let visited = visit_members(&mut json, |field, value| {
                if taken.is_ok() {
                    taken = visitor.cell(field, Cell::Json(value));
                }
            });
            if let Err(error) = visited.and_then(|()| json.end()) {
                let cause = error.to_string();
                let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
                return Err(format!(
                    "line {line}, character {}: {cause:.100}. Each line must be one JSON object",
                    error.column()
                )
                .into());
            }
            taken.map_err(|cause| format!("line {line}: {cause}"))?;
            visitor.end_row(line);
        }
        Ok(())
    }
}
