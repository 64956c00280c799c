//! An object or a prefix in a store: finding, listing and reading it.

use std::fmt;
use std::io::Read;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::store::Bucket;
use super::{Body, wait};
use crate::PinotError;
use crate::discovery::{Entry, Place, Version};
use crate::error::without_queries;

#[derive(Clone)]
pub(crate) struct RemotePlace {
    pub(super) bucket: Arc<Bucket>,
    pub(super) path: Path,
}

impl fmt::Display for RemotePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.bucket.root, self.path)
    }
}

impl fmt::Debug for RemotePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for RemotePlace {
    fn eq(&self, other: &Self) -> bool {
        self.bucket.root == other.bucket.root && self.path == other.path
    }
}

impl Eq for RemotePlace {}

impl std::hash::Hash for RemotePlace {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

/// A place as another process can name it. One URL would not do, since a key can hold `?` and `%`.
#[cfg(feature = "distributed")]
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Address {
    bucket: String,
    key: String,
}

#[cfg(feature = "distributed")]
impl Address {
    pub(crate) fn of(place: &RemotePlace) -> Self {
        Self { bucket: place.bucket.root.clone(), key: place.path.to_string() }
    }

    pub(crate) fn find(&self, stores: &super::Stores) -> Result<RemotePlace, PinotError> {
        let path = Path::parse(&self.key).map_err(|error| PinotError::Invalid(error.to_string()))?;
        Ok(RemotePlace { path, ..stores.place(&self.bucket)? })
    }
}

impl RemotePlace {
    fn entry(&self, object: Option<&ObjectMeta>) -> Entry {
        let version = object.map(|object| Version {
            size: object.size,
            tag: object.e_tag.as_deref().map(|tag| tag.trim_matches('"').to_owned()).filter(|tag| !tag.is_empty()),
            stored_at: Some(object.last_modified.timestamp()),
        });
        Entry { name: self.path.filename().unwrap_or_default().to_owned(), place: Place::Remote(self.clone()), version }
    }

    /// The object that is here, or else the prefix.
    pub(crate) fn locate(&self, is_prefix: bool) -> Result<Entry, PinotError> {
        let (store, path) = (Arc::clone(&self.bucket.lister), self.path.clone());
        let is_prefix = is_prefix || path.is_root();
        let object = if is_prefix { None } else { wait(async move { Ok(store.head(&path).await) })?.ok() };
        // Some servers answer for a folder as for a file.
        match (object.filter(|object| object.size > 0), self.list()) {
            (_, Ok(entries)) if entries.iter().any(|entry| entry.place != Place::Remote(self.clone())) => {
                Ok(self.entry(None))
            }
            (Some(object), _) => Ok(self.entry(Some(&object))),
            (None, Ok(_)) if self.path.is_root() => Ok(self.entry(None)),
            (None, listed) => Err(listed
                .err()
                .unwrap_or_else(|| PinotError::Invalid(format!("{self}: there is nothing at this location")))),
        }
    }

    pub(crate) fn endpoint(&self) -> &str {
        &self.bucket.endpoint
    }

    pub(super) fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.bucket.store
    }

    pub(super) fn failure(&self, error: &object_store::Error) -> PinotError {
        PinotError::store(&self.to_string(), error)
    }

    pub(crate) fn parent(&self) -> Option<Entry> {
        Some(Self { path: self.path.parent()?, ..self.clone() }.entry(None))
    }

    pub(crate) fn list(&self) -> Result<Vec<Entry>, PinotError> {
        let place = self.clone();
        let listed = wait(async move {
            place.bucket.lister.list_with_delimiter(Some(&place.path)).await.map_err(|error| place.failure(&error))
        })?;
        let at = |path: &Path| Self { path: path.clone(), ..self.clone() };
        // Tools mark a folder with an empty object of the folder's own name.
        let objects = listed
            .objects
            .iter()
            .filter(|object| object.location != self.path)
            .map(|object| at(&object.location).entry(Some(object)));
        Ok(listed.common_prefixes.iter().map(|prefix| at(prefix).entry(None)).chain(objects).collect())
    }

    /// The object's contents, and its entry as it is now.
    pub(crate) fn read(&self) -> Result<(Box<dyn Read + Send>, Entry), PinotError> {
        let place = self.clone();
        let object = wait(async move {
            place.bucket.store.get_opts(&place.path, GetOptions::default()).await.map_err(|error| place.failure(&error))
        })?;
        let (entry, size) = (self.entry(Some(&object.meta)), object.meta.size);
        let parts = object.into_stream().map_err(|error| std::io::Error::other(without_queries(&error)));
        Ok((Body::start(parts.boxed(), Some(size), &self.bucket.progress)?, entry))
    }
}
