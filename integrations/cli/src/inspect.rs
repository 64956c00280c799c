use std::collections::BTreeSet;

use clap::Args;
use datafusion_pinot::{ColumnFacts, SegmentFacts, TableReport, printable};
use indicatif::{HumanBytes, HumanCount};

use crate::Result;
use crate::output::Output;
use crate::source::Tables;
use crate::terminal::{self, Column};

const BAR_WIDTH: u64 = 20;

/// How each index is drawn. Any other takes the last.
const SHADES: [(&str, char); 4] =
    [("forward_index", '█'), ("dictionary", '▓'), ("inverted_index", '▒'), ("other", '░')];

/// Longer lists are for `--json`.
const MAX_SEGMENTS_SHOWN: usize = 20;
const MAX_BOUND_WIDTH: usize = 24;

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    tables: Tables,

    /// Show only this table; repeatable
    #[arg(long)]
    table: Vec<String>,

    /// Print every fact as JSON
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let (catalog, mut output) = (self.tables.catalog()?, Output::new(None, None)?);
        let names = if self.table.is_empty() { catalog.table_names()? } else { self.table };
        if names.is_empty() {
            return Err("no table was found".into());
        }
        let (mut reports, mut failures) = (Vec::new(), Vec::new());
        for name in names {
            match catalog.inspect(&name) {
                Ok(report) if self.json => reports.push(report),
                Ok(report) => output.line(format_args!("{}\n", describe(&report)))?,
                Err(error) => failures.push(error.to_string()),
            }
        }
        if self.json {
            output.line(format_args!("{{\"tables\": {}}}", serde_json::to_string_pretty(&reports)?))?;
        }
        if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
    }
}

fn time(millis: Option<i64>) -> String {
    let time = millis.and_then(chrono::DateTime::from_timestamp_millis);
    time.map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)).unwrap_or_default()
}

fn count(count: impl TryInto<u64>) -> String {
    count.try_into().map(|count| HumanCount(count).to_string()).unwrap_or_default()
}

fn column<T>(name: &str, is_number: bool, rows: &[T], cell: impl Fn(&T) -> String) -> Column {
    Column { name: name.to_owned(), is_number, cells: rows.iter().map(cell).collect() }
}

fn render(columns: Vec<Column>) -> String {
    match terminal::render(columns, terminal::size().map_or(usize::MAX, |(_, width)| width)) {
        (text, 0) => text,
        (text, _) => text + "\nWiden the terminal, or pass --json, for the other facts.",
    }
}

fn describe(report: &TableReport) -> String {
    let (read, left_out): (Vec<_>, Vec<_>) =
        report.segments.iter().partition(|segment| segment.left_out.is_none() || report.refusal.is_some());
    let stored: u64 = read.iter().filter_map(|segment| segment.stored_rows).map(u64::from).sum();
    let rows = report.rows.map_or_else(|| format!("{} stored", count(stored)), count);
    let mut heading = format!("{}: {rows} rows, {} segments, {}", report.table, read.len(), HumanBytes(report.bytes));
    if report.start_time.is_some() {
        heading += &format!(", from {} to {}", time(report.start_time), time(report.end_time));
    }
    let mut notes: Vec<String> = [heading].into_iter().chain(report.refusal.clone()).collect();
    let reason = |segment: &&SegmentFacts| {
        format!("Left out: {}: {}", segment.location, segment.left_out.as_deref().unwrap_or(""))
    };
    notes.extend(left_out.iter().take(MAX_SEGMENTS_SHOWN).map(reason));
    notes.extend(more(left_out.len()));
    notes.extend(report.columns.iter().filter_map(|column| Some(format!("Unreadable: {}", column.error.as_ref()?))));

    let shown = &read[..read.len().min(MAX_SEGMENTS_SHOWN)];
    let mut segments = vec![
        column("segment", false, shown, |segment| segment.segment.clone()),
        column("rows", true, shown, |segment| segment.stored_rows.map(count).unwrap_or_default()),
        column("visible", true, shown, |segment| count(segment.visible_rows)),
        column("size", true, shown, |segment| match segment.bytes {
            None if segment.is_consuming => "consuming".into(),
            bytes => bytes.map(|bytes| HumanBytes(bytes).to_string()).unwrap_or_default(),
        }),
        column("from", false, shown, |segment| time(segment.start_time)),
        column("to", false, shown, |segment| time(segment.end_time)),
    ];
    segments.retain(|column| column.cells.iter().any(|cell| !cell.is_empty()));
    let segments = [render(segments)].into_iter().chain(more(read.len())).collect::<Vec<_>>().join("\n");
    let notes = notes.iter().map(|note| printable(note)).collect::<Vec<_>>().join("\n");
    [notes, segments, describe_columns(report)].join("\n\n")
}

fn more(segments: usize) -> Option<String> {
    (segments > MAX_SEGMENTS_SHOWN).then(|| format!("… and {} more; --json lists them", segments - MAX_SEGMENTS_SHOWN))
}

/// A bar whose length is the column's share of `largest`, shaded by index.
fn bar(facts: &ColumnFacts, largest: u64) -> String {
    let (mut bar, mut bytes) = (Vec::new(), 0);
    for (index, shade) in SHADES {
        bytes = if index == "other" { facts.bytes } else { bytes + facts.index_bytes.get(index).unwrap_or(&0) };
        bar.resize((bytes * BAR_WIDTH).div_ceil(largest.max(1)) as usize, shade);
    }
    bar.resize(BAR_WIDTH as usize, ' ');
    bar.into_iter().collect()
}

fn describe_columns(report: &TableReport) -> String {
    let columns = &report.columns;
    let largest = columns.iter().map(|column| column.bytes).max().unwrap_or(0);
    let list = |items: &BTreeSet<&str>| items.iter().copied().collect::<Vec<_>>().join(", ");
    let bound = |bound: &Option<String>| {
        console::truncate_str(&printable(bound.as_deref().unwrap_or("")), MAX_BOUND_WIDTH, "…").into_owned()
    };
    let indexes = |facts: &ColumnFacts| {
        let sizes = facts
            .index_bytes
            .iter()
            .map(|(index, bytes)| format!("{} {}", index.trim_end_matches("_index"), HumanBytes(*bytes)));
        sizes.collect::<Vec<_>>().join(", ")
    };
    let values = render(vec![
        column("column", false, columns, |facts| facts.column.clone()),
        column("type", false, columns, |facts| {
            format!("{}{}", facts.data_type, if facts.is_multi_value { "[]" } else { "" })
        }),
        column("cardinality", true, columns, |facts| facts.cardinality.map(count).unwrap_or_default()),
        column("nulls", true, columns, |facts| count(facts.nulls)),
        column("min", false, columns, |facts| bound(&facts.min)),
        column("max", false, columns, |facts| bound(&facts.max)),
    ]);
    let mut by_size: Vec<&ColumnFacts> = columns.iter().collect();
    by_size.sort_by_key(|facts| std::cmp::Reverse(facts.bytes));
    let costs = render(vec![
        column("column", false, &by_size, |facts| facts.column.clone()),
        column("size", true, &by_size, |facts| format!("{} {}", HumanBytes(facts.bytes), bar(facts, largest))),
        column("encoding", false, &by_size, |facts| format!("{} {}", list(&facts.encodings), list(&facts.codecs))),
        column("indexes", false, &by_size, |facts| indexes(facts)),
    ]);
    let legend = SHADES.map(|(index, shade)| format!("{shade} {}", index.trim_end_matches("_index"))).join("  ");
    let rest = report.bytes.saturating_sub(columns.iter().map(|column| column.bytes).sum());
    format!("{values}\n\n{costs}\n{legend}. Star-trees and metadata take {}.", HumanBytes(rest))
}
