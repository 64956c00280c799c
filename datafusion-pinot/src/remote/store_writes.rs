//! What an export asks of an object store.

use std::fs::File;
use std::io::Read;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt};

use super::{RemotePlace, wait};
use crate::PinotError;

/// Stores want the parts of an upload to be of one size, and take 10,000 of them.
const PART_BYTES: u64 = 16 << 20;
const CONCURRENT_PARTS: usize = 4;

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
    pub(crate) fn upload(&self, mut file: File) -> Result<(), PinotError> {
        let mut next_part = move || {
            let mut part = Vec::new();
            let read = (&mut file).take(PART_BYTES).read_to_end(&mut part);
            read.map(|_| part).map_err(|error| Error::Generic { store: "a staged file", source: error.into() })
        };
        self.call(|place| async move {
            let first = next_part()?;
            if (first.len() as u64) < PART_BYTES {
                return place.store().put(&place.path, first.into()).await.map(drop);
            }
            let mut upload = place.store().put_multipart(&place.path).await?;
            let parts = std::iter::once(Ok(first)).chain(std::iter::repeat_with(next_part));
            let parts = parts.take_while(|part| !part.as_ref().is_ok_and(Vec::is_empty));
            let sent = futures::stream::iter(parts)
                .try_for_each_concurrent(CONCURRENT_PARTS, |part| upload.put_part(part.into()));
            match sent.await {
                Ok(()) => upload.complete().await.map(drop),
                Err(error) => {
                    // The first failure is the one to report.
                    let _ = upload.abort().await;
                    Err(error)
                }
            }
        })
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
