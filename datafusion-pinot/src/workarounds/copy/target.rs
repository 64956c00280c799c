//! The file or folder that a `COPY` names, or that an external table is in.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, internal_err, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::ObjectStore;
use datafusion::object_store::path::Path as Key;
use futures::FutureExt;
use futures::future::join_all;

use super::pending::{Pending, delete_all, key_in, undo_killed_writes};
use crate::PinotError;
use crate::paths::Named;
use crate::staging::{self, StagedFile, Stop, TemporaryFolder};

const CONCURRENT_UPLOADS: usize = 4;

#[derive(Debug)]
pub(super) struct Target {
    place: Place,
    pub(super) is_folder: bool,
}

#[derive(Debug)]
enum Place {
    Local(PathBuf),
    Store(Object),
}

/// An object, or a prefix.
#[derive(Debug, Clone)]
struct Object {
    store: Arc<dyn ObjectStore>,
    url: String,
    key: Key,
}

impl Target {
    /// Unless `is_single_file` says otherwise, it is a folder if it is one already, ends in `/` or has no extension.
    pub(super) fn parse(text: &str, is_single_file: Option<bool>, runtime: &RuntimeEnv) -> Result<Self> {
        let place = match Named::parse(Path::new(text))? {
            Named::Local(path) => Place::Local(path),
            Named::Url { scheme, whole } => Place::Store(Object::parse(scheme, whole, runtime)?),
        };
        let (has_extension, existing) = match &place {
            Place::Local(path) => (path.extension().is_some(), path.metadata().ok()),
            Place::Store(object) => (object.key.extension().is_some(), None),
        };
        let must_be_folder = text.ends_with('/') || existing.as_ref().is_some_and(|found| found.is_dir());
        let is_folder = is_single_file.map_or(must_be_folder || !has_extension, |is_single| !is_single);
        if must_be_folder && !is_folder {
            return plan_err!("{text} is a folder, but one file was asked for");
        }
        match existing {
            Some(found) if !found.is_dir() && !found.is_file() => {
                plan_err!("{text} is a device or a pipe, which COPY cannot write to: use --output")
            }
            Some(found) if found.is_file() && is_folder => {
                plan_err!("{text} is a file, but with PARTITIONED BY or with no extension, COPY writes a folder")
            }
            _ => Ok(Self { place, is_folder }),
        }
    }

    /// The folder that an external table reads.
    pub(super) fn of_table(location: &ListingTableUrl, runtime: &RuntimeEnv) -> Result<Self> {
        let local =
            Some(location.get_url()).filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok());
        let place = match local {
            Some(path) => Place::Local(path),
            None => {
                let (store, key) = (runtime.object_store(location)?, location.prefix().clone());
                let host = location.get_url().host_str().unwrap_or_default();
                Place::Store(Object { store, url: format!("{}://{host}/{key}", location.scheme()), key })
            }
        };
        Ok(Self { place, is_folder: true })
    }

    /// Removes the files that killed writes had added to its folder.
    pub(super) async fn undo_killed_writes(&self) -> Result<(), PinotError> {
        match &self.place {
            Place::Local(folder) => staging::remove_abandoned(folder),
            Place::Store(prefix) => undo_killed_writes(&*prefix.store, &prefix.key, &prefix.url).await?,
        }
        Ok(())
    }

    /// Where its files are to wait, and the path to report if that disk fails.
    pub(super) fn staging_folder(&self) -> Result<(Arc<TemporaryFolder>, PathBuf), PinotError> {
        match &self.place {
            Place::Local(path) => Ok((staging::folder_near(path)?, path.clone())),
            Place::Store(_) => Ok((Arc::new(staging::system_folder()?), std::env::temp_dir())),
        }
    }

    /// Each of `files` has its path within a folder.
    pub(super) async fn commit(&self, staging: &TemporaryFolder, mut files: Vec<(String, StagedFile)>) -> Result<()> {
        if self.is_folder {
            return match &self.place {
                Place::Local(path) => Ok(staging::commit_folder(staging, files, path)?),
                Place::Store(prefix) => in_own_task(&prefix.url, |stop| prefix.clone().add(files, stop)).await,
            };
        }
        let (Some((_, file)), true) = (files.pop(), files.is_empty()) else {
            return internal_err!("a COPY to one file did not write exactly one");
        };
        match &self.place {
            Place::Local(path) => Ok(file.commit(path)?),
            Place::Store(object) => {
                let own = object.clone();
                in_own_task(&object.url, |stop| async move { own.upload(&own.key, file, &stop).await }).await
            }
        }
    }
}

/// Runs a commit that is told to stop, and is not dropped, if its statement is cancelled or the process is to end.
async fn in_own_task<F>(url: &str, commit: impl FnOnce(Stop) -> F) -> Result<()>
where
    F: Future<Output = Result<(), PinotError>> + Send + 'static,
{
    let stop = Stop::new();
    let (_stop_on_drop, committing) = (stop.on_drop(), stop.begin_commit(url));
    let task = tokio::spawn(commit(stop).inspect(move |result| committing.end(result)));
    Ok(task.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??)
}

impl Object {
    /// A bucket's key is taken as it is written, as the stores' own tools take it. A web server's is decoded.
    fn parse(scheme: &str, url: &str, runtime: &RuntimeEnv) -> Result<Self> {
        let rest = &url[scheme.len() + "://".len()..];
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_web = ["http", "https"].contains(&scheme.to_lowercase().as_str());
        let has_query = rest.split_once('?').is_some_and(|(_, query)| is_web || query.contains('='));
        if has_query || host.contains(':') && host.contains('@') {
            return plan_err!("a file's URL cannot hold a password or a query: pass credentials in the environment");
        }
        let key = if is_web { Key::from_url_path(key) } else { Key::parse(key) };
        let key = key.map_err(|error| plan_datafusion_err!("{url}: {error}"))?;
        let store = runtime.object_store(ObjectStoreUrl::parse(format!("{scheme}://{host}"))?)?;
        Ok(Self { store, url: url.to_owned(), key })
    }

    async fn upload(&self, key: &Key, mut file: StagedFile, stop: &Stop) -> Result<(), PinotError> {
        let uploaded = staging::upload(&*self.store, key, file.open()?, stop).await;
        uploaded.map_err(|error| PinotError::store(&self.url, &error))
    }

    /// Uploads `files` below this prefix. After a failure or a stop they are deleted again: all their names are new.
    async fn add(self, files: Vec<(String, StagedFile)>, stop: Stop) -> Result<(), PinotError> {
        let failed = |error| PinotError::store(&self.url, &error);
        let (names, files): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let keys = names.iter().map(|name| key_in(&self.key, name)).collect::<Result<Vec<_>, _>>().map_err(failed)?;
        let pending = Pending::begin(&*self.store, &self.key, &names).await.map_err(failed)?;

        let mut tried = Vec::new();
        let uploads = self.upload_all(keys.into_iter().zip(files).collect(), &mut tried, &stop);
        let mut result = match &pending {
            Some(pending) => pending.while_alive(uploads, &stop).await.unwrap_or_else(|| Err(self.stalled())),
            None => uploads.await,
        };
        if let (Ok(()), Some(pending)) = (&result, &pending) {
            result = match pending.commit(&tried).await {
                Ok(true) => Ok(()),
                Ok(false) => Err(self.stalled()),
                Err(error) => Err(failed(error)),
            };
        }
        match result {
            Ok(()) => Ok(()),
            Err(failure) => Err(self.take_back(tried, pending, failure).await),
        }
    }

    fn stalled(&self) -> PinotError {
        PinotError::Invalid(format!(
            "the write to {} had stalled, so another took it for killed and removed its files. Run it again",
            self.url
        ))
    }

    /// Adds each key that may have been written to `tried`.
    async fn upload_all(
        &self,
        mut keyed: Vec<(Key, StagedFile)>,
        tried: &mut Vec<Key>,
        stop: &Stop,
    ) -> Result<(), PinotError> {
        while !keyed.is_empty() {
            let (keys, files): (Vec<_>, Vec<_>) = keyed.drain(keyed.len().saturating_sub(CONCURRENT_UPLOADS)..).unzip();
            // Each runs to its end, so that none arrives after the deletions.
            let results = join_all(keys.iter().zip(files).map(|(key, file)| self.upload(key, file, stop))).await;
            tried.extend(keys);
            results.into_iter().collect::<Result<(), _>>()?;
            if stop.is_asked() {
                return Err(PinotError::Cancelled);
            }
        }
        Ok(())
    }

    /// Deletes `keys`, and gives the failure to report.
    async fn take_back(&self, keys: Vec<Key>, pending: Option<Pending<'_>>, failure: PinotError) -> PinotError {
        if delete_all(&*self.store, keys).await.is_err() {
            return PinotError::Invalid(format!(
                "{failure}. Some of its files may remain in {}: remove them before a retry",
                self.url
            ));
        }
        if let Some(pending) = pending {
            // A list that stays only delays the next write.
            let _ = pending.forget().await;
        }
        failure
    }
}
