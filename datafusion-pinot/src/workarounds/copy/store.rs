//! An object store that can only be written to, and whose objects are staged files.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use async_trait::async_trait;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, future, stream};

use crate::staging::{StagedFile, TemporaryFolder};
use crate::{Compression, Compressor, PinotError};

const ROOT: &str = "staged://copy";

/// What DataFusion takes for the target of a `COPY`. It puts a folder's files below this.
pub(super) const URL: &str = "staged://copy/target";

const STORED: PutResult = PutResult { e_tag: None, version: None };

/// From the paths that DataFusion's sink writes to those within the target.
#[derive(Debug, Clone)]
pub(super) struct Naming {
    /// What the sink takes for the target.
    pub(super) sink_url: ListingTableUrl,
    /// What each file's name gains, such as `.gz`.
    pub(super) ending: String,
}

/// The files of one run of a statement.
#[derive(Debug)]
pub(super) struct StagedFiles {
    naming: Naming,
    folder: Arc<TemporaryFolder>,
    /// The path that errors name.
    name: PathBuf,
    compression: Option<Compression>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    files: BTreeMap<Path, Arc<Mutex<Option<Compressor<StagedFile>>>>>,
    failure: Option<PinotError>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl StagedFiles {
    pub(super) fn new(
        naming: Naming,
        folder: Arc<TemporaryFolder>,
        name: PathBuf,
        compression: Option<Compression>,
    ) -> Arc<Self> {
        Arc::new(Self { naming, folder, name, compression, state: Mutex::default() })
    }

    /// A context with the settings and the memory pool of `context`, in which the sink's URL leads here.
    pub(super) fn context_like(
        self: &Arc<Self>,
        context: &TaskContext,
    ) -> datafusion::common::Result<Arc<TaskContext>> {
        let stores = DefaultObjectStoreRegistry::new();
        stores.register_store(self.naming.sink_url.object_store().as_ref(), Arc::new(Store(Arc::downgrade(self))));
        let runtime =
            RuntimeEnv { object_store_registry: Arc::new(stores), ..RuntimeEnv::clone(&context.runtime_env()) };
        let config = context.session_config().clone();
        Ok(Arc::new(TaskContext::default().with_session_config(config).with_runtime(Arc::new(runtime))))
    }

    fn append(&self, path: &Path, payload: &PutPayload) -> Result<(), PinotError> {
        let slot = Arc::clone(locked(&self.state).files.entry(path.clone()).or_default());
        let mut slot = locked(&slot);
        let file = match &mut *slot {
            Some(file) => file,
            None => {
                let file = StagedFile::new_in(Arc::clone(&self.folder), &self.name)?;
                slot.insert(Compressor::new(file, self.compression).map_err(PinotError::io(&self.name))?)
            }
        };
        for bytes in payload {
            file.write_all(bytes).map_err(PinotError::io(&self.name))?;
        }
        // There may be thousands of files, each with a buffer.
        file.sink().flush().map_err(PinotError::io(&self.name))
    }

    /// Gives the first failure to write, of which DataFusion says only that there was one.
    pub(super) fn check(&self) -> Result<(), PinotError> {
        locked(&self.state).failure.clone().map_or(Ok(()), Err)
    }

    /// Ends the files, and gives each with its path within the target.
    pub(super) fn finish(&self) -> Result<Vec<(String, StagedFile)>, PinotError> {
        let mut finished = Vec::new();
        for (path, slot) in std::mem::take(&mut locked(&self.state).files) {
            if let Some(file) = locked(&slot).take() {
                finished.push((self.relative(&path), file.finish().map_err(PinotError::io(&self.name))?));
            }
        }
        Ok(finished)
    }

    fn relative(&self, path: &Path) -> String {
        // DataFusion leaves a `=` in a partition's value as it is, and other readers then refuse the folder.
        let escaped = |part: &str| match part.split_once('=') {
            Some((column, value)) => format!("{column}={}", value.replace('=', "%3D")),
            None => part.to_owned(),
        };
        let within = path.parts().skip(self.naming.sink_url.prefix().parts().count());
        within.map(|part| escaped(part.as_ref())).collect::<Vec<_>>().join("/") + &self.naming.ending
    }
}

/// DataFusion's tasks can outlive a `COPY` that has failed, and must not keep its files.
#[derive(Debug, Clone)]
struct Store(Weak<StagedFiles>);

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(ROOT)
    }
}

impl Store {
    fn append(&self, path: &Path, payload: &PutPayload) -> Result<()> {
        let failed = |error: PinotError| Error::Generic { store: ROOT, source: Box::new(error) };
        let files = self.0.upgrade().ok_or_else(|| failed(PinotError::Cancelled))?;
        files.append(path, payload).map_err(|error| failed(locked(&files.state).failure.get_or_insert(error).clone()))
    }
}

fn only_writes<T>() -> Result<T> {
    Err(Error::NotSupported { source: "a COPY can only add files".into() })
}

#[async_trait]
impl ObjectStore for Store {
    async fn put_opts(&self, path: &Path, payload: PutPayload, _: PutOptions) -> Result<PutResult> {
        self.append(path, &payload).map(|()| STORED)
    }

    async fn put_multipart_opts(&self, path: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Parts { store: self.clone(), path: path.clone() }))
    }

    async fn get_opts(&self, _: &Path, _: GetOptions) -> Result<GetResult> {
        only_writes()
    }

    fn delete_stream(&self, _: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        stream::iter([only_writes()]).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([only_writes()]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        only_writes()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        only_writes()
    }
}

#[derive(Debug)]
struct Parts {
    store: Store,
    path: Path,
}

#[async_trait]
impl MultipartUpload for Parts {
    /// The calls come in order, while their futures may not be run so.
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        future::ready(self.store.append(&self.path, &payload)).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        Ok(STORED)
    }

    /// The `COPY` fails, and drops all its files.
    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}
