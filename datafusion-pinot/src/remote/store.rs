//! S3, Google Cloud Storage, Azure and HTTP, through `object_store`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{
    ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, ObjectStoreScheme, RetryConfig,
};
use url::Url;

use super::{Body, aws_profile, wait};
use crate::discovery::{Entry, Place, Version};
use crate::{PinotError, Progress};

/// Opens each bucket once.
#[derive(Default)]
pub(crate) struct Stores {
    /// Settings that override the environment's, by lower-case name. They can hold keys.
    options: BTreeMap<String, String>,
    progress: Progress,
    open: Mutex<BTreeMap<String, Arc<Bucket>>>,
}

struct Bucket {
    /// Its URL, with no credentials.
    root: String,
    /// Tells this bucket from one of the same name at another endpoint.
    endpoint: String,
    /// For downloads, which can rightly take long.
    store: Arc<dyn ObjectStore>,
    /// For listings, which give up sooner on a silent server.
    lister: Arc<dyn ObjectStore>,
    progress: Progress,
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stores")
    }
}

impl Stores {
    pub(crate) fn new(options: BTreeMap<String, String>, progress: Progress) -> Self {
        Self { options, progress, open: Mutex::default() }
    }

    pub(crate) fn place(&self, address: &str) -> Result<RemotePlace, PinotError> {
        // An address may hold a secret, so these messages do not repeat it.
        let url = Url::parse(address)
            .map_err(|error| PinotError::Invalid(format!("a location is not a valid URL: {error}")))?;
        if url.password().is_some()
            || url.query().is_some()
            || (!url.username().is_empty() && !url.scheme().starts_with("abfs"))
        {
            return Err(PinotError::Invalid(
                "a location's URL cannot hold credentials or a query: set them in the environment".into(),
            ));
        }
        let failed = |cause: String| PinotError::Invalid(format!("{url}: {cause}"));
        let (scheme, path) = ObjectStoreScheme::parse(&url).map_err(|error| failed(error.to_string()))?;
        let mut root = url.clone();
        root.set_path(
            &url.path_segments()
                .into_iter()
                .flatten()
                .filter(|part| !part.is_empty())
                .rev()
                .skip(path.parts().count())
                .collect::<Vec<_>>()
                .join("/"),
        );
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let bucket = match open.get(root.as_str()) {
            Some(bucket) => Arc::clone(bucket),
            None => Arc::new(self.connect(&scheme, &root).map_err(failed)?),
        };
        open.insert(root.into(), Arc::clone(&bucket));
        Ok(RemotePlace { bucket, path })
    }

    fn connect(&self, scheme: &ObjectStoreScheme, root: &Url) -> Result<Bucket, String> {
        let prefixes: &[&str] = match scheme {
            ObjectStoreScheme::AmazonS3 => &["AWS_"],
            ObjectStoreScheme::GoogleCloudStorage => &["GOOGLE_"],
            ObjectStoreScheme::MicrosoftAzure => &["AZURE_", "IDENTITY_ENDPOINT"],
            _ => &[],
        };
        let environment =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let environment = environment.filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        let mut settings: BTreeMap<String, String> =
            environment.map(|(name, value)| (name.to_lowercase(), value)).chain(self.options.clone()).collect();
        if *scheme == ObjectStoreScheme::AmazonS3 {
            aws_profile::apply(&mut settings)?;
        }
        let endpoint: String = settings
            .iter()
            .filter(|(name, _)| name.contains("endpoint") || name.contains("account_name"))
            .map(|(_, value)| value.as_str())
            .collect();
        let client = ClientOptions::new().with_allow_http(root.scheme() == "http" || endpoint.contains("http://"));
        let open = |request_seconds: u64, total_seconds: u64| -> Result<Arc<dyn ObjectStore>, String> {
            let client = client.clone().with_timeout(Duration::from_secs(request_seconds));
            let retry_timeout = Duration::from_secs(total_seconds);
            let retry = RetryConfig { max_retries: 6, retry_timeout, ..RetryConfig::default() };
            macro_rules! build {
                ($builder:ty) => {{
                    let builder = <$builder>::new().with_url(root.as_str()).with_client_options(client);
                    let known = settings.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value)));
                    let builder = known.fold(builder, |builder, (key, value)| builder.with_config(key, value));
                    Arc::new(builder.with_retry(retry).build().map_err(|error| error.to_string())?)
                }};
            }
            Ok(match scheme {
                ObjectStoreScheme::AmazonS3 => build!(AmazonS3Builder),
                ObjectStoreScheme::GoogleCloudStorage => build!(GoogleCloudStorageBuilder),
                ObjectStoreScheme::MicrosoftAzure => build!(MicrosoftAzureBuilder),
                ObjectStoreScheme::Http => build!(HttpBuilder),
                _ => return Err("this kind of store is not supported".into()),
            })
        };
        // The limit on a request covers its whole body. A download that reaches it is resumed.
        let (store, lister) = (open(120, 1800)?, open(20, 30)?);
        let root = root.as_str().trim_end_matches('/').to_owned();
        Ok(Bucket { root, endpoint, store, lister, progress: self.progress.clone() })
    }
}

#[derive(Clone)]
pub(crate) struct RemotePlace {
    bucket: Arc<Bucket>,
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

    pub(crate) fn find(&self, stores: &Stores) -> Result<RemotePlace, PinotError> {
        let path = Path::parse(&self.key).map_err(|error| PinotError::Invalid(error.to_string()))?;
        Ok(RemotePlace { path, ..stores.place(&self.bucket)? })
    }
}

/// A failed request's message has its URL, and Azure's signature is part of that.
fn without_queries(error: &object_store::Error) -> String {
    let message = error.to_string();
    message
        .split(' ')
        .map(|word| if word.contains("://") { word.split('?').next().unwrap_or(word) } else { word })
        .collect::<Vec<_>>()
        .join(" ")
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
        PinotError::io(self.to_string())(std::io::Error::other(without_queries(error)))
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
