//! Verifies cosign signatures against public keys. No transparency log or certificate authority is
//! contacted.
//!
//! A payload is parsed only after its signature has been verified.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{
    digest::Digest,
    json::{items, text},
};
use oplift_format::{limits, reference::Reference};
use ring::signature::{
    ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA256_ASN1, ECDSA_P384_SHA384_ASN1,
    RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey, VerificationAlgorithm,
};
use serde_json::Value;
use x509_parser::{
    oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_PKCS1_RSAENCRYPTION},
    pem::Pem,
    prelude::{FromDer, SubjectPublicKeyInfo},
};

use crate::{Descriptor, Error, ImageManifest, RegistryClient};

/// The annotation that holds the signature of a layer, in the older layout.
pub const ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIMPLE_SIGNING_TYPE: &str = "cosign container image signature";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT: &str = "application/vnd.in-toto+json";
/// Any other predicate is an attestation, which does not mean that the signer approves the image.
const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

/// One or more public keys. A signature by any of them is accepted.
#[derive(Debug, Clone)]
pub struct Keys(Vec<Key>);

#[derive(Debug, Clone)]
struct Key {
    algorithms: Vec<&'static dyn VerificationAlgorithm>,
    bytes: Vec<u8>,
}

/// Ordered from worst to best.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum VerifyResult {
    Unsigned,
    OtherKey,
    OtherDigest,
    Signed,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidKeys {
    #[error(
        "{name} is not an ECDSA P-256, ECDSA P-384 or RSA public key in PEM; give the content of cosign.pub, which begins with -----BEGIN PUBLIC KEY-----"
    )]
    Unsupported { name: String },
    #[error("there is no public key; give one")]
    Empty,
}

impl Keys {
    /// Parses pairs of a name, for error messages, and a text with one or more PEM keys.
    pub fn parse<'a>(
        texts: impl IntoIterator<Item = (String, &'a str)>,
    ) -> Result<Self, InvalidKeys> {
        let mut keys = Vec::new();
        for (name, text) in texts {
            let lines: Vec<&str> =
                text.trim_start_matches('\u{feff}').lines().map(str::trim).collect();
            let text = lines.join("\n");
            let found: Option<Vec<Key>> =
                Pem::iter_from_buffer(text.as_bytes()).map(|pem| Key::parse(&pem.ok()?)).collect();
            match found {
                Some(found) if !found.is_empty() => keys.extend(found),
                _ => return Err(InvalidKeys::Unsupported { name }),
            }
        }
        if keys.is_empty() { Err(InvalidKeys::Empty) } else { Ok(Self(keys)) }
    }

    pub fn fingerprints(&self) -> BTreeSet<Digest> {
        self.0.iter().map(|key| Digest::sha256(&key.bytes)).collect()
    }

    fn verifies(&self, message: &[u8], signature: &str) -> bool {
        let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
        self.0.iter().any(|Key { algorithms, bytes }| {
            let accepts =
                |algorithm| UnparsedPublicKey::new(algorithm, bytes).verify(message, &signature);
            algorithms.iter().any(|algorithm| accepts(*algorithm).is_ok())
        })
    }

    /// Verifies one layer of a signature manifest against an image's digest.
    fn verify_layer(&self, layer: &Descriptor, content: &[u8], image: &Digest) -> VerifyResult {
        let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap_or_default();
        let matches_image = if layer.media_type == SIMPLE_SIGNING {
            if !layer.annotations.get(ANNOTATION).is_some_and(|s| self.verifies(content, s)) {
                return VerifyResult::OtherKey;
            }
            let claim = &json(content)["critical"];
            if claim["type"] != SIMPLE_SIGNING_TYPE {
                return VerifyResult::Unsigned;
            }
            claim["image"]["docker-manifest-digest"] == image.to_string()
        } else {
            let envelope = &json(content)["dsseEnvelope"];
            let payload = BASE64_STANDARD.decode(text(&envelope["payload"])).unwrap_or_default();
            let head = format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), payload.len());
            let message = [head.as_bytes(), &payload].concat();
            let mut signatures = items(&envelope["signatures"]).iter().take(limits::SIGNATURES);
            if !signatures.any(|signature| self.verifies(&message, text(&signature["sig"]))) {
                return VerifyResult::OtherKey;
            }
            let statement = json(&payload);
            if statement["predicateType"] != SIGNING_PREDICATE {
                return VerifyResult::Unsigned;
            }
            items(&statement["subject"])
                .iter()
                .any(|subject| subject["digest"]["sha256"] == image.hex())
        };
        if matches_image { VerifyResult::Signed } else { VerifyResult::OtherDigest }
    }
}

impl Key {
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

/// Whether a layer is of a kind that can hold a signature.
fn is_signature_layer(layer: &Descriptor) -> bool {
    layer.media_type == SIMPLE_SIGNING || layer.media_type.starts_with(BUNDLE)
}

impl RegistryClient {
    /// Succeeds if one of the keys has signed this digest. The image itself is not read, and the
    /// list of signatures is never cached.
    pub async fn verify(
        &self,
        image: &Reference,
        digest: &Digest,
        keys: &Keys,
    ) -> Result<(), Error> {
        let tagged = self.find_manifest(&image.attachment_tag(digest, ".sig")).await?;
        let mut result = self.verify_manifests(image, digest, keys, tagged.as_slice()).await?;
        if result != VerifyResult::Signed {
            let referrers = self.referrers(image, digest).await?;
            result = result.max(self.verify_manifests(image, digest, keys, &referrers).await?);
        }
        let cause = match result {
            VerifyResult::Signed => return Ok(()),
            VerifyResult::OtherDigest => "its signature is for another digest",
            VerifyResult::OtherKey => "none of the public keys made its signature",
            VerifyResult::Unsigned => "it has no signature",
        };
        Err(Error::Unverified { repository: image.repository(), digest: digest.clone(), cause })
    }

    async fn verify_manifests(
        &self,
        image: &Reference,
        digest: &Digest,
        keys: &Keys,
        manifests: &[ImageManifest],
    ) -> Result<VerifyResult, Error> {
        let mut best = VerifyResult::Unsigned;
        let newest_first = manifests.iter().flat_map(|manifest| manifest.layers.iter().rev());
        let layers: Vec<_> = newest_first.filter(|layer| is_signature_layer(layer)).collect();
        for layer in layers.into_iter().take(limits::SIGNATURES) {
            match self.document(image, &layer.digest, layer.size, "a signature").await {
                Ok(content) => best = best.max(keys.verify_layer(layer, &content, digest)),
                // Skip a damaged signature, since another may be valid.
                Err(error) if error.is_about_content() => {}
                Err(error) => return Err(error),
            }
            if best == VerifyResult::Signed {
                break;
            }
        }
        Ok(best)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{KeyPair, PKCS_ECDSA_P384_SHA384, PKCS_ED25519, SigningKey};
    use serde_json::json;

    use super::*;

    fn keys(text: &str) -> Result<Keys, InvalidKeys> {
        Keys::parse([("the key".into(), text)])
    }

    #[test]
    fn parses_reformatted_public_keys_and_rejects_other_text() {
        let pair = KeyPair::generate().unwrap();
        let pem = pair.public_key_pem();
        let expected = keys(&pem).unwrap().fingerprints();
        for saved in [
            format!("\u{feff}{}", pem.replace('\n', "\r\n")),
            format!("# The release key\n\n  {}\n", pem.replace('\n', "\n  ")),
            pem.trim().into(),
        ] {
            assert_eq!(keys(&saved).unwrap().fingerprints(), expected);
        }
        let edwards = KeyPair::generate_for(&PKCS_ED25519).unwrap().public_key_pem();
        for other in ["", "cosign.pub", &pair.serialize_pem(), &edwards, &pem[..90]] {
            assert!(keys(other).unwrap_err().to_string().starts_with("the key is not"));
        }
    }

    #[test]
    fn a_bundle_counts_only_if_it_is_a_signature_of_this_digest_by_this_key() {
        let pair = KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap();
        let image = Digest::sha256("a");
        let trusted = keys(&pair.public_key_pem()).unwrap();
        let verify_layer = |signer: &KeyPair, predicate: &str, subject: &Digest| {
            let statement =
                json!({"predicateType": predicate, "subject": [{"digest": {"sha256": subject.hex()}}]})
                    .to_string();
            let message = format!("DSSEv1 28 {STATEMENT} {} {statement}", statement.len());
            let signature = BASE64_STANDARD.encode(signer.sign(message.as_bytes()).unwrap());
            let envelope = json!({"payload": BASE64_STANDARD.encode(statement), "signatures": [{"sig": signature}]});
            let layer =
                serde_json::from_value(json!({"mediaType": BUNDLE, "digest": subject, "size": 0}));
            trusted.verify_layer(
                &layer.unwrap(),
                json!({"dsseEnvelope": envelope}).to_string().as_bytes(),
                &image,
            )
        };
        assert_eq!(verify_layer(&pair, SIGNING_PREDICATE, &image), VerifyResult::Signed);
        assert_eq!(
            verify_layer(&pair, SIGNING_PREDICATE, &Digest::sha256("b")),
            VerifyResult::OtherDigest
        );
        assert_eq!(
            verify_layer(&pair, "https://spdx.dev/Document", &image),
            VerifyResult::Unsigned
        );
        assert_eq!(
            verify_layer(&KeyPair::generate().unwrap(), SIGNING_PREDICATE, &image),
            VerifyResult::OtherKey
        );
    }
}
