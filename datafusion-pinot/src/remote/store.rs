//! Connections to S3, Google Cloud Storage, Azure and HTTP, through `object_store`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::{ClientOptions, ObjectStore, ObjectStoreScheme, RetryConfig};
use url::Url;

use super::listings::StrictListings;
use super::{RemotePlace, aws_profile};
use crate::{PinotError, Progress};

const ENDPOINTS: &[&str] = &["aws_endpoint", "aws_endpoint_url", "aws_endpoint_url_s3"];

/// Options, and the environment's settings that they overrule under other names.
const OVERRULED: [(&[&str], &[&str]); 2] =
    [(ENDPOINTS, ENDPOINTS), (&["aws_access_key_id"], &["aws_session_token", "aws_token"])];

fn with_options(
    mut environment: BTreeMap<String, String>,
    options: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    for (_, overruled) in OVERRULED.iter().filter(|(given, _)| given.iter().any(|name| options.contains_key(*name))) {
        environment.retain(|name, _| !overruled.contains(&name.as_str()));
    }
    environment.extend(options.clone());
    environment
}

/// Opens each bucket once.
#[derive(Default)]
pub(crate) struct Stores {
    /// Settings that override the environment's, by lower-case name. They can hold keys.
    options: BTreeMap<String, String>,
    progress: Progress,
    open: Mutex<BTreeMap<String, Arc<Bucket>>>,
}

pub(super) struct Bucket {
    /// Its URL, with no credentials.
    pub(super) root: String,
    /// Tells this bucket from one of the same name at another endpoint.
    pub(super) endpoint: String,
    /// For downloads, which can rightly take long.
    pub(super) store: Arc<dyn ObjectStore>,
    /// For listings, which give up sooner on a silent server.
    pub(super) lister: Arc<dyn ObjectStore>,
    pub(super) progress: Progress,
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
        if url.fragment().is_some() {
            return Err(PinotError::Invalid("a location's URL cannot hold a #: write it as %23".into()));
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
        let mut settings =
            with_options(environment.map(|(name, value)| (name.to_lowercase(), value)).collect(), &self.options);
        if *scheme == ObjectStoreScheme::AmazonS3 {
            aws_profile::apply(&mut settings)?;
        }
        let endpoint: String = settings
            .iter()
            .filter(|(name, _)| name.contains("endpoint") || name.contains("account_name"))
            .map(|(_, value)| value.as_str())
            .collect();
        let client = ClientOptions::new().with_allow_http(root.scheme() == "http" || endpoint.contains("http://"));
        let open = |request_seconds: u64,
                    total_seconds: u64,
                    is_lister: bool|
         -> Result<Arc<dyn ObjectStore>, String> {
            let client = client.clone().with_timeout(Duration::from_secs(request_seconds));
            let retry_timeout = Duration::from_secs(total_seconds);
            let retry = RetryConfig { max_retries: 6, retry_timeout, ..RetryConfig::default() };
            macro_rules! build {
                ($builder:expr) => {{
                    let builder = $builder.with_url(root.as_str()).with_client_options(client);
                    let known = settings.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value)));
                    let builder = known.fold(builder, |builder, (key, value)| builder.with_config(key, value));
                    Arc::new(builder.with_retry(retry).build().map_err(|error| error.to_string())?)
                }};
            }
            Ok(match scheme {
                ObjectStoreScheme::AmazonS3 => build!(AmazonS3Builder::new()),
                ObjectStoreScheme::GoogleCloudStorage => build!(GoogleCloudStorageBuilder::new()),
                ObjectStoreScheme::MicrosoftAzure => build!(MicrosoftAzureBuilder::new()),
                ObjectStoreScheme::Http if is_lister => build!(HttpBuilder::new().with_http_connector(StrictListings)),
                ObjectStoreScheme::Http => build!(HttpBuilder::new()),
                _ => return Err("this kind of store is not supported".into()),
            })
        };
        // The limit on a request covers its whole body. A download that reaches it is resumed.
        let (store, lister) = (open(120, 1800, false)?, open(20, 30, true)?);
        let root = root.as_str().trim_end_matches('/').to_owned();
        Ok(Bucket { root, endpoint, store, lister, progress: self.progress.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_overrules_the_environment_under_any_name() {
        let settings = |names: &[&str], value: &str| {
            names.iter().map(|name| ((*name).into(), value.into())).collect::<BTreeMap<_, _>>()
        };
        let options = settings(&["aws_endpoint", "aws_access_key_id"], "given");
        assert_eq!(with_options(settings(&["aws_endpoint_url_s3", "aws_session_token"], "found"), &options), options);
    }
}
