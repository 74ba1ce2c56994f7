//! A Sigstore instance without servers. It issues the certificates and the log entries that Fulcio
//! and Rekor would, and stores signatures in a registry as cosign does.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DistinguishedName,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SigningKey,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testbed::Signature;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::mock_registry::Store;

pub const ISSUER: &str = "https://issuer.example";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const STATEMENT: &str = "application/vnd.in-toto+json";
const PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

pub struct Sigstore {
    authority: CertifiedIssuer<'static, KeyPair>,
    certificate_log: KeyPair,
    signature_log: KeyPair,
}

pub struct Signing<'a> {
    pub subject: &'a str,
    pub issuer: &'a str,
    /// The digest that the payload names.
    pub digest: &'a str,
    pub is_logged: bool,
    pub forgery: Option<Forgery>,
}

/// What is changed after the signing and the logging.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Forgery {
    /// It was signed for another digest.
    Payload,
    /// It is another key's, for the accepted identity. The log has the real signer's.
    Certificate,
    LogTime,
}

impl Signing<'_> {
    /// What was signed, where `payload` is presented.
    fn signed(&self, payload: &str) -> String {
        match self.forgery {
            Some(Forgery::Payload) => {
                payload.replace(self.digest.trim_start_matches("sha256:"), &"0".repeat(64))
            }
            _ => payload.into(),
        }
    }
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn sha256(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    Sha256::digest(bytes).to_vec()
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn key_id(key: &KeyPair) -> Vec<u8> {
    sha256(key.subject_public_key_info())
}

fn hash(bytes: impl AsRef<[u8]>) -> Value {
    json!({"algorithm": "sha256", "value": hex::encode(sha256(bytes))})
}

/// With its length in front, in so many bytes.
fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
}

impl Sigstore {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let [key, certificate_log, signature_log] = [(); 3].map(|()| new_key());
        Self {
            authority: CertifiedIssuer::self_signed(params, key).unwrap(),
            certificate_log,
            signature_log,
        }
    }

    pub fn trusted_root(&self) -> String {
        let valid = json!({"start": "1971-01-01T00:00:00Z"});
        let log = |key: &KeyPair| {
            let public = json!({"rawBytes": base64(key.subject_public_key_info()), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": valid});
            json!([{"baseUrl": "https://log.example", "hashAlgorithm": "SHA2_256", "publicKey": public, "logId": {"keyId": base64(key_id(key))}}])
        };
        json!({
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": log(&self.signature_log),
            "ctlogs": log(&self.certificate_log),
            "certificateAuthorities": [{
                "subject": {"organization": "test", "commonName": "test"},
                "uri": "https://ca.example",
                "certChain": {"certificates": [{"rawBytes": base64(self.authority.der())}]},
                "validFor": valid,
            }],
        })
        .to_string()
    }

    /// Replaces the signature of `image`, which is a repository and a tag.
    pub fn sign(&self, store: &mut Store, image: &str, signing: &Signing<'_>, layout: Signature) {
        let (repository, digest) = (image.split(':').next().unwrap(), store.tags[image].clone());
        let tag = format!("{repository}:{}", digest.replace(':', "-"));
        store.tags.retain(|name, _| !name.starts_with(&tag));
        let config = store.add("application/vnd.oci.empty.v1+json", "{}");
        let mut manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config});
        if layout == Signature::Tag {
            manifest["layers"] = json!([self.annotated_layer(store, signing)]);
            store.tag(&format!("{tag}.sig"), &manifest);
            return;
        }
        manifest["layers"] = json!([store.add(BUNDLE, self.bundle(signing).to_string())]);
        manifest["artifactType"] = BUNDLE.into();
        manifest["subject"] =
            json!({"mediaType": MANIFEST, "digest": digest, "size": store.content[&digest].len()});
        let mut referrer = store.add(MANIFEST, manifest.to_string());
        referrer["artifactType"] = BUNDLE.into();
        store.tag(&tag, &json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [referrer]}));
    }

    fn annotated_layer(&self, store: &mut Store, signing: &Signing<'_>) -> Value {
        let (key, certificate) = self.certify(signing);
        let claim = json!({"identity": {"docker-reference": "r.example/a"}, "image": {"docker-manifest-digest": signing.digest}, "type": "cosign container image signature"});
        let payload = json!({"critical": claim, "optional": null}).to_string();
        let signature = base64(key.sign(signing.signed(&payload).as_bytes()).unwrap());
        let spec = json!({"data": {"hash": hash(signing.signed(&payload))}, "signature": {"content": signature, "publicKey": {"content": base64(certificate.pem())}}});
        let mut layer = store.add("application/vnd.dev.cosign.simplesigning.v1+json", payload);
        layer["annotations"] = json!({"dev.cosignproject.cosign/signature": signature, "dev.sigstore.cosign/certificate": self.presented(certificate, signing).pem()});
        if signing.is_logged {
            let (entry, promise) = self.log("hashedrekord", &spec, signing);
            layer["annotations"]["dev.sigstore.cosign/bundle"] =
                json!({"SignedEntryTimestamp": promise, "Payload": entry}).to_string().into();
        }
        layer
    }

    fn bundle(&self, signing: &Signing<'_>) -> Value {
        let (key, certificate) = self.certify(signing);
        let subject = json!([{"digest": {"sha256": signing.digest.trim_start_matches("sha256:")}, "annotations": {}}]);
        let statement = json!({"_type": "https://in-toto.io/Statement/v1", "subject": subject, "predicateType": PREDICATE, "predicate": {}}).to_string();
        let message =
            format!("DSSEv1 {} {STATEMENT} {} {statement}", STATEMENT.len(), statement.len());
        let signature = base64(key.sign(signing.signed(&message).as_bytes()).unwrap());
        let envelope = json!({"payload": base64(&statement), "payloadType": STATEMENT, "signatures": [{"sig": signature}]});
        let signatures = json!([{"signature": signature, "verifier": base64(certificate.pem())}]);
        let spec = json!({"envelopeHash": hash(envelope.to_string()), "payloadHash": hash(signing.signed(&statement)), "signatures": signatures});
        let (entry, promise) = self.log("dsse", &spec, signing);

        // The entry is the log's only leaf, and so its hash is the root.
        let body = BASE64_STANDARD.decode(entry["body"].as_str().unwrap()).unwrap();
        let (root, log) = (base64(sha256([&[0], &body[..]].concat())), key_id(&self.signature_log));
        let note = format!("log.example - 1\n1\n{root}\n");
        let signed = [&log[..4], &self.signature_log.sign(note.as_bytes()).unwrap()].concat();
        let checkpoint = format!("{note}\n\u{2014} log.example {}\n", base64(signed));
        let logged = json!({
            "logIndex": "0",
            "logId": {"keyId": base64(log)},
            "kindVersion": {"kind": "dsse", "version": "0.0.1"},
            "integratedTime": entry["integratedTime"].to_string(),
            "inclusionPromise": {"signedEntryTimestamp": promise},
            "inclusionProof": {"logIndex": "0", "rootHash": root, "treeSize": "1", "hashes": [], "checkpoint": {"envelope": checkpoint}},
            "canonicalizedBody": entry["body"],
        });
        let entries = Vec::from_iter(signing.is_logged.then_some(logged));
        let material = json!({"certificate": {"rawBytes": base64(self.presented(certificate, signing).der())}, "tlogEntries": entries});
        json!({"mediaType": BUNDLE, "verificationMaterial": material, "dsseEnvelope": envelope})
    }

    /// Returns the entry, and the log's signature of it. Its keys are in the order of canonical JSON.
    fn log(&self, kind: &str, spec: &Value, signing: &Signing<'_>) -> (Value, String) {
        let body = json!({"apiVersion": "0.0.1", "kind": kind, "spec": spec}).to_string();
        let mut entry = json!({
            "body": base64(body),
            "integratedTime": Timestamp::now().as_second(),
            "logID": hex::encode(key_id(&self.signature_log)),
            "logIndex": 0,
        });
        let promise = base64(self.signature_log.sign(entry.to_string().as_bytes()).unwrap());
        if signing.forgery == Some(Forgery::LogTime) {
            entry["integratedTime"] = (Timestamp::now().as_second() - 60).into();
        }
        (entry, promise)
    }

    fn presented(&self, own: rcgen::Certificate, signing: &Signing<'_>) -> rcgen::Certificate {
        if signing.forgery == Some(Forgery::Certificate) { self.certify(signing).1 } else { own }
    }

    /// The certificate has a timestamp of the certificate log, as RFC 6962 defines it.
    fn certify(
        &self,
        Signing { subject, issuer, .. }: &Signing<'_>,
    ) -> (KeyPair, rcgen::Certificate) {
        let (key, mut params) = (new_key(), CertificateParams::default());
        params.distinguished_name = DistinguishedName::new();
        params.subject_alt_names = vec![SanType::URI((*subject).try_into().unwrap())];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
        let issuer = CustomExtension::from_oid_content(
            &[1, 3, 6, 1, 4, 1, 57264, 1, 1],
            issuer.as_bytes().into(),
        );
        params.custom_extensions.push(issuer);

        let unlogged = params.signed_by(&key, &self.authority).unwrap();
        let (_, parsed) = X509Certificate::from_der(unlogged.der()).unwrap();
        let time = Timestamp::now().as_millisecond().to_be_bytes();
        let content = sized(3, parsed.tbs_certificate.as_ref());
        let message =
            [&[0, 0], &time[..], &[0, 1], &key_id(self.authority.key()), &content, &[0, 0]]
                .concat();
        let signature = sized(2, &self.certificate_log.sign(&message).unwrap());
        let timestamp =
            [&[0], &key_id(&self.certificate_log)[..], &time, &[0, 0, 4, 3], &signature].concat();
        let octets = [vec![4], sized(1, &sized(2, &sized(2, &timestamp)))].concat();
        params
            .custom_extensions
            .push(CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 11129, 2, 4, 2], octets));
        let certificate = params.signed_by(&key, &self.authority).unwrap();
        (key, certificate)
    }
}
