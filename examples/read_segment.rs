//! Reads one segment without SQL: `cargo run --example read_segment [SEGMENT]`.

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion_pinot::pinot_segment::SegmentReader;

const DEFAULT_SEGMENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/baseballStats_OFFLINE/baseballStats_0");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let segment = SegmentReader::open(std::env::args_os().nth(1).unwrap_or(DEFAULT_SEGMENT.into()))?;
    let metadata = segment.metadata();
    println!("{} of table {}: {} rows", metadata.name, metadata.table_name, metadata.total_docs);
    for column in &metadata.columns {
        let encoding =
            if column.is_dictionary_encoded { format!("{} distinct values", column.cardinality) } else { "raw".into() };
        println!("  {:<26}{:<12}{encoding}", column.name, column.data_type.to_string());
    }
    if let Some(batch) = segment.batches()?.next().transpose()? {
        let columns: Vec<usize> = (0..batch.num_columns().min(8)).collect();
        println!("{}", pretty_format_batches(&[batch.project(&columns)?.slice(0, batch.num_rows().min(5))])?);
    }
    Ok(())
}
