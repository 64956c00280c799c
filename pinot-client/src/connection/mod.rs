mod calls;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
pub use calls::Download;
pub(crate) use calls::Request;
use futures::FutureExt;
use futures::future::BoxFuture;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Identity, Url};

use crate::error::{Error, Result};

/// Everything but the characters that mean nothing anywhere in a URL. Pinot reads a bare `+` as a space.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// An address, and the credentials and limits for calling it.
#[derive(Clone)]
pub struct Connection {
    url: Url,
    headers: HeaderMap,
    timeout: Duration,
    retries: u32,
    tokens: Option<Arc<Tokens>>,
    roots: Vec<Certificate>,
    identity: Option<Identity>,
    client: Arc<OnceLock<Result<Client>>>,
}

/// A hook that gives Bearer tokens, and the last one that it gave.
struct Tokens {
    fetch: Box<dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync>,
    current: tokio::sync::Mutex<Option<String>>,
}

impl Tokens {
    /// Calls that were all turned away with one token share one new one.
    async fn other_than(&self, rejected: Option<&str>) -> Result<String> {
        let mut current = self.current.lock().await;
        if let Some(token) = current.as_deref().filter(|token| Some(*token) != rejected) {
            return Ok(token.to_owned());
        }
        let token = (self.fetch)().await.map_err(|cause| Error::Invalid(format!("no token could be had: {cause}")))?;
        Ok(current.insert(token).clone())
    }
}

fn secret_header(name: &str, value: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(value)
        .map_err(|_| Error::Invalid(format!("the header {name} has characters that HTTP does not allow")))?;
    value.set_sensitive(true);
    Ok(value)
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("url", &shown(&self.url)).finish_non_exhaustive()
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(shown(&self.url).trim_end_matches('/'))
    }
}

fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub(crate) fn escape(text: &str) -> Result<String> {
    // URLs give these two a meaning however they are escaped.
    if [".", ".."].contains(&text) {
        return Err(Error::Invalid(format!("the name {text:?} cannot be part of a URL")));
    }
    Ok(utf8_percent_encode(text, ESCAPED).to_string())
}

fn unreachable(url: &Url, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Error::Unreachable { url: shown(url), cause: causes.map(ToString::to_string).collect::<Vec<_>>().join(": ") }
}

impl Connection {
    /// Takes `http://host:port` or `https://…`, with an optional path. `user:password@` becomes Basic credentials.
    pub fn new(address: &str) -> Result<Self> {
        let url = Url::parse(address).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        // The address may hold a password, so the message does not repeat it.
        let mut url = url
            .ok_or_else(|| Error::Invalid("an address must look like http://host:port or https://host:port".into()))?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (decode(url.username()), decode(url.password().unwrap_or_default()));
        let _ = (url.set_username(""), url.set_password(None));
        let connection = Self {
            url,
            headers: HeaderMap::new(),
            timeout: Duration::from_secs(30),
            retries: 3,
            tokens: None,
            roots: Vec::new(),
            identity: None,
            client: Arc::default(),
        };
        if user.is_empty() && password.is_empty() {
            Ok(connection)
        } else {
            connection.with_basic_auth(&user, &password)
        }
    }

    /// Sends HTTP Basic credentials.
    pub fn with_basic_auth(self, user: &str, password: &str) -> Result<Self> {
        let encoded = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
        self.with_header(AUTHORIZATION.as_str(), &format!("Basic {encoded}"))
    }

    /// Sends a Bearer token.
    pub fn with_bearer_token(self, token: &str) -> Result<Self> {
        self.with_header(AUTHORIZATION.as_str(), &format!("Bearer {}", token.trim()))
    }

    /// Sends a header with every call. Its value is treated as a secret.
    pub fn with_header(mut self, name: &str, value: &str) -> Result<Self> {
        let name = HeaderName::try_from(name)
            .map_err(|_| Error::Invalid("a header's name has characters that HTTP does not allow".into()))?;
        self.headers.insert(&name, secret_header(name.as_str(), value)?);
        Ok(self)
    }

    /// Sends the Bearer token that `fetch` gives. It is called before the first request, and whenever one gets 401.
    pub fn with_token_hook<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        let fetch = Box::new(move || fetch().map(|token| token.map_err(|cause| cause.to_string())).boxed());
        Self { tokens: Some(Arc::new(Tokens { fetch, current: None.into() })), ..self }
    }

    /// Trusts the certificates in some PEM text, as well as the system's.
    pub fn with_root_certificates(self, pem: &[u8]) -> Result<Self> {
        let roots = Certificate::from_pem_bundle(pem).ok().filter(|roots| !roots.is_empty());
        let roots = roots.ok_or_else(|| Error::Invalid("the root certificates are not PEM".into()))?;
        Ok(Self { roots, client: Arc::default(), ..self })
    }

    /// Shows servers the certificate in some PEM text, which also holds its key.
    pub fn with_identity(self, pem: &[u8]) -> Result<Self> {
        let identity = Identity::from_pem(pem)
            .map_err(|_| Error::Invalid("the identity is not a PEM certificate and key".into()))?;
        Ok(Self { identity: Some(identity), client: Arc::default(), ..self })
    }

    /// Limits each call, and each pause in a download, in place of 30 seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, client: Arc::default(), ..self }
    }

    /// Repeats a call that only reads, if it meets a passing failure this many times, in place of 3.
    pub fn with_retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// The same credentials and limits for another of the cluster's services, unless `address` brings its own.
    pub fn to(&self, address: &str) -> Result<Self> {
        let (other, mut headers) = (Self::new(address)?, self.headers.clone());
        headers.extend(other.headers);
        Ok(Self { url: other.url, headers, ..self.clone() })
    }

    /// The tokens, passwords and header values that it sends, in each form in which a server might repeat them.
    async fn secrets(&self) -> Vec<String> {
        let mut secrets = Vec::new();
        for (_, value) in self.headers.iter().filter(|(name, _)| *name != "database") {
            let value = String::from_utf8_lossy(value.as_bytes());
            let last_word = value.rsplit(' ').next().unwrap_or_default();
            secrets.push(last_word.to_owned());
            if let Ok(decoded) = base64::engine::general_purpose::STANDARD.decode(last_word)
                && let Some((user, password)) = String::from_utf8_lossy(&decoded).split_once(':')
            {
                secrets.push(if password.is_empty() { user } else { password }.to_owned());
            }
        }
        if let Some(tokens) = &self.tokens {
            secrets.extend(tokens.current.lock().await.as_deref().map(|token| token.trim().to_owned()));
        }
        secrets.retain(|secret| !secret.is_empty());
        secrets
    }

    /// `http` or `https`.
    pub(crate) fn scheme(&self) -> &str {
        self.url.scheme()
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn retries(&self) -> u32 {
        self.retries
    }

    /// Redirects are never followed by the client itself, which would carry our headers to another host.
    fn client(&self) -> Result<&Client> {
        let build = || {
            let builder =
                Client::builder().redirect(Policy::none()).connect_timeout(self.timeout).read_timeout(self.timeout);
            let builder = self.roots.iter().cloned().fold(builder, |builder, root| builder.add_root_certificate(root));
            self.identity.iter().cloned().fold(builder, |builder, identity| builder.identity(identity)).build()
        };
        self.client
            .get_or_init(|| build().map_err(|error| unreachable(&self.url, error)))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// `path` has been escaped, and may end in a query.
    pub(crate) fn url(&self, path: &str) -> Result<Url> {
        Url::parse(&format!("{self}{path}")).map_err(|error| Error::Invalid(format!("{self}: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_stay_out_of_every_description() {
        let connection = Connection::new("https://ann:p%40ss@pinot.example/base/?token=secret").unwrap();
        assert_eq!(connection.headers[AUTHORIZATION], "Basic YW5uOnBAc3M=");
        assert_eq!(
            format!("{connection} {connection:?}"),
            r#"https://pinot.example/base Connection { url: "https://pinot.example/base/", .. }"#
        );
        assert!(!Connection::new("ann:secret@host").unwrap_err().to_string().contains("secret"));
    }

    #[test]
    fn names_stay_text_in_a_url() {
        assert_eq!(escape("a b+c/../?x=1#").unwrap(), "a%20b%2Bc%2F..%2F%3Fx%3D1%23");
        assert!(escape("..").is_err());
    }
}
