//! Requests, and their attempts.

use std::path::Path;

use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::multipart::Form;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::Instrument;

use super::{Connection, secret_header, shown, unreachable};
use crate::error::{Error, Result};
use crate::retry::with_retries;

/// Its path has been escaped, and may end in a query.
pub(crate) struct Request<'a> {
    method: Method,
    path: &'a str,
    json: Option<&'a Value>,
    file: Option<&'a Path>,
}

impl<'a> Request<'a> {
    pub(crate) fn get(path: &'a str) -> Self {
        Self { method: Method::GET, path, json: None, file: None }
    }

    pub(crate) fn delete(path: &'a str) -> Self {
        Self { method: Method::DELETE, ..Self::get(path) }
    }

    pub(crate) fn post(path: &'a str, json: Option<&'a Value>) -> Self {
        Self { method: Method::POST, json, ..Self::get(path) }
    }

    pub(crate) fn upload(path: &'a str, file: &'a Path) -> Self {
        Self { file: Some(file), ..Self::post(path, None) }
    }
}

/// A 403 is explained only if the `secrets` that were sent are known, since a server may repeat them.
async fn expect_success(url: &Url, response: Response, secrets: Option<&[String]>) -> Result<Response> {
    let status = response.status();
    let explanation = |body: &[u8]| Some(serde_json::from_slice::<Value>(body).ok()?["error"].as_str()?.to_owned());
    let is_safe = |cause: &str| {
        let cause = cause.to_lowercase();
        secrets.is_some_and(|secrets| !secrets.iter().any(|secret| cause.contains(&secret.to_lowercase())))
    };
    let message = match status.as_u16() {
        200 => return Ok(response),
        300..=399 => "redirects are not followed: use the final address".to_owned(),
        code => match explanation(&response.bytes().await.unwrap_or_default()) {
            // A controller also answers 403 to a segment that it will not take.
            Some(cause) if code == 403 && is_safe(&cause) => cause,
            _ if code == 401 || code == 403 => "the credentials are missing or were rejected".to_owned(),
            cause => cause.unwrap_or_else(|| status.canonical_reason().unwrap_or_default().to_owned()),
        },
    };
    Err(Error::Status { url: shown(url), status: status.as_u16(), message: message.chars().take(500).collect() })
}

fn parse<T: DeserializeOwned>(url: &Url, reply: &[u8]) -> Result<T> {
    // Serde's own message can quote the reply, and table configs hold the passwords of streams.
    let describe =
        |error: serde_json::Error| format!("not the expected JSON at line {}, column {}", error.line(), error.column());
    serde_json::from_slice(reply).map_err(|error| Error::Reply { url: shown(url), cause: describe(error) })
}

impl Connection {
    /// Sends one request. If a token from the hook is rejected, it asks for another and sends the request again.
    async fn exchange<F: Future<Output = Result<RequestBuilder>>>(
        &self,
        url: &Url,
        request: impl Fn() -> F,
    ) -> Result<Response> {
        let is_own = url.origin() == self.url.origin();
        let (tokens, mut rejected) = (self.tokens.as_ref().filter(|_| is_own), None);
        loop {
            let mut headers = if is_own { self.headers.clone() } else { Default::default() };
            let mut token = None;
            if let Some(tokens) = tokens {
                let current = token.insert(tokens.other_than(rejected.as_deref()).await?);
                headers.insert(
                    AUTHORIZATION,
                    secret_header(AUTHORIZATION.as_str(), &format!("Bearer {}", current.trim()))?,
                );
            }
            let span = tracing::info_span!("pinot.attempt", url = shown(url), status = tracing::field::Empty);
            let response = request().await?.headers(headers).send().instrument(span.clone()).await;
            let status =
                response.as_ref().map_or("unreachable".to_owned(), |response| response.status().as_str().to_owned());
            span.record("status", &status);
            metrics::counter!("pinot_client_attempts_total", "status" => status).increment(1);
            let response = response.map_err(|error| unreachable(url, error))?;
            if response.status() != StatusCode::UNAUTHORIZED || token.is_none() || rejected.is_some() {
                return Ok(response);
            }
            rejected = token;
        }
    }

    async fn attempt(&self, request: &Request<'_>) -> Result<Bytes> {
        let url = &self.url(request.path)?;
        let build = || async move {
            let builder = self.client()?.request(request.method.clone(), url.clone()).timeout(self.timeout);
            Ok(match (request.file, request.json) {
                (Some(file), _) => {
                    let form = Form::new().file("segment", file).await;
                    builder.multipart(form.map_err(|error| Error::Invalid(format!("{}: {error}", file.display())))?)
                }
                (_, None) if request.method != Method::POST => builder,
                (_, json) => builder
                    .header(CONTENT_TYPE, "application/json")
                    .body(json.map(Value::to_string).unwrap_or_default()),
            })
        };
        let response = self.exchange(url, build).await?;
        let secrets = if response.status() == StatusCode::FORBIDDEN { Some(self.secrets().await) } else { None };
        expect_success(url, response, secrets.as_deref()).await?.bytes().await.map_err(|error| unreachable(url, error))
    }

    pub(crate) async fn attempt_json<T: DeserializeOwned>(&self, request: &Request<'_>) -> Result<T> {
        parse(&self.url(request.path)?, &self.attempt(request).await?)
    }

    /// Only a GET is repeated.
    pub(crate) async fn send(&self, request: Request<'_>) -> Result<Bytes> {
        let (operation, retries) = if request.method == Method::GET { ("read", self.retries) } else { ("change", 0) };
        with_retries(operation, retries, |_| self.attempt(&request)).await
    }

    pub(crate) async fn send_json<T: DeserializeOwned>(&self, request: Request<'_>) -> Result<T> {
        parse(&self.url(request.path)?, &self.send(request).await?)
    }

    /// Starts to download `url`, following redirects. Credentials go only to this connection's own host.
    pub(crate) async fn download(&self, mut url: Url) -> Result<Download> {
        const MAX_REDIRECTS: usize = 5;
        for _ in 0..=MAX_REDIRECTS {
            let from = &url;
            let attempt = |_| async move {
                let response = self.exchange(from, || async move { Ok(self.client()?.get(from.clone())) }).await?;
                if response.status().is_redirection() {
                    Ok(response)
                } else {
                    expect_success(from, response, None).await
                }
            };
            let response = with_retries("download", self.retries, attempt).await?;
            match response.headers().get("location").and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(next) if response.status().is_redirection() => url = next,
                _ => return Ok(Download { response: expect_success(&url, response, None).await?, url }),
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
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.response.chunk().await.map_err(|error| unreachable(&self.url, error))
    }
}
