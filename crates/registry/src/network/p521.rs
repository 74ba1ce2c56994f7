//! ECDSA on the curve P-521, which Go has and ring lacks. The signatures are made and checked by
//! aws-lc, which Sigstore needs anyway.

use std::sync::{Arc, OnceLock};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, EcdsaVerificationAlgorithm, UnparsedPublicKey},
};
use rustls::{
    SignatureAlgorithm, SignatureScheme,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{
        AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
        alg_id,
    },
    sign::{Signer, SigningKey},
};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;
const UNCOMPRESSED_POINT: u8 = 4;

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// A handshake uses the first. A CA may sign with any of them.
static ALGORITHMS: [Algorithm; 3] = [
    &Verification(alg_id::ECDSA_SHA512, &signature::ECDSA_P521_SHA512_ASN1),
    &Verification(alg_id::ECDSA_SHA384, &signature::ECDSA_P521_SHA384_ASN1),
    &Verification(alg_id::ECDSA_SHA256, &signature::ECDSA_P521_SHA256_ASN1),
];

/// Those of `base` and ours. Only the first call's `base` counts.
pub fn added_to(base: WebPkiSupportedAlgorithms) -> WebPkiSupportedAlgorithms {
    static JOINED: OnceLock<WebPkiSupportedAlgorithms> = OnceLock::new();
    *JOINED.get_or_init(|| WebPkiSupportedAlgorithms {
        all: [base.all, &ALGORITHMS].concat().leak(),
        mapping: [base.mapping, &[(SCHEME, &ALGORITHMS[..1])]].concat().leak(),
    })
}

/// `None` for any other kind of key.
pub fn signing_key(der: &PrivateKeyDer<'_>) -> Option<Arc<dyn SigningKey>> {
    let algorithm = &signature::ECDSA_P521_SHA512_ASN1_SIGNING;
    let pair = EcdsaKeyPair::from_private_key_der(algorithm, der.secret_der()).ok()?;
    Some(Arc::new(P521Key(pair.into())))
}

#[derive(Debug)]
struct Verification(AlgorithmIdentifier, &'static EcdsaVerificationAlgorithm);

impl SignatureVerificationAlgorithm for Verification {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        // aws-lc would also take a whole SubjectPublicKeyInfo, where only a point belongs.
        if public_key.first() != Some(&UNCOMPRESSED_POINT) {
            return Err(InvalidSignature);
        }
        UnparsedPublicKey::new(self.1, public_key)
            .verify(message, signature)
            .map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }
}

#[derive(Debug, Clone)]
struct P521Key(Arc<EcdsaKeyPair>);

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as Box<dyn Signer>)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signed = self.0.sign(&SystemRandom::new(), message);
        signed
            .map(|it| it.as_ref().into())
            .map_err(|_| rustls::Error::General("cannot sign with the P-521 key".into()))
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
