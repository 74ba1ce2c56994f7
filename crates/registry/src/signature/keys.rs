//! The public keys that may have made a signature.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::digest::Digest;
use ring::signature::{
    ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA256_ASN1, ECDSA_P384_SHA384_ASN1,
    RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey, VerificationAlgorithm,
};
use x509_parser::{
    oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_PKCS1_RSAENCRYPTION},
    pem::Pem,
    prelude::{FromDer, SubjectPublicKeyInfo},
};

use super::InvalidSigners;

#[derive(Debug, Clone, Default)]
pub(super) struct Keys(Vec<PublicKey>);

#[derive(Debug, Clone)]
struct PublicKey {
    algorithms: Vec<&'static dyn VerificationAlgorithm>,
    bytes: Vec<u8>,
}

impl Keys {
    /// Parses pairs of a name, for error messages, and a text with one or more PEM keys.
    pub fn parse<'a>(
        texts: impl IntoIterator<Item = (String, &'a str)>,
    ) -> Result<Self, InvalidSigners> {
        let mut keys = Vec::new();
        for (name, text) in texts {
            let lines: Vec<&str> =
                text.trim_start_matches('\u{feff}').lines().map(str::trim).collect();
            let text = lines.join("\n");
            let found: Option<Vec<PublicKey>> = Pem::iter_from_buffer(text.as_bytes())
                .map(|pem| PublicKey::parse(&pem.ok()?))
                .collect();
            match found {
                Some(found) if !found.is_empty() => keys.extend(found),
                _ => return Err(InvalidSigners::Key { name }),
            }
        }
        Ok(Self(keys))
    }

    pub fn fingerprints(&self) -> BTreeSet<Digest> {
        self.0.iter().map(|key| Digest::sha256(&key.bytes)).collect()
    }

    pub fn verifies(&self, message: &[u8], signature: &str) -> bool {
        let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
        self.0.iter().any(|PublicKey { algorithms, bytes }| {
            let accepts =
                |algorithm| UnparsedPublicKey::new(algorithm, bytes).verify(message, &signature);
            algorithms.iter().any(|algorithm| accepts(*algorithm).is_ok())
        })
    }
}

impl PublicKey {
    fn parse(pem: &Pem) -> Option<Self> {
        let (_, info) = SubjectPublicKeyInfo::from_der(&pem.contents).ok()?;
        let curve = info.algorithm.parameters.as_ref().and_then(|curve| curve.as_oid().ok());
        let algorithms: Vec<&dyn VerificationAlgorithm> = match curve {
            Some(curve) if curve == OID_EC_P256 => vec![&ECDSA_P256_SHA256_ASN1],
            // Older releases of cosign hash with SHA-256 whatever the curve.
            Some(curve) if curve == OID_NIST_EC_P384 => {
                vec![&ECDSA_P384_SHA384_ASN1, &ECDSA_P384_SHA256_ASN1]
            }
            _ if info.algorithm.algorithm == OID_PKCS1_RSAENCRYPTION => {
                vec![&RSA_PKCS1_2048_8192_SHA256]
            }
            _ => return None,
        };
        Some(Self { algorithms, bytes: info.subject_public_key.data.to_vec() })
    }
}
