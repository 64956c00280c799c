//! Decodes every type, layout and codec, beside the `parquet` crate reading the same column with the same codec.
//!
//! Both start from open metadata and bytes in memory. Parquet uses a dictionary where the Pinot column has one.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::file::properties::WriterProperties;
use pinot_segment::{BLOCK_ROWS, ColumnMetadata, PinotType, SegmentReader};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CASES: [&str; 6] =
    ["matrix-1.5.1", "delta-codecs", "clp-1.5.1", "clp-v2", "long-segment", "no-forward-index-1.5.1"];

/// The least time of many runs, in nanoseconds for each row.
fn time(read: impl Fn() -> usize) -> f64 {
    let (started, mut best) = (Instant::now(), f64::INFINITY);
    while started.elapsed() < Duration::from_millis(15) {
        let start = Instant::now();
        let rows = read();
        best = best.min(start.elapsed().as_nanos() as f64 / rows as f64);
    }
    best
}

fn parquet_like(column: &ColumnMetadata, codec: &str, batches: &[RecordBatch]) -> bytes::Bytes {
    let properties = WriterProperties::builder().set_dictionary_enabled(column.is_dictionary_encoded);
    let properties = match codec {
        "SNAPPY" => properties.set_compression(Compression::SNAPPY),
        "ZSTANDARD" | "CLP" => properties.set_compression(Compression::ZSTD(Default::default())),
        "GZIP" => properties.set_compression(Compression::GZIP(Default::default())),
        "LZ4" => properties.set_compression(Compression::LZ4_RAW),
        "DELTA" | "DELTADELTA" => {
            properties.set_compression(Compression::LZ4_RAW).set_encoding(Encoding::DELTA_BINARY_PACKED)
        }
        _ => properties,
    };
    let mut writer = ArrowWriter::try_new(Vec::new(), batches[0].schema(), Some(properties.build())).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap().into()
}

fn main() {
    let mut results = std::collections::BTreeMap::<(String, &str), Vec<(f64, f64)>>::new();
    for case in CASES {
        let (folder, archive) =
            (tempfile::tempdir().unwrap(), format!("{}/../testdata/cases/{case}.tar.gz", env!("CARGO_MANIFEST_DIR")));
        tar::Archive::new(flate2::read::GzDecoder::new(std::fs::File::open(archive).unwrap())).unpack(&folder).unwrap();
        let segment = SegmentReader::open(folder.path().join("data/sample_OFFLINE/sample_0")).unwrap();
        for column in &segment.metadata().columns {
            let value_type = if column.data_type == PinotType::BigDecimal {
                DataType::Decimal128(38, 8)
            } else {
                column.value_type()
            };
            let schema =
                Arc::new(Schema::new(vec![Field::new(&column.name, column.arrow_type_with(value_type), true)]));
            let ours = || segment.batches_of(Arc::clone(&schema)).unwrap().map(Result::unwrap);
            let codec = segment.column(&column.name).unwrap().encoding().unwrap();
            let file = parquet_like(column, codec, &ours().collect::<Vec<_>>());
            let metadata = ArrowReaderMetadata::load(&file, Default::default()).unwrap();
            let parquet = || {
                ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata.clone())
                    .with_batch_size(BLOCK_ROWS as usize)
                    .build()
                    .unwrap()
            };
            let times = (
                time(|| ours().map(|batch| batch.num_rows()).sum()),
                time(|| parquet().map(|batch| batch.unwrap().num_rows()).sum()),
            );
            let kind = format!("{}{}", column.data_type, if column.is_single_value { "" } else { " list" });
            results.entry((kind, codec)).or_default().push(times);
        }
    }
    println!(
        "| Type | Encoding | Columns | Ours, ns a row | Parquet, ns a row | Speed-up |\n|---|---|---|---|---|---|"
    );
    for ((kind, codec), times) in results {
        let mean = |pick: fn(&(f64, f64)) -> f64| {
            (times.iter().map(|times| pick(times).ln()).sum::<f64>() / times.len() as f64).exp()
        };
        let (ours, parquet) = (mean(|times| times.0), mean(|times| times.1));
        println!("| {kind} | {codec} | {} | {ours:.1} | {parquet:.1} | {:.2}x |", times.len(), parquet / ours);
    }
}
