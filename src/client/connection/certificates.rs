//! The certificates of one connection.

use std::{fs, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_registry::network::tls::{self, Roots};

use super::kubeconfig::unreadable;
use crate::client::Error;

/// All are PEM, and empty if there is none.
#[derive(PartialEq, Eq)]
pub(super) struct Certificates {
    pub authority: Vec<u8>,
    pub is_verified: bool,
    pub client: Vec<u8>,
    pub key: Vec<u8>,
}

impl Certificates {
    /// An empty `authority` stands for the system's.
    pub fn trusting(authority: Vec<u8>) -> Self {
        Self { authority, is_verified: true, client: Vec::new(), key: Vec::new() }
    }

    pub fn roots(&self) -> Roots<'_> {
        match &self.authority[..] {
            _ if !self.is_verified => Roots::Anyone,
            [] => Roots::System,
            pem => Roots::Only(pem),
        }
    }

    pub fn tls(&self) -> Result<rustls::ClientConfig, tls::Error> {
        let identity = [&self.client[..], &self.key].join(&b'\n');
        tls::client_config(self.roots(), (!self.client.is_empty()).then_some(&identity[..]))
    }
}

/// Data in base64 counts before a file.
pub(super) fn content(data: &str, path: &str) -> Result<Vec<u8>, Error> {
    if data.is_empty() && !path.is_empty() {
        return fs::read(path).map_err(|cause| unreadable(Path::new(path), &cause));
    }
    let decoded = BASE64_STANDARD.decode(data.replace(['\r', '\n'], ""));
    decoded.map_err(|_| Error::Config("a certificate or key in it is not base64".into()))
}
