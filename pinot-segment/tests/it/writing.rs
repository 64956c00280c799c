//! The writer's promises to its caller. `tools/write_check.py` has Pinot judge the bytes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Float64Array, Int32Array, RecordBatch, StringArray};
use pinot_segment::{
    BufferLimits, BufferedWriter, ColumnSpec, Compression, PinotType, SegmentReader, SegmentSpec, Staging,
};
use rand::prelude::*;
use tempfile::TempDir;

use crate::assert_mentions;

const CHILD_FOLDER: &str = "PINOT_WRITER_CHILD_FOLDER";

fn numbers(values: impl IntoIterator<Item = i32>) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from_iter_values(values)) as ArrayRef)]).unwrap()
}

fn writer(folder: &Path, limits: BufferLimits) -> BufferedWriter {
    BufferedWriter::new(SegmentSpec::for_schema("t", &numbers([]).schema()).unwrap(), folder, limits).unwrap()
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')).map(|entry| entry.path()).collect()
}

fn stored(folder: &Path) -> Vec<i32> {
    let read = |segment| SegmentReader::open(segment).unwrap().read_int_column("n").unwrap();
    let mut values: Vec<i32> = segments(folder).into_iter().flat_map(read).collect();
    values.sort_unstable();
    values
}

#[test]
fn every_codec_reads_back_and_a_segment_is_never_replaced() {
    use Compression::*;
    let mut random = StdRng::seed_from_u64(1);
    let values: Vec<i32> = (0..5000).map(|_| random.random_range(-900..900)).collect();
    let texts: Vec<String> = values.iter().map(|value| "é".repeat(value.unsigned_abs() as usize % 9)).collect();
    let columns: [(_, ArrayRef); 2] =
        [("n", Arc::new(Int32Array::from(values.clone()))), ("s", Arc::new(StringArray::from(texts.clone())))];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    for raw in [None, Some(PassThrough), Some(Snappy), Some(Zstandard), Some(Lz4), Some(Gzip)] {
        let mut columns = vec![ColumnSpec::new("n", PinotType::Int), ColumnSpec::new("s", PinotType::String)];
        columns.iter_mut().for_each(|column| (column.raw, column.inverted, column.range) = (raw, true, true));
        let (folder, spec) = (TempDir::new().unwrap(), SegmentSpec::new("t", columns).unwrap());
        let write = || Staging::new(&folder)?.write(&spec, &[spec.check(&batch)?], "a")?.publish();
        let reader = SegmentReader::open(write().unwrap()).unwrap();
        assert_eq!(reader.read_int_column("n").unwrap(), values);
        assert_eq!(reader.read_string_column("s").unwrap(), texts);
        assert!(write().is_err());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn a_value_that_would_change_is_refused() {
    let mut short = ColumnSpec::new("short", PinotType::String);
    short.max_length = 2;
    let columns = vec![short, ColumnSpec::new("whole", PinotType::Int), ColumnSpec::new("real", PinotType::Double)];
    let spec = SegmentSpec::new("t", columns).unwrap();
    let cases: [(_, ArrayRef); 5] = [
        ("short", Arc::new(StringArray::from(vec!["abc"]))),
        ("short", Arc::new(StringArray::from(vec!["\0"]))),
        ("whole", Arc::new(Float64Array::from(vec![1.5]))),
        ("whole", Arc::new(StringArray::from(vec!["2147483648"]))),
        ("real", Arc::new(Float64Array::from(vec![f64::NAN]))),
    ];
    for (name, values) in cases {
        assert_mentions(spec.check(&RecordBatch::try_from_iter([(name, values)]).unwrap()).unwrap_err(), &[name]);
    }
}

#[test]
fn a_segment_ends_at_a_row_count_or_after_an_interval() {
    let folder = TempDir::new().unwrap();
    let counted = writer(folder.path(), BufferLimits { rows: 100, ..BufferLimits::default() });
    counted.write(&numbers(0..249)).unwrap();
    counted.write_structs(&[std::collections::BTreeMap::from([("n", 249)])]).unwrap();
    assert_eq!(counted.close().unwrap().len(), 3);

    let timed = writer(folder.path(), BufferLimits { interval: Some(Duration::from_millis(10)), ..Default::default() });
    timed.write(&numbers([250])).unwrap();
    let started = Instant::now();
    while segments(folder.path()).len() < 4 && started.elapsed() < Duration::from_secs(30) {
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(stored(folder.path()), Vec::from_iter(0..251));
}

#[test]
fn a_background_failure_hands_the_rows_back() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("t_OFFLINE");
    let writer = writer(&folder, BufferLimits::default());
    fs::remove_dir_all(&folder).and_then(|()| fs::write(&folder, "in the way")).unwrap();
    writer.write(&numbers(0..10)).unwrap();
    let failure = writer.flush().unwrap_err();
    fs::remove_file(&folder).unwrap();
    failure.unwritten.iter().for_each(|rows| writer.write(rows).unwrap());
    writer.close().unwrap();
    assert_eq!(stored(&folder), Vec::from_iter(0..10));
}

#[test]
fn a_killed_writer_keeps_every_flushed_row_once() {
    if let Some(folder) = std::env::var_os(CHILD_FOLDER) {
        let writer = writer(folder.as_ref(), BufferLimits { rows: 70, ..BufferLimits::default() });
        for end in (100..100_000).step_by(100) {
            writer.write(&numbers(end - 100..end)).unwrap();
            writer.flush().unwrap();
            println!("\nflushed {end}");
        }
        return;
    }
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..10 {
        let folder = TempDir::new().unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["a_killed_writer", "--nocapture"]).env(CHILD_FOLDER, folder.path()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let mut reports = lines.filter_map(|line| line.strip_prefix("flushed ")?.parse::<usize>().ok());
        let first = reports.next().unwrap();
        std::thread::sleep(Duration::from_micros(random.random_range(0..40_000)));
        child.kill().and_then(|()| child.wait()).unwrap();
        let (flushed, values) = (reports.last().unwrap_or(first), stored(folder.path()));
        assert!(values.len() >= flushed && values.iter().copied().eq(0..values.len() as i32), "{flushed}");
    }
}

#[test]
fn segments_are_published_all_or_none() {
    let folder = TempDir::new().unwrap();
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from(vec![1])) as ArrayRef)]).unwrap();
    let (spec, staging) = (SegmentSpec::for_schema("t", &batch.schema()).unwrap(), Staging::new(&folder).unwrap());
    let stage = |label| staging.write(&spec, &[spec.check(&batch).unwrap()], label).unwrap();
    let entries = || {
        fs::read_dir(&folder)
            .unwrap()
            .flatten()
            .filter(|entry| !entry.file_name().to_string_lossy().ends_with(".tmp"))
            .count()
    };

    let lost = stage("b");
    fs::remove_dir_all(lost.path()).unwrap();
    assert!(staging.publish(vec![stage("a"), lost]).is_err());
    assert_eq!(entries(), 0);

    assert_eq!(staging.publish(vec![stage("a"), stage("b")]).unwrap().len(), 2);
    assert_mentions(staging.publish(vec![stage("c"), stage("a")]).unwrap_err(), &["already"]);
    assert_eq!(entries(), 2);
}
