//! What an export asks of an object store.

use std::fs::File;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt};

use super::{RemotePlace, wait};
use crate::PinotError;
use crate::staging::{self, Stop};

impl RemotePlace {
    /// The object at `relative`, whose parts are joined by `/` and are taken as they are.
    pub(crate) fn join(&self, relative: &str) -> Result<Self, PinotError> {
        let mut child = self.clone();
        child.path = Path::parse(format!("{}/{relative}", self.path))
            .map_err(|error| PinotError::Invalid(format!("{self}: {error}")))?;
        Ok(child)
    }

    fn call<T: Send + 'static, F>(&self, call: impl FnOnce(Self) -> F) -> Result<T, PinotError>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let (call, place) = (call(self.clone()), self.clone());
        wait(async move { call.await.map_err(|error| place.failure(&error)) })
    }

    /// The whole object, if it exists.
    pub(crate) fn get(&self) -> Result<Option<Vec<u8>>, PinotError> {
        self.call(|place| async move {
            match place.store().get(&place.path).await {
                Err(Error::NotFound { .. }) => Ok(None),
                found => Ok(Some(found?.bytes().await?.into())),
            }
        })
    }

    /// Writes the object, which appears whole or not at all.
    pub(crate) fn upload(&self, file: File) -> Result<(), PinotError> {
        self.call(|place| async move { staging::upload(&**place.store(), &place.path, file, &Stop::new()).await })
    }

    /// Deletes the objects at these paths from here, many in a request.
    pub(crate) fn delete(&self, relatives: &[String]) -> Result<(), PinotError> {
        let paths =
            relatives.iter().map(|relative| Ok(self.join(relative)?.path)).collect::<Result<Vec<_>, PinotError>>()?;
        self.call(|place| async move {
            let deleted = place.store().delete_stream(futures::stream::iter(paths).map(Ok).boxed());
            let failures = deleted.filter(|result| std::future::ready(!matches!(result, Err(Error::NotFound { .. }))));
            failures.try_for_each(|_| std::future::ready(Ok(()))).await
        })
    }

    /// The size of every object below this prefix, by its path from here.
    pub(crate) fn sizes(&self) -> Result<foldhash::HashMap<String, u64>, PinotError> {
        self.call(|place| async move {
            let objects: Vec<_> = place.store().list(Some(&place.path)).try_collect().await?;
            let relative = |path: &Path| Some(path.prefix_match(&place.path)?.collect::<Path>().to_string());
            Ok(objects.iter().filter_map(|object| Some((relative(&object.location)?, object.size))).collect())
        })
    }
}
