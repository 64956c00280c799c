//! Segments from rows that arrive a few at a time.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

use super::{CheckedRows, SegmentSpec, Staging};
use crate::error::{Error, Result, error};

/// A batch costs memory for each column, however few its rows, so small ones are joined this many at a time.
const SMALL_BATCHES: usize = 256;

/// When a [`BufferedWriter`] ends a segment: at whichever limit comes first.
#[derive(Debug, Clone, Copy)]
pub struct BufferLimits {
    /// The rows of a segment; by default 5 million.
    pub rows: usize,
    /// The memory that its rows take before they are encoded; by default 256 MiB.
    pub bytes: usize,
    /// The time since its first row; by default none.
    pub interval: Option<Duration>,
}

impl Default for BufferLimits {
    fn default() -> Self {
        Self { rows: 5_000_000, bytes: 256 << 20, interval: None }
    }
}

/// A failure of a [`BufferedWriter`], which stays usable.
#[derive(Debug)]
pub struct WriteFailure {
    /// The cause.
    pub error: Error,
    /// The rows that the writer had taken and has now given up, in order. They can be written again as they are. If
    /// the rows of this very call were at fault, it is empty, and none of them was taken.
    pub unwritten: Vec<RecordBatch>,
}

impl fmt::Display for WriteFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for WriteFailure {}

impl From<Error> for WriteFailure {
    fn from(error: Error) -> Self {
        Self { error, unwritten: Vec::new() }
    }
}

#[derive(Default)]
struct State {
    buffer: Vec<CheckedRows>,
    rows: usize,
    bytes: usize,
    since: Option<Instant>,
    /// Batches at the end of the buffer that have not been joined.
    loose: usize,
    /// The rows taken so far, how many of them must be written now, and how many are written or given up.
    taken: u64,
    demanded: u64,
    settled: u64,
    is_closing: bool,
    failure: Option<WriteFailure>,
    /// The number of failures so far, and the cause of the last.
    failures: Option<(u64, Error)>,
    segments: Vec<PathBuf>,
}

struct Shared {
    spec: SegmentSpec,
    limits: BufferLimits,
    state: Mutex<State>,
    changed: Condvar,
}

/// Collects rows, and writes a segment in the background whenever a [limit](BufferLimits) is reached.
///
/// It holds at most two segments' rows: while one is being written and the next is full, callers wait. Rows are durable
/// once [`flush`](Self::flush) or [`close`](Self::close) returns. Threads can share it. Dropping it closes it, with no
/// way to hear of a failure.
pub struct BufferedWriter {
    shared: Arc<Shared>,
    worker: Option<JoinHandle<()>>,
}

impl fmt::Debug for BufferedWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferedWriter").field("table", &self.shared.spec.table).finish_non_exhaustive()
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        test: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        self.changed.wait_while(state, test).unwrap_or_else(PoisonError::into_inner)
    }

    fn is_full(&self, state: &State) -> bool {
        state.rows >= self.limits.rows || state.bytes >= self.limits.bytes
    }

    /// The next segment's rows, once it is due, or `None` at the end.
    fn next_rows(&self) -> Option<Vec<CheckedRows>> {
        let mut state = self.lock();
        loop {
            let time_left =
                state.since.zip(self.limits.interval).map(|(since, interval)| interval.saturating_sub(since.elapsed()));
            if state.rows > 0
                && (self.is_full(&state) || state.demanded > state.settled || time_left == Some(Duration::ZERO))
            {
                (state.rows, state.bytes, state.loose, state.since) = (0, 0, 0, None);
                self.changed.notify_all();
                return Some(std::mem::take(&mut state.buffer));
            }
            if state.is_closing {
                return None;
            }
            state = self
                .changed
                .wait_timeout(state, time_left.unwrap_or(Duration::MAX))
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
    }

    fn work(&self, folder: &Path) {
        // The same rows can rightly come twice, in this process or another.
        let run = RandomState::new().hash_one(std::process::id()) as u32;
        for (rows, number) in std::iter::from_fn(|| self.next_rows()).zip(0_u64..) {
            let write = || Staging::new(folder)?.write(&self.spec, &rows, &format!("{run:08x}_{number:06}"))?.publish();
            let written = std::panic::catch_unwind(std::panic::AssertUnwindSafe(write));
            let mut state = self.lock();
            match written.unwrap_or_else(|_| Err(error!(InvalidRequest, "the segment writer panicked"))) {
                Ok(segment) => {
                    state.segments.push(segment);
                    state.settled += rows.iter().map(CheckedRows::len).sum::<usize>() as u64;
                }
                Err(error) => {
                    let unwritten =
                        rows.into_iter().chain(std::mem::take(&mut state.buffer)).map(|rows| rows.0).collect();
                    (state.rows, state.bytes, state.loose, state.since, state.settled) = (0, 0, 0, None, state.taken);
                    state.failures = Some((state.failures.as_ref().map_or(1, |(count, _)| count + 1), error.clone()));
                    state.failure = Some(WriteFailure { error, unwritten });
                }
            }
            self.changed.notify_all();
        }
    }
}

impl BufferedWriter {
    /// Adds segments to `folder`, such as `orders_OFFLINE`.
    pub fn new(spec: SegmentSpec, folder: impl Into<PathBuf>, limits: BufferLimits) -> Result<Self> {
        let (folder, limits) =
            (folder.into(), BufferLimits { rows: limits.rows.max(1), bytes: limits.bytes.max(1), ..limits });
        Staging::new(&folder)?;
        let shared = Arc::new(Shared { spec, limits, state: Mutex::default(), changed: Condvar::new() });
        let own = Arc::clone(&shared);
        let worker = std::thread::Builder::new().name("pinot-writer".into()).spawn(move || own.work(&folder))?;
        Ok(Self { shared, worker: Some(worker) })
    }

    /// Takes rows as [`SegmentSpec::check`] does. It waits while the buffer is full.
    pub fn write(&self, batch: &RecordBatch) -> Result<(), WriteFailure> {
        self.write_checked(self.shared.spec.check(batch)?)
    }

    fn write_checked(&self, mut rest: CheckedRows) -> Result<(), WriteFailure> {
        let (shared, row_bytes) = (&*self.shared, rest.byte_size().div_ceil(rest.len().max(1)).max(1));
        let mut state = shared.lock();
        while !rest.is_empty() {
            state = shared.wait_while(state, |state| shared.is_full(state) && state.failure.is_none());
            if let Some(mut failure) = state.failure.take() {
                failure.unwritten.push(rest.0);
                return Err(failure);
            }
            let (room, taken) =
                ((shared.limits.rows - state.rows).min((shared.limits.bytes - state.bytes).div_ceil(row_bytes)), rest);
            let (head, tail) = taken.split_at(room);
            (state.rows, state.bytes, state.taken) =
                (state.rows + head.len(), state.bytes + head.len() * row_bytes, state.taken + head.len() as u64);
            state.loose = if head.len() < SMALL_BATCHES { state.loose + 1 } else { 0 };
            state.buffer.push(head);
            rest = tail;
            if state.loose == SMALL_BATCHES {
                let start = state.buffer.len() - std::mem::take(&mut state.loose);
                if let Ok(joined) =
                    concat_batches(rest.0.schema_ref(), state.buffer[start..].iter().map(|rows| &rows.0))
                {
                    state.buffer.splice(start.., [CheckedRows(joined)]);
                }
            }
            if state.since.is_none() || shared.is_full(&state) {
                state.since.get_or_insert_with(Instant::now);
                shared.changed.notify_all();
            }
        }
        Ok(())
    }

    /// Takes rows as [`SegmentSpec::check_structs`] does.
    pub fn write_structs<T: serde::Serialize>(&self, rows: &[T]) -> Result<(), WriteFailure> {
        if rows.is_empty() { Ok(()) } else { self.write_checked(self.shared.spec.check_structs(rows)?) }
    }

    /// Writes every row taken so far, and gives the segments made since the last flush.
    pub fn flush(&self) -> Result<Vec<PathBuf>, WriteFailure> {
        let mut state = self.shared.lock();
        let (target, failures) = (state.taken, state.failures.as_ref().map(|(count, _)| *count));
        state.demanded = target;
        self.shared.changed.notify_all();
        state = self.shared.wait_while(state, |state| state.settled < target);
        match (state.failure.take(), &state.failures) {
            (Some(failure), _) => Err(failure),
            // Another thread was given the rows.
            (None, Some((count, error))) if Some(*count) != failures => Err(error.clone().into()),
            _ => Ok(std::mem::take(&mut state.segments)),
        }
    }

    /// Flushes, and stops.
    pub fn close(self) -> Result<Vec<PathBuf>, WriteFailure> {
        self.flush()
    }
}

impl Drop for BufferedWriter {
    fn drop(&mut self) {
        let _ = self.flush();
        self.shared.lock().is_closing = true;
        self.shared.changed.notify_all();
        let _ = self.worker.take().map(JoinHandle::join);
    }
}
