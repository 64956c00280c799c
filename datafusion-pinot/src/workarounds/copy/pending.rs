//! Lets the next write to a store's folder remove the files that a killed one had uploaded.
//!
//! ```text
//! <folder>/.datafusion-pinot-pending/
//!     <id>.files    what a write is adding. Its deletion is the commit
//!     <id>.alive    changes for as long as the write runs, since a store has no locks
//!     <id>.undo     another write has taken it for dead, and is deleting its files
//! ```
//!
//! A write that was only paused must not succeed without its files. So the other sets `undo` before it reads `files`, and
//! the owner deletes `files` before it looks for `undo` and for what it has uploaded.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::time::{Duration, Instant};

use datafusion::object_store::path::Path as Key;
use datafusion::object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, Result};
use futures::channel::oneshot;
use futures::future::{Either, join, select};
use futures::{StreamExt, TryStreamExt, stream};

use crate::PinotError;
use crate::error::without_queries;
use crate::staging::Stop;

/// Readers of Hive folders pass over a name that starts with a dot, and DataFusion over any folder that is no partition.
const FOLDER: &str = ".datafusion-pinot-pending";

const BEAT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(500);

/// A write that shows no life for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(15);

const CONCURRENT_CALLS: usize = 16;

/// How a store or a web server answers a user who may only add files.
const REFUSALS: [&str; 5] =
    ["400 Bad Request", "401 Unauthorized", "403 Forbidden", "405 Method", "501 Not Implemented"];

/// One write's entry in the hidden folder.
pub(super) struct Pending<'a> {
    store: &'a dyn ObjectStore,
    prefix: &'a Key,
    id: String,
}

/// The caller's runtime may have no timers.
async fn pause(time: Duration) {
    let (sender, receiver) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        std::thread::sleep(time);
        drop(sender);
    });
    let _ = receiver.await;
}

fn damaged(cause: serde_json::Error) -> Error {
    Error::Generic { store: "JSON", source: cause.into() }
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// The error of a listing has its status only as text.
fn has_status(error: &Error, statuses: &[&str]) -> bool {
    statuses.iter().any(|status| error.to_string().contains(status))
}

/// The key of a file within the folder `prefix`.
pub(super) fn key_in(prefix: &Key, relative: &str) -> Result<Key> {
    Ok(Key::parse(format!("{prefix}/{relative}"))?)
}

/// Tries each key. One that is not there is no failure.
pub(super) async fn delete_all(store: &dyn ObjectStore, keys: Vec<Key>) -> Result<()> {
    let deletions: Vec<_> = store.delete_stream(stream::iter(keys).map(Ok).boxed()).collect().await;
    deletions.into_iter().try_for_each(|deleted| unless_missing(deleted).map(drop))
}

/// The unfinished writes by their ids, each with its last sign of life.
async fn unfinished(store: &dyn ObjectStore, prefix: &Key) -> Result<BTreeMap<String, Option<ObjectMeta>>> {
    let objects: Vec<ObjectMeta> = match store.list(Some(&prefix.clone().join(FOLDER))).try_collect().await {
        Err(error) if has_status(&error, &["404 Not Found"]) => Vec::new(),
        listed => listed?,
    };
    let id_of = |object: &ObjectMeta, ending| Some(object.location.filename()?.strip_suffix(ending)?.to_owned());
    let mut beats: BTreeMap<_, _> =
        objects.iter().filter_map(|object| Some((id_of(object, ".alive")?, object))).collect();
    let ids = objects.iter().filter_map(|object| id_of(object, ".files"));
    Ok(ids.map(|id| (id.clone(), beats.remove(&id).cloned())).collect())
}

/// Waits until each unfinished write has ended or shown life, and removes the files of the rest.
pub(super) async fn undo_killed_writes(store: &dyn ObjectStore, prefix: &Key, url: &str) -> Result<(), PinotError> {
    let failed = |error| PinotError::store(url, &error);
    let mut silent = match unfinished(store, prefix).await {
        Err(error) if has_status(&error, &REFUSALS) => return Ok(()),
        found => found.map_err(failed)?,
    };
    let started = Instant::now();
    while !silent.is_empty() && started.elapsed() < SILENCE {
        pause(POLL).await;
        let now = unfinished(store, prefix).await.map_err(failed)?;
        silent.retain(|id, beat| now.get(id) == Some(beat));
    }
    for id in silent.into_keys() {
        let killed = Pending { store, prefix, id };
        killed.undo().await.map_err(|error| {
            PinotError::Invalid(format!(
                "{url} has files of a write that was killed. Remove those that {} lists, and then that list. This run could not: {}",
                killed.key("files"),
                without_queries(&error)
            ))
        })?;
    }
    Ok(())
}

impl<'a> Pending<'a> {
    /// Lists the `names` that a write will add. `None` if it needs no list or may keep none.
    pub(super) async fn begin(store: &'a dyn ObjectStore, prefix: &'a Key, names: &[String]) -> Result<Option<Self>> {
        let pending = Self { store, prefix, id: format!("{:016x}", RandomState::new().hash_one(std::process::id())) };
        if names.len() < 2 || !pending.may_commit().await {
            return Ok(None);
        }
        match store.put(&pending.key("files"), serde_json::to_vec(names).map_err(damaged)?.into()).await {
            Err(error) if has_status(&error, &REFUSALS) => Ok(None),
            listed => listed.map(|_| Some(pending)),
        }
    }

    fn key(&self, ending: &str) -> Key {
        self.prefix.clone().join(FOLDER).join(format!("{}.{ending}", self.id))
    }

    /// Whether the user may read and delete.
    async fn may_commit(&self) -> bool {
        let absent = self.key("undo");
        unless_missing(self.store.head(&absent).await).is_ok() && delete_all(self.store, vec![absent]).await.is_ok()
    }

    async fn exists(&self, key: Key) -> Result<bool> {
        unless_missing(self.store.head(&key).await).map(|found| found.is_some())
    }

    /// Shows life until `work` is done. If the list has been undone, it asks `stop` and gives `None`.
    pub(super) async fn while_alive<T>(&self, work: impl Future<Output = T>, stop: &Stop) -> Option<T> {
        let (sender, mut done) = oneshot::channel::<()>();
        let beats = async {
            let mut count = 0_u64;
            while let Either::Right(_) = select(&mut done, pin!(pause(BEAT))).await {
                // Nobody would remove the later uploads after a kill.
                if let Ok(false) = self.exists(self.key("files")).await {
                    drop(stop.on_drop());
                    return false;
                }
                count += 1;
                // At worst this write is taken for dead, which `commit` finds out.
                let _ = self.store.put(&self.key("alive"), count.to_string().into()).await;
            }
            true
        };
        let work = async {
            let _ends_the_beats = sender;
            work.await
        };
        let (result, is_listed) = join(work, beats).await;
        is_listed.then_some(result)
    }

    /// Whether the `uploaded` files are there to stay. If not, or after a failure, the caller must delete them.
    pub(super) async fn commit(&self, uploaded: &[Key]) -> Result<bool> {
        self.remove().await?;
        if self.exists(self.key("undo")).await? {
            return Ok(false);
        }
        let checks = stream::iter(uploaded.to_vec()).map(|key| self.exists(key)).buffer_unordered(CONCURRENT_CALLS);
        Ok(!checks.try_collect::<Vec<bool>>().await?.contains(&false))
    }

    /// Deletes the list, and with it any later write's right to delete the files.
    pub(super) async fn remove(&self) -> Result<()> {
        delete_all(self.store, vec![self.key("files"), self.key("alive")]).await
    }

    async fn undo(&self) -> Result<()> {
        self.store.put(&self.key("undo"), "".into()).await?;
        // The marker must stay, since a third write may have read the list and have yet to delete its files.
        let Some(list) = unless_missing(self.store.get(&self.key("files")).await)? else { return Ok(()) };
        let names: Vec<String> = serde_json::from_slice(&list.bytes().await?).map_err(damaged)?;
        let keys = names.iter().map(|name| key_in(self.prefix, name)).collect::<Result<_>>()?;
        delete_all(self.store, keys).await?;
        self.remove().await?;
        delete_all(self.store, vec![self.key("undo")]).await
    }
}
