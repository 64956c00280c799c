//! Heap use, measured by a counting allocator, and DataFusion's memory pool.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use datafusion_pinot::PinotCatalog;
use futures::TryStreamExt;

use crate::support::{assert_mentions, config, explain_analyze, rows, session, session_in, testdata};

thread_local! {
    /// The bytes that this thread holds, and the most that it has held. Other tests run on other threads.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

fn count(bytes: isize) {
    let _ = HELD.try_with(|held| {
        let (now, peak) = held.get();
        held.set((now + bytes, peak.max(now + bytes)));
    });
}

// SAFETY: every call goes to the system allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The most heap that scanning every column of the first partition takes.
async fn peak_of_scan(table: &str) -> (usize, isize) {
    let session = session(PinotCatalog::builder().filesystem(testdata()).with_strict_partitions(true), false);
    let plan = session.sql(&format!("SELECT * FROM {table}")).await.unwrap().create_physical_plan().await.unwrap();
    let context = session.context().task_ctx();
    HELD.set((0, 0));
    let rows =
        plan.execute(0, context).unwrap().try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) }).await;
    (rows.unwrap(), HELD.get().1)
}

#[tokio::test]
async fn a_full_scans_heap_does_not_grow_with_the_segment() {
    let ((small_rows, small), (large_rows, large)) =
        (peak_of_scan("baseballStatsSplit").await, peak_of_scan("baseballStats").await);
    assert!(large_rows > 3 * small_rows && small > 0);
    // The rows take 14 MB as arrays. Only the decoded dictionaries, which have a limit, are larger.
    assert!(
        large < 3 << 20 && large < small * 3 / 2,
        "{small} bytes for {small_rows} rows, but {large} for {large_rows}"
    );
}

#[tokio::test]
async fn an_aggregate_that_outgrows_the_memory_pool_hands_back_to_datafusion() {
    let catalog = PinotCatalog::builder().filesystem(testdata());
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(3 << 20))).build_arc().unwrap();
    let context = SessionContext::new_with_config_rt(config().with_batch_size(1024), runtime);
    let limited = session_in(context, catalog.clone(), true);
    let sql = "SELECT COUNT(*), SUM(h * h) FROM (SELECT playerID, yearID, teamID, SUM(hits) h FROM baseballStatsSplit GROUP BY 1, 2, 3)";
    assert_eq!(rows(&limited, sql).await.unwrap(), rows(&session(catalog, false), sql).await.unwrap());
    assert_mentions(&explain_analyze(&limited, sql).await, &["handed_back=1"]);
}
