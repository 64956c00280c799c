//! Results as a table of text. Arrow prints the same, several times more slowly.

use std::io::Write;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion_pinot::printable_lines;
use futures::{Stream, TryStreamExt};

use crate::Result;

/// A table's column widths depend on all its rows, so a long result is printed as several tables of this many.
const ROWS_PER_TABLE: usize = 10_000;

/// A column's name, and then its cells.
struct Column {
    text: String,
    ends: Vec<usize>,
    width: usize,
}

fn width(line: &str) -> usize {
    if line.is_ascii() { line.len() } else { console::measure_text_width(line) }
}

impl Column {
    fn of(page: &[RecordBatch], at: usize, is_terminal: bool) -> Result<Self> {
        let options = FormatOptions::new().with_null("NULL");
        let mut text = page[0].schema().field(at).name().clone();
        let mut ends = vec![0];
        let mut end_cell = |text: &mut String| {
            if is_terminal {
                let cell = text.split_off(ends[ends.len() - 1]);
                text.push_str(&printable_lines(&cell));
            }
            ends.push(text.len());
        };
        end_cell(&mut text);
        for batch in page {
            let formatter = ArrayFormatter::try_new(batch.column(at), &options)?;
            for row in 0..batch.num_rows() {
                formatter.value(row).write(&mut text)?;
                end_cell(&mut text);
            }
        }
        let lines = ends.windows(2).flat_map(|ends| text[ends[0]..ends[1]].split('\n'));
        Ok(Self { width: lines.map(width).max().unwrap_or(0).max(1), text, ends })
    }
}

fn render(page: &[RecordBatch], is_terminal: bool) -> Result<String> {
    let columns = (0..page[0].num_columns()).map(|at| Column::of(page, at, is_terminal)).collect::<Result<Vec<_>>>()?;
    let rule = columns.iter().fold("+".to_owned(), |rule, column| rule + &"-".repeat(column.width + 2) + "+") + "\n";
    let (mut out, mut cells, spaces) = (rule.clone(), Vec::new(), " ".repeat(rule.len()));
    for row in 0..=page.iter().map(RecordBatch::num_rows).sum() {
        cells.clear();
        cells.extend(columns.iter().map(|column| Some(&column.text[column.ends[row]..column.ends[row + 1]])));
        while cells.iter().any(Option::is_some) {
            for (rest, column) in cells.iter_mut().zip(&columns) {
                let text = rest.take().unwrap_or_default();
                let line = text.split_once('\n').inspect(|(_, more)| *rest = Some(more)).map_or(text, |(line, _)| line);
                out.extend(["| ", line, &spaces[..=column.width - width(line)]]);
            }
            out += "|\n";
        }
        out += if row == 0 { &rule } else { "" };
    }
    Ok(out + &rule)
}

/// There must be at least one batch, which may have no rows.
pub async fn write(
    sink: &mut impl Write,
    mut batches: impl Stream<Item = datafusion::common::Result<RecordBatch>> + Unpin,
    is_terminal: bool,
) -> Result<()> {
    let (mut page, mut rows, mut is_first) = (Vec::new(), 0, true);
    loop {
        let batch = batches.try_next().await?;
        let is_last = batch.is_none();
        rows += batch.as_ref().map_or(0, RecordBatch::num_rows);
        page.extend(batch);
        if rows >= ROWS_PER_TABLE || (is_last && (rows > 0 || is_first)) {
            sink.write_all(render(&page, is_terminal)?.as_bytes())?;
            (page, rows, is_first) = (Vec::new(), 0, false);
        }
        if is_last {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, Int32Array, StringArray};
    use datafusion::arrow::util::pretty::pretty_format_batches_with_options;

    use super::*;

    #[test]
    fn on_a_terminal_it_escapes_control_characters_and_keeps_its_columns() {
        let texts: ArrayRef = Arc::new(StringArray::from(vec!["a\r\nb"]));
        let batch = RecordBatch::try_from_iter([("\x07", texts)]).unwrap();
        assert_eq!(
            render(&[batch], true).unwrap(),
            "+-------+\n| \\u{7} |\n+-------+\n| a\\r   |\n| b     |\n+-------+\n"
        );
    }

    #[test]
    fn it_prints_what_arrow_does() {
        let texts: ArrayRef = Arc::new(StringArray::from(vec![Some("字é"), None, Some("two\nlong lines\n"), Some("")]));
        let batch =
            RecordBatch::try_from_iter([("t", texts), ("number", Arc::new(Int32Array::from(vec![1, -2, 3, 4])))])
                .unwrap();
        for page in [vec![batch.clone(), batch.slice(1, 2)], vec![batch.slice(0, 0)]] {
            let expected = pretty_format_batches_with_options(&page, &FormatOptions::new().with_null("NULL")).unwrap();
            assert_eq!(render(&page, false).unwrap(), format!("{expected}\n"));
        }
    }
}
