//! One task's segments, as the rows of a batch.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, BinaryBuilder, RecordBatch, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use pinot_segment::DocSet;
use roaring::RoaringBitmap;

use crate::PinotError;
use crate::discovery::Finder;
use crate::snapshot::TableSegment;

pub(super) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("segment", DataType::Utf8, false),
        // A Roaring bitmap, or NULL for all rows.
        Field::new("visible", DataType::Binary, true),
        Field::new("note", DataType::Utf8, false),
    ]))
});

/// A segment's rows, and what else the client had to say of them.
pub(crate) struct Assigned {
    pub(crate) segment: Arc<TableSegment>,
    pub(crate) note: String,
}

fn pack(docs: &DocSet) -> Result<Vec<u8>> {
    let mut bitmap = RoaringBitmap::from_lsb0_bytes(docs.window().start, &docs.clone().into_bits().sliced());
    bitmap.optimize();
    let mut bytes = Vec::with_capacity(bitmap.serialized_size());
    bitmap.serialize_into(&mut bytes)?;
    Ok(bytes)
}

fn unpack(bytes: &[u8], total_docs: u32) -> std::io::Result<DocSet> {
    let (bitmap, mut docs) = (RoaringBitmap::deserialize_from(bytes)?, DocSet::empty(0..total_docs));
    let mut runs = bitmap.iter();
    while let Some(run) = runs.next_range() {
        docs.insert_range(*run.start()..run.end().saturating_add(1));
    }
    Ok(docs)
}

pub(crate) fn descriptors<'a>(segments: impl Iterator<Item = (&'a TableSegment, &'a str)>) -> Result<RecordBatch> {
    let (mut described, mut visible, mut notes) = (StringBuilder::new(), BinaryBuilder::new(), StringBuilder::new());
    for (segment, note) in segments {
        described.append_value(segment.segment.descriptor()?);
        visible.append_option(segment.visible.as_deref().map(pack).transpose()?);
        notes.append_value(note);
    }
    let columns: Vec<ArrayRef> =
        vec![Arc::new(described.finish()), Arc::new(visible.finish()), Arc::new(notes.finish())];
    Ok(RecordBatch::try_new(Arc::clone(&SCHEMA), columns)?)
}

/// It blocks.
pub(super) fn find(batches: &[RecordBatch], finder: &Finder) -> Result<Vec<Assigned>, PinotError> {
    let mut assigned: Vec<Assigned> = Vec::new();
    for batch in batches {
        let (described, notes) = (batch.column(0).as_string::<i32>(), batch.column(2).as_string::<i32>());
        for (row, visible) in batch.column(1).as_binary::<i32>().iter().enumerate() {
            // Pieces of one segment share its download.
            let segment = match assigned.last().filter(|_| row > 0 && described.value(row) == described.value(row - 1))
            {
                Some(last) => Arc::clone(&last.segment.segment),
                None => finder.find(described.value(row))?,
            };
            let visible = visible.map(|bytes| unpack(bytes, segment.total_docs)).transpose();
            let visible = visible.map_err(PinotError::io(segment.location()))?;
            assigned.push(Assigned {
                segment: Arc::new(TableSegment::new(segment, visible)),
                note: notes.value(row).to_owned(),
            });
        }
    }
    Ok(assigned)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn visible_rows_survive_the_trip() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..50 {
            let (total, share) = (rng.random_range(1..200_000), rng.random::<f64>().powi(3));
            let (start, mut expected) = (rng.random_range(0..total) * rng.random_range(0..2), DocSet::empty(0..total));
            let mut docs = DocSet::empty(start..total);
            (start..total).filter(|_| rng.random_bool(share)).for_each(|doc| docs.insert(doc));
            docs.insert_range(total / 2..total);
            expected.unite(&docs);
            assert_eq!(unpack(&pack(&docs).unwrap(), total).unwrap(), expected);
        }
    }
}
