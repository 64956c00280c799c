//! Prints the median times of seven queries on segments and on Parquet: `cargo run --release --example benchmark`.

#[path = "../benches/baseball/suite.rs"]
mod suite;

use std::time::{Duration, Instant};

#[tokio::main]
async fn main() -> datafusion::error::Result<()> {
    let engines = suite::Engines::new().await?;
    let mut product = 1.0;
    println!("| Query | Segments, ms | Parquet, ms | Speed-up |\n|---|---|---|---|");
    for (name, sql) in suite::QUERIES {
        let (mut times, mut rows, started) = ([Vec::new(), Vec::new()], [0; 2], Instant::now());
        // The engines take turns, so that both meet the same noise.
        while times[0].len() < 5 || started.elapsed() < Duration::from_secs(1) {
            for (engine, (_, session)) in engines.sessions.iter().enumerate() {
                let start = Instant::now();
                rows[engine] = suite::run(session, sql).await?;
                times[engine].push(start.elapsed());
            }
        }
        assert_eq!(rows[0], rows[1], "{name}");
        let [ours, parquet] = times.map(|mut times| {
            times.sort();
            times[times.len() / 2].as_secs_f64() * 1000.0
        });
        product *= parquet / ours;
        println!("| {name} | {ours:.2} | {parquet:.2} | {:.1}x |", parquet / ours);
    }
    println!("| geometric mean | | | {:.1}x |", f64::powf(product, 1.0 / suite::QUERIES.len() as f64));
    Ok(())
}
