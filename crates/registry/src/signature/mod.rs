//! Verifies cosign signatures, by key or by identity. No transparency log or certificate authority
//! is contacted.
//!
//! What a payload claims counts only after its signature has been verified.

mod keyless;
mod keys;

use std::{collections::BTreeSet, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{
    Verify,
    digest::Digest,
    json::{items, text},
};
use oplift_format::{limits, reference::Reference};
use serde_json::Value;

use self::{keyless::Identities, keys::Keys};
use crate::{Descriptor, Error, ImageManifest, RegistryClient};

/// The annotation that holds the signature of a layer, in the older layout.
pub const ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIMPLE_SIGNING_TYPE: &str = "cosign container image signature";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT: &str = "application/vnd.in-toto+json";
/// Any other predicate is an attestation, which does not mean that the signer approves the image.
const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

/// One or more public keys or identities. A signature by any of them is accepted.
#[derive(Clone)]
pub struct Signers {
    keys: Keys,
    identities: Option<Arc<Identities>>,
}

/// Ordered from worst to best.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum VerifyResult {
    Unsigned,
    OtherKey,
    /// Why a keyless signature does not hold.
    Unproven(String),
    OtherIdentity(String),
    OtherDigest,
    Signed,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidSigners {
    #[error(
        "{name} is not an ECDSA P-256, ECDSA P-384 or RSA public key in PEM; give the content of cosign.pub, which begins with -----BEGIN PUBLIC KEY-----"
    )]
    Key { name: String },
    #[error("there is no public key; give one")]
    Empty,
    #[error(
        "spec.verify.identities[{index}].subject is not a regular expression; escape its special characters with a backslash"
    )]
    Subject { index: usize },
    #[error(
        "spec.verify.trustedRoot is not usable ({0}); give the content of a trusted_root.json, as `cosign trusted-root create` prints it"
    )]
    TrustedRoot(String),
}

impl Signers {
    pub fn from_spec(verify: &Verify) -> Result<Self, InvalidSigners> {
        let named = named_keys(verify);
        if verify.identities.is_empty() {
            return Self::from_keys(named);
        }
        let identities = Identities::parse(&verify.identities, verify.trusted_root.as_deref())?;
        Ok(Self { keys: Keys::parse(named)?, identities: Some(identities.into()) })
    }

    /// Takes pairs of a name, for error messages, and a text with one or more PEM keys.
    pub fn from_keys<'a>(
        texts: impl IntoIterator<Item = (String, &'a str)>,
    ) -> Result<Self, InvalidSigners> {
        let signers = Self { keys: Keys::parse(texts)?, identities: None };
        if signers.fingerprints().is_empty() { Err(InvalidSigners::Empty) } else { Ok(signers) }
    }

    pub fn fingerprints(&self) -> BTreeSet<Digest> {
        let identities = self.identities.iter().flat_map(|it| it.fingerprints.clone());
        self.keys.fingerprints().into_iter().chain(identities).collect()
    }

    /// The same for a spec, without the cost of making a verifier.
    pub fn fingerprints_of(verify: &Verify) -> Result<BTreeSet<Digest>, InvalidSigners> {
        let identities = keyless::fingerprints(&verify.identities, verify.trusted_root.as_deref());
        Ok(&Keys::parse(named_keys(verify))?.fingerprints() | &identities)
    }

    /// Verifies one layer of a signature manifest against an image's digest.
    fn verify_layer(&self, layer: &Descriptor, content: &[u8], image: &Digest) -> VerifyResult {
        if layer.media_type == SIMPLE_SIGNING {
            self.verify_annotated(layer, content, image)
        } else {
            self.verify_bundle(&parse(content), image)
        }
    }

    fn verify_annotated(&self, layer: &Descriptor, payload: &[u8], image: &Digest) -> VerifyResult {
        let signature = layer.annotations.get(ANNOTATION);
        let signed = match &self.identities {
            _ if signature.is_some_and(|it| self.keys.verifies(payload, it)) => {
                VerifyResult::Signed
            }
            Some(identities) => identities.verify_annotated(layer, payload),
            None => VerifyResult::OtherKey,
        };
        let claim = &parse(payload)["critical"];
        match signed {
            VerifyResult::Signed if claim["type"] != SIMPLE_SIGNING_TYPE => VerifyResult::Unsigned,
            VerifyResult::Signed
                if claim["image"]["docker-manifest-digest"] != image.to_string() =>
            {
                VerifyResult::OtherDigest
            }
            other => other,
        }
    }

    fn verify_bundle(&self, bundle: &Value, image: &Digest) -> VerifyResult {
        let envelope = &bundle["dsseEnvelope"];
        let payload = BASE64_STANDARD.decode(text(&envelope["payload"])).unwrap_or_default();
        let head = format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), payload.len());
        let message = [head.as_bytes(), &payload].concat();
        let mut signatures = items(&envelope["signatures"]).iter().take(limits::SIGNATURES);
        let signed = match &self.identities {
            _ if signatures.any(|it| self.keys.verifies(&message, text(&it["sig"]))) => {
                VerifyResult::Signed
            }
            Some(identities) => identities.verify_bundle(bundle, image),
            None => VerifyResult::OtherKey,
        };
        let statement = parse(&payload);
        let is_image = |subject: &Value| subject["digest"]["sha256"] == image.hex();
        match signed {
            VerifyResult::Signed if statement["predicateType"] != SIGNING_PREDICATE => {
                VerifyResult::Unsigned
            }
            VerifyResult::Signed if !items(&statement["subject"]).iter().any(is_image) => {
                VerifyResult::OtherDigest
            }
            other => other,
        }
    }
}

fn named_keys(verify: &Verify) -> impl Iterator<Item = (String, &str)> {
    let texts = verify.public_keys.iter().enumerate();
    texts.map(|(at, text)| (format!("spec.verify.publicKeys[{at}]"), text.as_str()))
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

/// Whether a layer is of a kind that can hold a signature.
fn is_signature_layer(layer: &Descriptor) -> bool {
    layer.media_type == SIMPLE_SIGNING || layer.media_type.starts_with(BUNDLE)
}

impl RegistryClient {
    /// Succeeds if one of the signers has signed this digest. The image itself is not read, and the
    /// list of signatures is never cached.
    pub async fn verify(
        &self,
        image: &Reference,
        digest: &Digest,
        signers: &Signers,
    ) -> Result<(), Error> {
        let tagged = self.find_manifest(&image.attachment_tag(digest, ".sig")).await?;
        let mut result = self.verify_manifests(image, digest, signers, tagged.as_slice()).await?;
        if result != VerifyResult::Signed {
            let referrers = self.referrers(image, digest).await?;
            result = result.max(self.verify_manifests(image, digest, signers, &referrers).await?);
        }
        let cause = match result {
            VerifyResult::Signed => return Ok(()),
            VerifyResult::OtherDigest => "its signature is for another digest".into(),
            VerifyResult::OtherIdentity(signer) => format!("it was signed by {signer}"),
            VerifyResult::Unproven(cause) => format!("its signature does not hold ({cause})"),
            VerifyResult::OtherKey => "none of the public keys made its signature".into(),
            VerifyResult::Unsigned => "it has no signature".into(),
        };
        let advice = match signers.identities {
            Some(_) => {
                "have it signed as spec.verify.identities requires, or correct that or spec.verify.trustedRoot"
            }
            None => "sign it with `cosign sign --key`, or add its signer's public key",
        };
        let (repository, digest) = (image.repository(), digest.clone());
        Err(Error::Unverified { repository, digest, cause, advice })
    }

    async fn verify_manifests(
        &self,
        image: &Reference,
        digest: &Digest,
        signers: &Signers,
        manifests: &[ImageManifest],
    ) -> Result<VerifyResult, Error> {
        let mut best = VerifyResult::Unsigned;
        let newest_first = manifests.iter().flat_map(|manifest| manifest.layers.iter().rev());
        let layers: Vec<_> = newest_first.filter(|layer| is_signature_layer(layer)).collect();
        for layer in layers.into_iter().take(limits::SIGNATURES) {
            match self.document(image, &layer.digest, layer.size, "a signature").await {
                Ok(content) => best = best.max(signers.verify_layer(layer, &content, digest)),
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

    fn keys(text: &str) -> Result<Signers, InvalidSigners> {
        Signers::from_keys([("the key".into(), text)])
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
            assert!(keys(other).err().unwrap().to_string().starts_with("the key is not"));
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
