//! TLS settings. Unlike rustls alone, they take a self-signed server whose certificate is trusted,
//! and a client certificate of X.509 version 1.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, OtherError, RootCertStore,
    SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::{
    oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA},
    prelude::{ASN1Time, FromDer, X509Certificate},
};

use super::p521;

/// Whose certificates are trusted. The bytes are PEM.
#[derive(Clone, Copy)]
pub enum Roots<'a> {
    System,
    SystemAnd(&'a [u8]),
    Only(&'a [u8]),
    /// The user has turned verification off.
    Anyone,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the CA bundle holds no PEM certificate")]
    EmptyCaBundle,
    #[error(
        "the client certificate and its key are not a certificate and an RSA, P-256, P-384, P-521 or Ed25519 key in PEM"
    )]
    ClientCertificate,
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the server's certificate is marked CA:TRUE, and neither it nor its issuer is in the CA bundle; if you trust one of them, add it to the bundle, or else have one issued with CA:FALSE"
)]
struct ServerIsCa;

/// `identity` is a certificate chain and its key, in PEM.
pub fn client_config(roots: Roots<'_>, identity: Option<&[u8]>) -> Result<ClientConfig, Error> {
    let provider = provider();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier(roots, provider.clone())?);
    let Some(pem) = identity else { return Ok(builder.with_no_client_auth()) };
    let chain = certificates(pem).ok_or(Error::ClientCertificate)?;
    let key = PrivateKeyDer::from_pem_slice(&without_bom(pem)).ok();
    let key = key.and_then(|it| {
        p521::signing_key(&it).or_else(|| provider.key_provider.load_private_key(it).ok())
    });
    // `with_client_auth_cert` would parse the certificate, which only the server has to do.
    let identity = CertifiedKey::new(chain, key.ok_or(Error::ClientCertificate)?);
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}

#[expect(deprecated, reason = "only because it has no post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    let base = ring::default_provider();
    let signature_verification_algorithms = p521::added_to(base.signature_verification_algorithms);
    CryptoProvider { signature_verification_algorithms, ..base }.into()
}

fn without_bom(pem: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(pem).replace('\u{feff}', "").into()
}

fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&without_bom(pem)).flatten().collect();
    (!found.is_empty()).then_some(found)
}

fn verifier(
    roots: Roots<'_>,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ServerCertVerifier>, Error> {
    let given = match roots {
        Roots::Anyone => return Ok(Arc::new(Unverified(provider))),
        Roots::System => Vec::new(),
        Roots::SystemAnd(pem) | Roots::Only(pem) => {
            certificates(pem).ok_or(Error::EmptyCaBundle)?
        }
    };
    let chains: Arc<dyn ServerCertVerifier> = if let Roots::Only(_) = roots {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(given.clone());
        let builder = WebPkiServerVerifier::builder_with_provider(store.into(), provider);
        builder.build().map_err(|_| Error::EmptyCaBundle)?
    } else {
        Arc::new(rustls_platform_verifier::Verifier::new_with_extra_roots(given.clone(), provider)?)
    };
    Ok(Arc::new(Verifier { given, chains }))
}

/// A certificate that the user has given is a chain by itself. All other chains are webpki's to judge,
/// except for [`has_issued_ca`].
#[derive(Debug)]
struct Verifier {
    given: Vec<CertificateDer<'static>>,
    chains: Arc<dyn ServerCertVerifier>,
}

/// All that is checked of a server's certificate, apart from who signed it.
fn verify_alone(
    certificate: &CertificateDer<'_>,
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<ServerCertVerified, rustls::Error> {
    let (_, parsed) =
        X509Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let usage = parsed.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    let (validity, now) = (parsed.validity(), now.as_secs().cast_signed());
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired.into());
    }
    if usage.is_some_and(|it| !it.value.server_auth && !it.value.any) {
        return Err(CertificateError::InvalidPurpose.into());
    }
    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
    Ok(ServerCertVerified::assertion())
}

/// Whether `certificate` is marked CA:TRUE, and `issuer` has signed it with nothing to restrict it.
/// Go takes such a certificate from a server, and webpki does not.
fn has_issued_ca(
    issuer: &CertificateDer<'_>,
    certificate: &CertificateDer<'_>,
    now: UnixTime,
) -> bool {
    let (Ok((_, issuer)), Ok((_, certificate)), Ok(now)) = (
        X509Certificate::from_der(issuer),
        X509Certificate::from_der(certificate),
        ASN1Time::from_timestamp(now.as_secs().cast_signed()),
    ) else {
        return false;
    };
    let may_issue = issuer.is_ca()
        && issuer.validity().is_valid_at(now)
        && issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|it| it.value.key_cert_sign()))
        && issuer
            .extended_key_usage()
            .is_ok_and(|usage| usage.is_none_or(|it| it.value.server_auth))
        && issuer.name_constraints().is_ok_and(|constraints| constraints.is_none());
    let is_sha1 = [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA]
        .contains(&certificate.signature_algorithm.algorithm);
    certificate.is_ca()
        && may_issue
        && !is_sha1
        && certificate.issuer() == issuer.subject()
        && certificate.verify_signature(Some(issuer.public_key())).is_ok()
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.given.iter().any(|it| it == certificate || has_issued_ca(it, certificate, now)) {
            return verify_alone(certificate, name, now);
        }
        let verified = self.chains.verify_server_cert(certificate, intermediates, name, ocsp, now);
        verified.map_err(|error| match error {
            // webpki refuses such a certificate before it looks at the chain, and has no words for it.
            rustls::Error::InvalidCertificate(CertificateError::Other(_))
                if X509Certificate::from_der(certificate).is_ok_and(|(_, it)| it.is_ca()) =>
            {
                OtherError(Arc::new(ServerIsCa)).into()
            }
            other => other,
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[derive(Debug)]
struct Unverified(Arc<CryptoProvider>);

impl ServerCertVerifier for Unverified {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, ExtendedKeyUsagePurpose,
        GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints, date_time_ymd,
    };

    use super::*;

    fn self_signed(change: fn(&mut CertificateParams)) -> rcgen::Certificate {
        let mut params = CertificateParams::new(["a.example".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut params);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    fn accepts(trusted: &rcgen::Certificate, served: &rcgen::Certificate, name: &str) -> bool {
        let pem = format!("\u{feff}{}", trusted.pem().replace('\n', "\r\n"));
        let verifier = verifier(Roots::Only(pem.as_bytes()), provider());
        let name = ServerName::try_from(name).unwrap();
        verifier.unwrap().verify_server_cert(served.der(), &[], &name, &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn a_self_signed_server_needs_that_very_certificate_its_name_its_dates_and_its_purpose() {
        let good = self_signed(|_| {});
        assert!(accepts(&good, &good, "a.example"));
        assert!(!accepts(&good, &good, "b.example"));
        assert!(!accepts(&good, &self_signed(|_| {}), "a.example"));
        let faults: [fn(&mut CertificateParams); 3] = [
            |it| it.not_after = date_time_ymd(2001, 1, 1),
            |it| it.not_before = date_time_ymd(3000, 1, 1),
            |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth],
        ];
        for faulty in faults.map(self_signed) {
            assert!(!accepts(&faulty, &faulty, "a.example"));
        }
    }

    #[test]
    fn a_server_that_is_marked_as_a_ca_needs_its_name_and_an_unrestricted_issuer() {
        let issue = |change: fn(&mut CertificateParams)| {
            let mut params = CertificateParams::new(["a.example".into()]).unwrap();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let mut of_issuer = params.clone();
            change(&mut of_issuer);
            let issuer =
                CertifiedIssuer::self_signed(of_issuer, KeyPair::generate().unwrap()).unwrap();
            params.distinguished_name.push(rcgen::DnType::CommonName, "server");
            let served = params.signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap();
            (issuer, served)
        };
        let ((issuer, served), (namesake, _)) = (issue(|_| {}), issue(|_| {}));
        assert!(accepts(issuer.as_ref(), &served, "a.example"));
        assert!(!accepts(issuer.as_ref(), &served, "b.example"));
        let faults: [fn(&mut CertificateParams); 5] = [
            |it| it.not_after = date_time_ymd(2001, 1, 1),
            |it| it.is_ca = IsCa::ExplicitNoCa,
            |it| it.key_usages = vec![KeyUsagePurpose::DigitalSignature],
            |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth],
            |it| {
                let permitted_subtrees = vec![GeneralSubtree::DnsName("b.example".into())];
                it.name_constraints =
                    Some(NameConstraints { permitted_subtrees, excluded_subtrees: vec![] });
            },
        ];
        for (issuer, served) in faults.map(issue) {
            assert!(!accepts(issuer.as_ref(), &served, "a.example"));
        }

        let verifier = verifier(Roots::Only(namesake.pem().as_bytes()), provider()).unwrap();
        let name = "a.example".try_into().unwrap();
        let refusal = verifier.verify_server_cert(served.der(), &[], &name, &[], UnixTime::now());
        let message = refusal.unwrap_err().to_string();
        assert!(message.contains("add it to the bundle"), "{message}");
        assert!(accepts(&served, &served, "a.example"));
    }

    /// OpenSSL has made these, since rcgen has no P-521 with ring. The namesake is another key's CA.
    #[test]
    fn a_server_and_its_ca_may_have_p521_keys() {
        let own = include_bytes!("testdata/p521-server.pem");
        let key = p521::signing_key(&PrivateKeyDer::from_pem_slice(own).unwrap()).unwrap();
        let identity =
            Arc::new(SingleCertAndKey::from(CertifiedKey::new(certificates(own).unwrap(), key)));
        let shake_hands = |ca: &[u8], version| {
            let server = rustls::ServerConfig::builder_with_provider(provider())
                .with_protocol_versions(&[version])?;
            let server = server.with_no_client_auth().with_cert_resolver(identity.clone());
            let client = client_config(Roots::Only(ca), None).unwrap();
            let client =
                rustls::ClientConnection::new(client.into(), "a.example".try_into().unwrap())?;
            let mut ends: [rustls::Connection; 2] =
                [client.into(), rustls::ServerConnection::new(server.into())?.into()];
            while ends.iter().any(|it| it.is_handshaking()) {
                let mut flight = Vec::new();
                ends[0].write_tls(&mut flight).unwrap();
                ends[1].read_tls(&mut &flight[..]).unwrap();
                ends[1].process_new_packets()?;
                ends.reverse();
            }
            Ok::<_, rustls::Error>(())
        };
        for version in rustls::ALL_VERSIONS {
            shake_hands(include_bytes!("testdata/p521-ca.pem"), version).unwrap();
            let refusal = shake_hands(include_bytes!("testdata/p521-namesake.pem"), version);
            assert_eq!(refusal, Err(CertificateError::BadSignature.into()));
        }
    }
}
