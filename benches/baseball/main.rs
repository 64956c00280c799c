//! The queries of `suite`, on segments and on Parquet.
#![allow(missing_docs, clippy::unwrap_used)]

mod suite;

use criterion::{Criterion, criterion_group, criterion_main};

fn queries(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let engines = runtime.block_on(suite::Engines::new()).unwrap();
    for (name, sql) in suite::QUERIES {
        let mut group = criterion.benchmark_group(name);
        for (engine, session) in &engines.sessions {
            group.bench_function(*engine, |bencher| {
                bencher.iter(|| runtime.block_on(suite::run(session, sql)).unwrap())
            });
        }
    }
}

criterion_group!(benches, queries);
criterion_main!(benches);
