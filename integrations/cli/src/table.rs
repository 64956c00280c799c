//! Results as a table of text. Arrow prints the same, several times more slowly.

use std::io::Write;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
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
    fn of(page: &[RecordBatch], at: usize) -> Result<Self> {
        let (mut text, options) = (page[0].schema().field(at).name().clone(), FormatOptions::new().with_null("NULL"));
        let mut ends = vec![0, text.len()];
        for batch in page {
            let formatter = ArrayFormatter::try_new(batch.column(at), &options)?;
            for row in 0..batch.num_rows() {
                formatter.value(row).write(&mut text)?;
                ends.push(text.len());
            }
        }
        let lines = ends.windows(2).flat_map(|ends| text[ends[0]..ends[1]].split('\n'));
        Ok(Self { width: lines.map(width).max().unwrap_or(0).max(1), text, ends })
    }
}

fn render(page: &[RecordBatch]) -> Result<String> {
    let columns = (0..page[0].num_columns()).map(|at| Column::of(page, at)).collect::<Result<Vec<_>>>()?;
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
) -> Result<()> {
    let (mut page, mut rows, mut is_first) = (Vec::new(), 0, true);
    loop {
        let batch = batches.try_next().await?;
        let is_last = batch.is_none();
        rows += batch.as_ref().map_or(0, RecordBatch::num_rows);
        page.extend(batch);
        if rows >= ROWS_PER_TABLE || (is_last && (rows > 0 || is_first)) {
            sink.write_all(render(&page)?.as_bytes())?;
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
    fn it_prints_what_arrow_does() {
        let texts: ArrayRef = Arc::new(StringArray::from(vec![Some("字é"), None, Some("two\nlong lines\n"), Some("")]));
        let batch =
            RecordBatch::try_from_iter([("t", texts), ("number", Arc::new(Int32Array::from(vec![1, -2, 3, 4])))])
                .unwrap();
        for page in [vec![batch.clone(), batch.slice(1, 2)], vec![batch.slice(0, 0)]] {
            let expected = pretty_format_batches_with_options(&page, &FormatOptions::new().with_null("NULL")).unwrap();
            assert_eq!(render(&page).unwrap(), format!("{expected}\n"));
        }
    }
}
