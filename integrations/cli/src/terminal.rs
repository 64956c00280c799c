//! Tables that fit a terminal.

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use datafusion_pinot::printable;

/// A cell is never cut shorter than this to make room for other columns.
const MIN_CUT_WIDTH: usize = 14;
const GAP: &str = " │ ";
const ELLIPSIS: &str = "…";

pub struct Column {
    pub name: String,
    pub is_number: bool,
    pub cells: Vec<String>,
}

/// The height and width of the terminal on standard output, if it is one.
pub fn size() -> Option<(usize, usize)> {
    console::Term::stdout().size_checked().map(|(rows, columns)| (rows.into(), columns.into()))
}

/// The lines of a table of at most `width` cells across, and how many of the last columns did not fit.
pub fn render(columns: Vec<Column>, width: usize) -> (String, usize) {
    let texts =
        |column: &Column| std::iter::once(&column.name).chain(&column.cells).map(|text| printable(text)).collect();
    let texts: Vec<Vec<String>> = columns.iter().map(texts).collect();
    let natural = |texts: &Vec<String>| texts.iter().map(|text| measure_text_width(text)).max().unwrap_or(0);
    // A number that is cut reads as another.
    let at_most =
        |limit: usize, (column, natural): (&Column, usize)| if column.is_number { natural } else { natural.min(limit) };
    let naturals: Vec<usize> = texts.iter().map(natural).collect();
    let widths = |count: usize, limit: usize| {
        columns
            .iter()
            .zip(naturals.iter().copied())
            .take(count)
            .map(|column| at_most(limit, column))
            .collect::<Vec<_>>()
    };
    let fits = |widths: &[usize]| widths.iter().map(|width| width + 3).sum::<usize>() <= width.saturating_add(3);
    let count = (2..=columns.len()).take_while(|&count| fits(&widths(count, MIN_CUT_WIDTH))).count() + 1;
    let longest = naturals.iter().copied().max().unwrap_or(0).min(width);
    let widths = widths(count, (1..=longest).rev().find(|&limit| fits(&widths(count, limit))).unwrap_or(1));

    let line = |row: usize| {
        let cells = columns.iter().zip(&texts).zip(&widths).map(|((column, texts), &width)| {
            let alignment = if column.is_number { Alignment::Right } else { Alignment::Left };
            let is_long = measure_text_width(&texts[row]) > width;
            let text = if is_long { truncate_str(&texts[row], width, ELLIPSIS) } else { texts[row].as_str().into() };
            pad_str(&text, width, alignment, None).into_owned()
        });
        cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    };
    let mut lines: Vec<String> = (0..texts.first().map_or(0, Vec::len)).map(line).collect();
    lines.insert(lines.len().min(1), widths.iter().map(|&width| "─".repeat(width)).collect::<Vec<_>>().join("─┼─"));
    (lines.join("\n"), columns.len().saturating_sub(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_fits_its_width_and_keeps_numbers_whole() {
        let column =
            |name: &str, is_number, cell: &str| Column { name: name.into(), is_number, cells: vec![cell.into()] };
        let columns = || {
            vec![
                column("n", true, "12345678901234567"),
                column("t", false, &"字\x1b".repeat(40)),
                column("u", false, "last one"),
            ]
        };
        let (text, hidden) = render(columns(), 40);
        assert!(text.lines().all(|line| measure_text_width(line) <= 40), "{text}");
        assert!(text.contains("12345678901234567 │ 字\\u{1b}") && hidden == 1, "{text}");
        assert_eq!(render(columns(), usize::MAX).1, 0);
    }
}
