//! The commit of a staged file to an object store.

use std::fs::File;
use std::io::Read;
use std::pin::pin;

use datafusion::object_store::path::Path;
use datafusion::object_store::{Error, ObjectStore, ObjectStoreExt, Result};
use futures::TryStreamExt;
use futures::future::{Either, select};

use super::Stop;
use crate::PinotError;

/// Stores want the parts of an upload to be of one size, and take 10,000 of them.
const PART_BYTES: u64 = 16 << 20;
const CONCURRENT_PARTS: usize = 4;

/// Writes the object, which appears whole or not at all.
///
/// `stop` cuts short only the parts of a large one. A request that makes an object could still arrive if it were dropped.
pub(crate) async fn upload(store: &dyn ObjectStore, path: &Path, mut file: File, stop: &Stop) -> Result<()> {
    let mut next_part = move || {
        let mut part = Vec::new();
        let read = (&mut file).take(PART_BYTES).read_to_end(&mut part);
        read.map(|_| part).map_err(|error| Error::Generic { store: "a staged file", source: error.into() })
    };
    let first = next_part()?;
    if (first.len() as u64) < PART_BYTES {
        return store.put(path, first.into()).await.map(drop);
    }
    let mut upload = store.put_multipart(path).await?;
    let parts = std::iter::once(Ok(first)).chain(std::iter::repeat_with(next_part));
    let parts = parts.take_while(|part| !part.as_ref().is_ok_and(Vec::is_empty));
    let sent =
        futures::stream::iter(parts).try_for_each_concurrent(CONCURRENT_PARTS, |part| upload.put_part(part.into()));
    let sent = match select(pin!(sent), stop.asked()).await {
        Either::Left((sent, _)) => sent,
        Either::Right(_) => Err(Error::Generic { store: "an upload", source: PinotError::Cancelled.into() }),
    };
    match sent {
        Ok(()) => upload.complete().await.map(drop),
        Err(error) => {
            // The first failure is the one to report.
            let _ = upload.abort().await;
            Err(error)
        }
    }
}
