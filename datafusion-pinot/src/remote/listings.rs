//! Makes a web server's 404 on a listing an error. `object_store` takes it for an empty folder.

use std::io;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

#[derive(Debug)]
pub(super) struct StrictListings;

impl HttpConnector for StrictListings {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Service(HttpClient);

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.method() == "PROPFIND";
        let response = self.0.execute(request).await?;
        if is_listing && response.status() == 404 {
            // An error of this kind is not retried.
            let cause = io::Error::other("there is nothing at this location (404 Not Found)");
            return Err(HttpError::new(HttpErrorKind::Unknown, cause));
        }
        Ok(response)
    }
}
