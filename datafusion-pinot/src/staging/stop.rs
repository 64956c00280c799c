//! Stops a commit that takes several calls to a store or a cluster, and gives it time to take back those it has made.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{self, AbortHandle, BoxFuture, Shared};

use crate::PinotError;

/// How long a process that has been told to stop waits for that.
const PATIENCE: Duration = Duration::from_secs(10);

struct Commits {
    /// Each with the name of what it writes to.
    running: BTreeMap<u64, (String, AbortHandle)>,
    next_number: u64,
    /// How each has ended since the process began to exit. `None` before that.
    outcomes: Option<Vec<String>>,
}

static COMMITS: Mutex<Commits> = Mutex::new(Commits { running: BTreeMap::new(), next_number: 0, outcomes: None });
static ONE_HAS_ENDED: Condvar = Condvar::new();

fn commits() -> MutexGuard<'static, Commits> {
    COMMITS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a commit listens to. It runs apart from its statement, since a future that is dropped can undo nothing.
#[derive(Clone)]
pub(crate) struct Stop {
    handle: AbortHandle,
    asked: Shared<BoxFuture<'static, ()>>,
}

/// Asks for the stop when it is dropped, as it is with a statement that is cancelled.
pub(crate) struct StopOnDrop(AbortHandle);

/// While it lives, [`remove_before_exit`] asks for the stop and then waits.
pub(crate) struct Committing(u64);

impl Stop {
    pub(crate) fn new() -> Self {
        let (never, handle) = future::abortable(future::pending::<()>());
        Self { handle, asked: never.map(drop).boxed().shared() }
    }

    pub(crate) fn is_asked(&self) -> bool {
        self.handle.is_aborted()
    }

    pub(crate) fn asked(&self) -> impl Future<Output = ()> + Unpin + use<> {
        self.asked.clone()
    }

    pub(crate) fn on_drop(&self) -> StopOnDrop {
        StopOnDrop(self.handle.clone())
    }

    pub(crate) fn begin_commit(&self, target: &str) -> Committing {
        let mut commits = commits();
        if commits.outcomes.is_some() {
            self.handle.abort();
        }
        let number = commits.next_number;
        commits.next_number += 1;
        commits.running.insert(number, (target.to_owned(), self.handle.clone()));
        Committing(number)
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Committing {
    /// Keeps the outcome for [`remove_before_exit`], since the statement's own would come too late.
    pub(crate) fn end(self, result: &Result<(), PinotError>) {
        let Commits { running, outcomes: Some(outcomes), .. } = &mut *commits() else { return };
        let (target, _) = &running[&self.0];
        outcomes.push(match result {
            Ok(()) => format!("the write to {target} had been committed, and stays"),
            Err(error) => format!("the write to {target} has ended: {error}"),
        });
    }
}

impl Drop for Committing {
    fn drop(&mut self) {
        commits().running.remove(&self.0);
        ONE_HAS_ENDED.notify_all();
    }
}

/// Has unfinished writes to stores and clusters undo themselves, for up to ten seconds, and then removes this process's
/// temporary files. It gives what a user should be told of each such write.
///
/// The caller must then end the process: a thread that goes on to stage or commit a file, or calls this too, waits for ever.
pub fn remove_before_exit() -> Vec<String> {
    static FIRST_CALLER: Mutex<()> = Mutex::new(());
    std::mem::forget(FIRST_CALLER.lock());
    let mut commits = commits();
    commits.outcomes = Some(Vec::new());
    commits.running.values().for_each(|(_, handle)| handle.abort());
    let waited = ONE_HAS_ENDED.wait_timeout_while(commits, PATIENCE, |commits| !commits.running.is_empty());
    let (commits, _) = waited.unwrap_or_else(PoisonError::into_inner);
    let mut notices = commits.outcomes.clone().unwrap_or_default();
    for (target, _) in commits.running.values() {
        notices.push(format!(
            "the write to {target} could not be undone in time: look at what it has left before a retry"
        ));
    }
    drop(commits);
    pinot_segment::temporary::remove_before_exit();
    notices
}
