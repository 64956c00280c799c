//! The innermost loops, each beside the plain way of doing the same.
#![allow(missing_docs, clippy::unwrap_used)]

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use datafusion::arrow::array::{AsArray, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use pinot_segment::{BLOCK_ROWS, ColumnCursor, IdSet, PackedInts, Rows, SegmentReader};
use rand::prelude::*;

const ROWS: usize = BLOCK_ROWS as usize;

fn unpack(criterion: &mut Criterion) {
    let mut rng = StdRng::seed_from_u64(0);
    let (data, mut out) = ((0..4 * ROWS).map(|_| rng.random::<u8>()).collect(), vec![0; ROWS]);
    let mut group = criterion.benchmark_group("unpack");
    group.throughput(Throughput::Elements(ROWS as u64));
    for width in [1, 7, 13, 20, 31] {
        let packed = PackedInts::new(&data, 0, ROWS, width).unwrap();
        group.bench_function(format!("{width} bits/vector"), |bencher| {
            bencher.iter(|| packed.unpack(0, black_box(&mut out)))
        });
        group.bench_function(format!("{width} bits/scalar"), |bencher| {
            bencher.iter(|| {
                black_box(&mut out).iter_mut().enumerate().for_each(|(index, value)| *value = packed.get(index))
            });
        });
    }
}

fn match_ids(criterion: &mut Criterion) {
    let mut rng = StdRng::seed_from_u64(0);
    let ids: Vec<u32> = (0..ROWS).map(|_| rng.random_range(0..1000)).collect();
    let mut group = criterion.benchmark_group("match_ids");
    group.throughput(Throughput::Elements(ROWS as u64));
    for ranges in [1, 6, 7] {
        let set = IdSet::new((0..ranges).map(|range| 100 * range..100 * range + 10), 1000);
        group.bench_function(format!("{ranges} ranges"), |bencher| {
            bencher.iter(|| set.keep_matches(ids.as_chunks().0, black_box(&mut [u64::MAX; ROWS / 64])))
        });
    }
}

fn raw_text(criterion: &mut Criterion) {
    let segment =
        SegmentReader::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/baseballStats_OFFLINE/baseballStats_0"))
            .unwrap();
    let column = segment.column("playerID").unwrap();
    let read =
        |data_type| ColumnCursor::new(Arc::clone(&column)).read(&Rows::Range(0..BLOCK_ROWS), &data_type).unwrap();

    let text = read(DataType::Utf8).as_string::<i32>().values().to_vec();
    let (block, mut out) = (lz4_flex::block::compress(&text), vec![0; text.len()]);
    let mut group = criterion.benchmark_group("lz4");
    group.throughput(Throughput::Bytes(text.len() as u64));
    group.bench_function("one block", |bencher| {
        bencher.iter(|| lz4_flex::block::decompress_into(&block, &mut out).unwrap())
    });
    group.bench_function("column to Utf8", |bencher| bencher.iter(|| read(DataType::Utf8)));
    drop(group);

    let (views, buffers, _) = read(DataType::Utf8View).as_string_view().clone().into_parts();
    let mut group = criterion.benchmark_group("string_views");
    group.throughput(Throughput::Elements(ROWS as u64));
    group.bench_function("whole read", |bencher| bencher.iter(|| read(DataType::Utf8View)));
    group.bench_function("arrow's check alone", |bencher| {
        bencher.iter(|| StringViewArray::try_new(views.clone(), buffers.clone(), None).unwrap())
    });
}

criterion_group!(benches, unpack, match_ids, raw_text);
criterion_main!(benches);
