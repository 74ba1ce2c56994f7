//! Signatures whose certificate names the signer. Sigstore's own crate checks the certificate chain,
//! its timestamps and the transparency log's proof, with no network.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{
    Identity,
    digest::Digest,
    json::{items, text},
    text::clip,
};
use regex::Regex;
use serde_json::{Value, json};
use sigstore_verify::{
    VerificationPolicy, Verifier,
    trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot},
    types::{Artifact, Bundle, Sha256Hash},
};
use x509_parser::pem::Pem;

use super::{ANNOTATION, InvalidSigners, VerifyResult};
use crate::Descriptor;

const CERTIFICATE: &str = "dev.sigstore.cosign/certificate";
const LOG_ENTRY: &str = "dev.sigstore.cosign/bundle";

pub(super) struct Identities {
    /// Each issuer, with the pattern for its subjects.
    accepted: Vec<(String, Regex)>,
    verifier: Verifier,
    pub fingerprints: BTreeSet<Digest>,
}

fn or_default(root: Option<&str>) -> &str {
    root.unwrap_or(SIGSTORE_PRODUCTION_TRUSTED_ROOT).trim_start_matches('\u{feff}')
}

/// One for each identity, and one for each authority and log of the root. So a root that only gains
/// entries, or is formatted anew, still covers what the old one has verified.
pub(super) fn fingerprints(identities: &[Identity], root: Option<&str>) -> BTreeSet<Digest> {
    if identities.is_empty() {
        return BTreeSet::new();
    }
    let root: Value = serde_json::from_str(or_default(root)).unwrap_or_default();
    let lists = root.as_object().into_iter().flatten();
    let entries =
        lists.flat_map(|(role, list)| items(list).iter().map(move |it| json!({role: it})));
    let identities = identities.iter().map(|it| json!([it.issuer, it.subject]));
    entries.chain(identities).map(|it| Digest::sha256(it.to_string())).collect()
}

impl Identities {
    pub fn parse(identities: &[Identity], root: Option<&str>) -> Result<Self, InvalidSigners> {
        let compile = |(index, it): (usize, &Identity)| match Regex::new(&it.subject) {
            Ok(subject) => Ok((it.issuer.clone(), subject)),
            Err(_) => Err(InvalidSigners::Subject { index }),
        };
        let invalid = |cause: String| InvalidSigners::TrustedRoot(clip(&cause, 200));
        let parsed =
            TrustedRoot::from_json(or_default(root)).map_err(|it| invalid(it.to_string()))?;
        Ok(Self {
            accepted: identities.iter().enumerate().map(compile).collect::<Result<_, _>>()?,
            verifier: Verifier::new(&parsed).map_err(|it| invalid(it.to_string()))?,
            fingerprints: fingerprints(identities, root),
        })
    }

    /// For the older layout, whose annotations hold what a Sigstore bundle does.
    pub fn verify_annotated(&self, layer: &Descriptor, payload: &[u8]) -> VerifyResult {
        let annotation = |key| layer.annotations.get(key).map_or("", String::as_str);
        let mut certificates = Pem::iter_from_buffer(annotation(CERTIFICATE).as_bytes());
        let Some(Ok(certificate)) = certificates.next() else { return VerifyResult::OtherKey };
        let Ok(entry) = serde_json::from_str::<Value>(annotation(LOG_ENTRY)) else {
            return VerifyResult::Unproven("it has no entry of the transparency log".into());
        };
        let from_hex = |hex: &str| BASE64_STANDARD.encode(hex::decode(hex).unwrap_or_default());
        let logged = &entry["Payload"];
        let bundle = json!({
            "mediaType": "application/vnd.dev.sigstore.bundle+json;version=0.1",
            "verificationMaterial": {
                "x509CertificateChain": {"certificates": [{"rawBytes": BASE64_STANDARD.encode(certificate.contents)}]},
                "tlogEntries": [{
                    "kindVersion": {"kind": "hashedrekord", "version": "0.0.1"},
                    "logId": {"keyId": from_hex(text(&logged["logID"]))},
                    "logIndex": logged["logIndex"].to_string(),
                    "integratedTime": logged["integratedTime"].to_string(),
                    "inclusionPromise": {"signedEntryTimestamp": entry["SignedEntryTimestamp"]},
                    "canonicalizedBody": logged["body"],
                }],
            },
            "messageSignature": {
                "messageDigest": {"algorithm": "SHA2_256", "digest": from_hex(&Digest::sha256(payload).hex())},
                "signature": annotation(ANNOTATION),
            },
        });
        self.verify(&bundle, payload.into())
    }

    pub fn verify_bundle(&self, bundle: &Value, image: &Digest) -> VerifyResult {
        match Sha256Hash::from_hex(&image.hex()) {
            Ok(hash) if bundle["verificationMaterial"]["publicKey"].is_null() => {
                self.verify(bundle, hash.into())
            }
            _ => VerifyResult::OtherKey,
        }
    }

    fn verify(&self, bundle: &Value, artifact: Artifact<'_>) -> VerifyResult {
        let verified = Bundle::from_json(&bundle.to_string()).map_err(Into::into).and_then(|it| {
            self.verifier.verify(artifact, &it, &VerificationPolicy::any_identity())
        });
        let signer = match verified {
            Ok(signer) => signer,
            Err(sigstore_verify::Error::ArtifactMismatch { .. }) => {
                return VerifyResult::OtherDigest;
            }
            Err(cause) => return VerifyResult::Unproven(clip(&cause.to_string(), 200)),
        };
        let issuer = signer.issuer().unwrap_or_default();
        let subject = signer.identity().map(ToString::to_string).unwrap_or_default();
        if self
            .accepted
            .iter()
            .any(|(known, pattern)| known == issuer && pattern.is_match(&subject))
        {
            return VerifyResult::Signed;
        }
        VerifyResult::OtherIdentity(clip(&format!("{subject}, through {issuer}"), 400))
    }
}
