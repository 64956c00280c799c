use std::io::Read;
use std::sync::Arc;

use csv::{ErrorKind, ReaderBuilder, StringRecord};

use super::cells::{CHUNK_BYTES, Cell, Chunk, Failure, MAX_ROW_BYTES, Visitor};
use super::quotes::StrictQuotes;

/// A row that is added after the file. An unclosed quote would swallow it, as it silently does every row after itself.
const LAST_ROW: &str = "\u{1}end of the file\u{1}";

struct Records {
    header: Arc<[String]>,
    /// The fields of every row, one after another.
    fields: StringRecord,
    lines: Vec<u64>,
}

fn describe(error: csv::Error) -> Failure {
    match error.kind() {
        ErrorKind::Utf8 { pos: Some(position), .. } => {
            format!("line {}: the text is not UTF-8", position.line()).into()
        }
        _ => error.into(),
    }
}

fn check_header(header: &[String]) -> Result<(), Failure> {
    let other_delimiter =
        header.iter().flat_map(|name| name.matches([';', '\t', '|'])).next().filter(|_| header.len() == 1);
    let mut names = foldhash::HashSet::default();
    match (other_delimiter, header.iter().position(|name| name.is_empty() || !names.insert(name))) {
        _ if header.iter().any(|name| name.contains('\0')) => Err("line 1: the text is not UTF-8".into()),
        (Some(delimiter), _) => {
            Err(format!("line 1: the fields seem to be separated by {delimiter:?}: say so with --delimiter").into())
        }
        (_, Some(at)) => {
            Err(format!("line 1 must name each column once, but field {} is {:?}", at + 1, header[at]).into())
        }
        _ => Ok(()),
    }
}

pub(super) fn chunks(
    input: impl Read + Send,
    delimiter: u8,
) -> Result<impl Iterator<Item = Result<Box<dyn Chunk>, Failure>> + Send, Failure> {
    let input = StrictQuotes::new(input, delimiter)
        .chain(std::io::Cursor::new(format!("\n{LAST_ROW}")))
        .take(MAX_ROW_BYTES as u64);
    let mut reader =
        ReaderBuilder::new().delimiter(delimiter).flexible(true).buffer_capacity(64 << 10).from_reader(input);
    let header: Arc<[String]> = reader.headers().map_err(describe)?.iter().map(|name| name.trim().to_owned()).collect();
    check_header(&header)?;
    let (mut record, mut has_ended) = (StringRecord::new(), header.last().is_some_and(|name| name == LAST_ROW));
    let mut next = move || {
        let mut chunk = Records { header: Arc::clone(&header), fields: StringRecord::new(), lines: Vec::new() };
        while !has_ended && chunk.fields.as_slice().len() + 8 * chunk.fields.len() < CHUNK_BYTES {
            reader.get_mut().set_limit(MAX_ROW_BYTES as u64);
            has_ended = true;
            let is_row = reader.read_record(&mut record).map_err(describe)?;
            // The reader counts a line once it has read its end, which for CRLF is at the start of the next row.
            let line = reader.position().line()
                - record.as_slice().matches('\n').count() as u64
                - u64::from(reader.position().line() > 1);
            let line = line.max(record.position().map_or(0, csv::Position::line));
            match record.as_slice() {
                LAST_ROW => break,
                all if !is_row || all.ends_with(LAST_ROW) || reader.get_ref().limit() == 0 => {
                    return Err(format!(
                        "line {}: a quote is never closed",
                        record.position().map_or(1, csv::Position::line)
                    )
                    .into());
                }
                all if record.len() == 1 && header.len() > 1 && all.trim().is_empty() => {
                    has_ended = false;
                    continue;
                }
                _ if record.len() != header.len() => {
                    return Err(format!(
                        "line {line} has {} fields, but the header on line 1 has {}",
                        record.len(),
                        header.len()
                    )
                    .into());
                }
                _ => has_ended = false,
            }
            chunk.fields.extend(&record);
            chunk.lines.push(line);
        }
        Ok((!chunk.lines.is_empty()).then(|| Box::new(chunk) as _))
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

impl Chunk for Records {
    fn visit(&self, visitor: &mut dyn Visitor) -> Result<(), Failure> {
        let mut fields = self.fields.iter();
        for &line in &self.lines {
            for (name, text) in self.header.iter().zip(&mut fields) {
                visitor.cell(name, Cell::Plain(text)).map_err(|cause| format!("line {line}: {cause}"))?;
            }
            visitor.end_row(line);
        }
        Ok(())
    }
}
