//! Lets the next write to a store's folder remove the files that a killed one had uploaded.
//!
//! ```text
//! <folder>/.datafusion-pinot-pending/
//!     <id>.files    what a write is adding. Its deletion is the commit
//!     <id>.alive    changes for as long as the write runs, since a store has no locks
//!     <id>.undo     another write has taken it for dead
//!     <id>.done     it has committed, but the store may yet get its list a second time
//! ```
//!
//! A write that was only paused must not succeed without its files. So the other sets `undo` before it reads `files`, and
//! the owner deletes `files` before it looks for `undo` and for what it has uploaded.
//!
//! A paused write may also wake, upload more, and then be killed. So `files` and `undo` stay for a day, in which each write deletes the
//! listed files again.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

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

/// How long the list of an undone write is kept.
const MEMORY: Duration = Duration::from_secs(24 * 60 * 60);

/// `object_store` waits this long before it sends a request again, so a quicker one was sent once.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

const CONCURRENT_CALLS: usize = 16;

/// How a store or a web server answers a user who may only add files.
const REFUSALS: [&str; 5] =
    ["400 Bad Request", "401 Unauthorized", "403 Forbidden", "405 Method", "501 Not Implemented"];

/// One write's entry in the hidden folder.
pub(super) struct Pending<'a> {
    store: &'a dyn ObjectStore,
    prefix: &'a Key,
    id: String,
    /// A try at sending the list that seemed to fail could still arrive, even after the commit.
    may_be_repeated: bool,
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

/// What a listing shows of one write.
#[derive(Default)]
struct Entry {
    has_list: bool,
    beat: Option<ObjectMeta>,
    is_undone: bool,
    is_done: bool,
    /// Whether any of its objects is younger than [`MEMORY`].
    is_recent: bool,
}

impl Entry {
    fn is_unfinished(&self) -> bool {
        self.has_list && !self.is_done
    }
}

/// The writes in the hidden folder, by their ids.
async fn entries(store: &dyn ObjectStore, prefix: &Key) -> Result<BTreeMap<String, Entry>> {
    let objects: Vec<ObjectMeta> = match store.list(Some(&prefix.clone().join(FOLDER))).try_collect().await {
        Err(error) if has_status(&error, &["404 Not Found"]) => Vec::new(),
        listed => listed?,
    };
    let mut entries = BTreeMap::<String, Entry>::new();
    for object in &objects {
        let Some((id, ending)) = object.location.filename().and_then(|name| name.rsplit_once('.')) else { continue };
        let entry = entries.entry(id.to_owned()).or_default();
        match ending {
            "files" => entry.has_list = true,
            "alive" => entry.beat = Some(object.clone()),
            "undo" => entry.is_undone = true,
            "done" => entry.is_done = true,
            _ => {}
        }
        entry.is_recent |= SystemTime::from(object.last_modified).elapsed().unwrap_or_default() < MEMORY;
    }
    Ok(entries)
}

/// Waits until each unfinished write has ended or shown life, and removes the files of the rest.
pub(super) async fn undo_killed_writes(store: &dyn ObjectStore, prefix: &Key, url: &str) -> Result<(), PinotError> {
    let failed = |error| PinotError::store(url, &error);
    let mut dead = match entries(store, prefix).await {
        Err(error) if has_status(&error, &REFUSALS) => return Ok(()),
        found => found.map_err(failed)?,
    };
    let started = Instant::now();
    while dead.values().any(|entry| entry.is_unfinished() && !entry.is_undone) && started.elapsed() < SILENCE {
        pause(POLL).await;
        let mut now = entries(store, prefix).await.map_err(failed)?;
        now.retain(|id, entry| entry.is_undone || dead.get(id).is_some_and(|was| was.beat == entry.beat));
        dead = now;
    }
    for (id, entry) in dead {
        let killed = Pending { store, prefix, id, may_be_repeated: false };
        killed.clear_up(&entry).await.map_err(|error| {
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
        let id = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
        let pending = Self { store, prefix, id, may_be_repeated: false };
        if names.len() < 2 || !pending.may_commit().await {
            return Ok(None);
        }
        let started = Instant::now();
        match store.put(&pending.key("files"), serde_json::to_vec(names).map_err(damaged)?.into()).await {
            Err(error) if has_status(&error, &REFUSALS) => Ok(None),
            listed => listed.map(|_| Some(Self { may_be_repeated: started.elapsed() >= FIRST_BACKOFF, ..pending })),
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

    /// For each of `keys`, in any order.
    async fn each_exists(&self, keys: Vec<Key>) -> Result<Vec<bool>> {
        stream::iter(keys).map(|key| self.exists(key)).buffer_unordered(CONCURRENT_CALLS).try_collect().await
    }

    /// Whether no other write has taken this one for dead.
    async fn is_listed(&self) -> Result<bool> {
        Ok(!self.exists(self.key("undo")).await? && self.exists(self.key("files")).await?)
    }

    /// Shows life until `work` is done. If the list has been undone, it asks `stop` and gives `None`.
    pub(super) async fn while_alive<T>(&self, work: impl Future<Output = T>, stop: &Stop) -> Option<T> {
        let (sender, mut done) = oneshot::channel::<()>();
        let beats = async {
            let mut count = 0_u64;
            while let Either::Right(_) = select(&mut done, pin!(pause(BEAT))).await {
                if let Ok(false) = self.is_listed().await {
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
        // An undone write keeps its list until its files are gone.
        if !self.is_listed().await? {
            return Ok(false);
        }
        if self.may_be_repeated {
            self.store.put(&self.key("done"), "".into()).await?;
        }
        self.remove_list().await?;
        if self.exists(self.key("undo")).await? {
            return Ok(false);
        }
        Ok(!self.each_exists(uploaded.to_vec()).await?.contains(&false))
    }

    /// With the list goes any later write's right to delete the files.
    async fn remove_list(&self) -> Result<()> {
        delete_all(self.store, vec![self.key("files"), self.key("alive")]).await
    }

    /// For a write that has failed and whose files are gone, or that ended long ago.
    pub(super) async fn forget(&self) -> Result<()> {
        self.remove_list().await?;
        delete_all(self.store, vec![self.key("undo"), self.key("done")]).await
    }

    /// For another write's entry that shows no life.
    async fn clear_up(&self, entry: &Entry) -> Result<()> {
        if entry.is_unfinished() {
            if !entry.is_undone {
                self.store.put(&self.key("undo"), "".into()).await?;
                return self.delete_listed().await;
            }
            self.delete_listed().await?;
        }
        if !entry.is_recent {
            // This user may not be allowed to delete.
            let _ = self.forget().await;
        }
        Ok(())
    }

    async fn delete_listed(&self) -> Result<()> {
        let Some(list) = unless_missing(self.store.get(&self.key("files")).await)? else { return Ok(()) };
        if self.exists(self.key("done")).await? {
            return Ok(());
        }
        let names: Vec<String> = serde_json::from_slice(&list.bytes().await?).map_err(damaged)?;
        let keys: Vec<Key> = names.iter().map(|name| key_in(self.prefix, name)).collect::<Result<_>>()?;
        match delete_all(self.store, keys.clone()).await {
            Err(error) if self.each_exists(keys).await?.contains(&true) => Err(error),
            _ => Ok(()),
        }
    }
}
