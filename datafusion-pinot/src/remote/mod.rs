//! Whatever lies across a network. Calls block their own thread while a private runtime does the work, so callers
//! need no runtime and may be inside any.

#[cfg(feature = "object-store")]
mod aws_profile;
#[cfg(feature = "controller")]
mod broker_query;
#[cfg(feature = "controller")]
mod cluster;
#[cfg(feature = "controller")]
mod consuming;
#[cfg(feature = "object-store")]
mod listings;
#[cfg(feature = "object-store")]
mod place;
#[cfg(feature = "object-store")]
mod registry;
#[cfg(feature = "object-store")]
mod store;
#[cfg(all(feature = "object-store", feature = "export"))]
mod store_writes;

use std::io::{self, Read};
use std::sync::{Arc, LazyLock, mpsc};

#[cfg(feature = "controller")]
pub(crate) use broker_query::BrokerQuery;
use bytes::Bytes;
#[cfg(feature = "controller")]
pub(crate) use cluster::{Cluster, ClusterSegment};
use futures::StreamExt;
use futures::stream::BoxStream;
#[cfg(feature = "distributed")]
pub(crate) use place::Address;
#[cfg(feature = "object-store")]
pub(crate) use place::RemotePlace;
#[cfg(feature = "object-store")]
pub(crate) use registry::StoreRegistry;
#[cfg(feature = "object-store")]
pub(crate) use store::Stores;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{PinotError, Progress};

fn runtime() -> Result<&'static Runtime, PinotError> {
    static RUNTIME: LazyLock<Result<Runtime, PinotError>> = LazyLock::new(|| {
        let threads = crate::threads::cores().min(4);
        Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("pinot-network")
            .enable_all()
            .build()
            .map_err(PinotError::io("the network runtime"))
    });
    RUNTIME.as_ref().map_err(Clone::clone)
}

pub(crate) fn wait<T: Send + 'static>(
    call: impl Future<Output = Result<T, PinotError>> + Send + 'static,
) -> Result<T, PinotError> {
    let (sender, receiver) = mpsc::channel();
    runtime()?.spawn(async move { sender.send(call.await).is_ok() });
    receiver.recv().unwrap_or_else(|_| Err(PinotError::Invalid("a network call panicked".into())))
}

/// A download as a blocking reader. It runs a little ahead, so that unpacking and the network overlap.
struct Body {
    /// Each part holds a permit, which bounds how many wait here.
    parts: mpsc::Receiver<(io::Result<Bytes>, OwnedSemaphorePermit)>,
    part: Bytes,
    /// The bytes that were announced and have not been read.
    expected: u64,
    progress: Progress,
}

impl Body {
    fn start(
        mut parts: BoxStream<'static, io::Result<Bytes>>,
        size: Option<u64>,
        progress: &Progress,
    ) -> Result<Box<dyn Read + Send>, PinotError> {
        let ((sender, receiver), room) = (mpsc::channel(), Arc::new(Semaphore::new(64)));
        runtime()?.spawn(async move {
            while let Some(part) = parts.next().await {
                sender.send((part, Arc::clone(&room).acquire_owned().await.ok()?)).ok()?;
            }
            Some(())
        });
        progress.report(size.unwrap_or(0), 0);
        Ok(Box::new(Self {
            parts: receiver,
            part: Bytes::new(),
            expected: size.unwrap_or(0),
            progress: progress.clone(),
        }))
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.part.is_empty() {
            let Ok((part, _permit)) = self.parts.recv() else { return Ok(0) };
            self.part = part?;
            let announced = self.expected.min(self.part.len() as u64);
            self.expected -= announced;
            self.progress.report(self.part.len() as u64 - announced, self.part.len() as u64);
        }
        let part = self.part.split_to(buffer.len().min(self.part.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.progress.report(0, self.expected);
    }
}
