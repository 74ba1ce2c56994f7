//! The files, environment and network that reqsign works with.

use bytes::Bytes;
use oplift_format::limits;
use reqsign_core::{Context, Error, FileRead, HttpSend, OsEnv, Result};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqwest::{Proxy, redirect};

use crate::{
    Access, SetupError,
    http_client::{self, STALL_TIMEOUT, within},
    network::proxy,
};

#[derive(Debug)]
struct FileReader;

#[derive(Debug)]
struct Http(reqwest::Client);

/// A Catalog's own CA is not trusted here. Only metadata services lack TLS, and no proxy can reach one.
pub(super) fn context() -> std::result::Result<Context, crate::Error> {
    let proxy =
        Proxy::custom(
            |url| if url.scheme() == "https" { proxy::from_environment(url) } else { None },
        );
    let builder = http_client::builder(&Access::default())?.redirect(redirect::Policy::none());
    let http =
        builder.proxy(proxy).build().map_err(|it| crate::Error::Setup(SetupError::Http(it)))?;
    let context = Context::new().with_env(OsEnv).with_crypto(RustCryptoProvider::new());
    Ok(context.with_file_read(FileReader).with_http_send(Http(http)))
}

impl FileRead for FileReader {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let content = tokio::fs::read(path).await;
        content.map_err(|cause| Error::config_invalid(format!("cannot read {path}: {cause}")))
    }
}

impl HttpSend for Http {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let exchange = async {
            let mut response = self.0.execute(request.try_into()?).await?;
            let mut body = Vec::new();
            while (body.len() as u64) < limits::REGISTRY_DOCUMENT_BYTES
                && let Some(chunk) = response.chunk().await?
            {
                body.extend_from_slice(&chunk);
            }
            Ok(http::Response::from(response).map(|_| body.into()))
        };
        let answered = within(STALL_TIMEOUT, exchange).await;
        answered.map_err(|cause| Error::unexpected(format!("cannot reach {host}: {cause}")))
    }
}
