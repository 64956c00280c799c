use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;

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
    client: Arc<OnceLock<Result<Client>>>,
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
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| Error::Invalid(format!("the header {name} has characters that HTTP does not allow")))?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    /// Limits each call, and each pause in a download, in place of 30 seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, client: Arc::default(), ..self }
    }

    /// Repeats a call that meets a passing failure this many times, in place of 3.
    pub fn with_retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// The same credentials and limits for another of the cluster's services, unless `address` brings its own.
    pub fn to(&self, address: &str) -> Result<Self> {
        let (other, mut headers) = (Self::new(address)?, self.headers.clone());
        headers.extend(other.headers);
        Ok(Self { url: other.url, headers, ..self.clone() })
    }

    /// `http` or `https`.
    pub(crate) fn scheme(&self) -> &str {
        self.url.scheme()
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Redirects are never followed by the client itself, which would carry our headers to another host.
    fn client(&self) -> Result<&Client> {
        let build = || {
            Client::builder().redirect(Policy::none()).connect_timeout(self.timeout).read_timeout(self.timeout).build()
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

    async fn send(&self, url: &Url, request: RequestBuilder) -> Result<Response> {
        let request = if url.origin() == self.url.origin() { request.headers(self.headers.clone()) } else { request };
        request.send().await.map_err(|error| unreachable(url, error))
    }

    async fn expect_success(url: &Url, response: Response) -> Result<Response> {
        let status = response.status();
        let message = match status.as_u16() {
            200 => return Ok(response),
            // A server may repeat the credentials that it rejects.
            401 | 403 => "the credentials are missing or were rejected".to_owned(),
            300..=399 => "redirects are not followed: use the final address".to_owned(),
            _ => {
                let body = serde_json::from_slice::<serde_json::Value>(&response.bytes().await.unwrap_or_default())
                    .unwrap_or_default();
                body["error"].as_str().or(status.canonical_reason()).unwrap_or_default().chars().take(500).collect()
            }
        };
        Err(Error::Status { url: shown(url), status: status.as_u16(), message })
    }

    /// Every call here only reads, so any may be repeated.
    async fn with_backoff<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        for retry in 0..self.retries {
            match attempt().await {
                Err(error) if error.is_passing() => {
                    tokio::time::sleep(Duration::from_millis(100 << retry.min(6))).await
                }
                result => return result,
            }
        }
        attempt().await
    }

    /// Gets `path`, or posts `body` to it, and parses the JSON reply.
    pub(crate) async fn call<T: DeserializeOwned>(&self, path: &str, body: Option<&serde_json::Value>) -> Result<T> {
        let (url, client) = (&self.url(path)?, self.client()?);
        let attempt = || async move {
            let request = match body {
                Some(body) => client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body.to_string()),
                None => client.get(url.clone()),
            };
            let response = Self::expect_success(url, self.send(url, request.timeout(self.timeout)).await?).await?;
            response.bytes().await.map_err(|error| unreachable(url, error))
        };
        let reply = self.with_backoff(attempt).await?;
        // Serde's own message can quote the reply, and table configs hold the passwords of streams.
        let describe = |error: serde_json::Error| {
            format!("not the expected JSON at line {}, column {}", error.line(), error.column())
        };
        serde_json::from_slice(&reply).map_err(|error| Error::Reply { url: shown(url), cause: describe(error) })
    }

    /// Starts to download `url`, following redirects. Credentials go only to this connection's own host.
    pub(crate) async fn download(&self, mut url: Url) -> Result<Download> {
        const MAX_REDIRECTS: usize = 5;
        for _ in 0..=MAX_REDIRECTS {
            let (from, client) = (&url, self.client()?);
            let attempt = || async move {
                let response = self.send(from, client.get(from.clone())).await?;
                if response.status().is_redirection() {
                    Ok(response)
                } else {
                    Self::expect_success(from, response).await
                }
            };
            let response = self.with_backoff(attempt).await?;
            match response.headers().get("location").and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(next) if response.status().is_redirection() => url = next,
                _ => return Ok(Download { response: Self::expect_success(&url, response).await?, url }),
            }
        }
        Err(Error::Reply { url: shown(&url), cause: "too many redirects".into() })
    }
}

/// An archive on its way.
pub struct Download {
    url: Url,
    response: Response,
}

impl Download {
    /// Its size, if the server gave one.
    pub fn size(&self) -> Option<u64> {
        self.response.content_length()
    }

    /// The next part, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<bytes::Bytes>> {
        self.response.chunk().await.map_err(|error| unreachable(&self.url, error))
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
