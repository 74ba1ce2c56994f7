//! Issues and rotates serving certificates. Each has its own CA, whose key is discarded.
//!
//! Every decision is made from the certificate itself. Halfway through its lifetime a new one is
//! issued, and both CAs are trusted until the old one expires. Most operators reload the files; for
//! those that do not, pods restart once the old one has a quarter of its lifetime left.  

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use oplift_api::{ObjectId, digest::Digest, json::text, kinds};
use oplift_format::object::Object;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PublicKeyData,
};
use serde_json::{Value, json};
use x509_parser::{
    certificate::X509Certificate, extensions::GeneralName, pem::Pem, public_key::PublicKey,
};

pub const DEFAULT_LIFETIME: Duration = Duration::from_hours(2 * 365 * 24);
/// Changing it restarts the pods, for operators that read their certificate only once.
pub const RESTART_ANNOTATION: &str = "oplift.dev/certificate";
/// The prefix of that annotation's value while pods still use the certificate that OLM issued.
pub const INHERITED: &str = "inherited-";
/// Covers an API server whose clock is behind.
const BACKDATE: Duration = Duration::from_hours(1);
const AUTHORITIES_KEY: &str = "ca.crt";
/// The key of the CA in OLM's Secret. An adopted operator keeps using that certificate.
const OLM_AUTHORITY_KEY: &str = "olmCAKey";
const PEM_END: &str = "-----END CERTIFICATE-----\n";

/// PEM text, as in the Secret.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Certificate {
    /// Newest first.
    pub authorities: String,
    leaf: String,
    key: String,
    /// Changes when pods must restart.
    pub restart_token: String,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot issue a certificate: {0}")]
pub struct Error(#[from] rcgen::Error);

pub fn secret(id: ObjectId, certificate: &Certificate) -> Object {
    let data = json!({
        AUTHORITIES_KEY: BASE64_STANDARD.encode(&certificate.authorities),
        "tls.crt": BASE64_STANDARD.encode(&certificate.leaf),
        "tls.key": BASE64_STANDARD.encode(&certificate.key),
    });
    Object::generated(id, json!({"type": "kubernetes.io/tls", "data": data}))
}

/// Whether an object is a Secret that [`secret`] could have made.
pub fn is_secret(object: &Object) -> bool {
    object.id().is(kinds::SECRET) && object.body()["data"][AUTHORITIES_KEY].is_string()
}

/// When the first certificate among these objects expires.
pub fn first_expiry<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Option<Timestamp> {
    let secrets = objects.into_iter().filter(|object| is_secret(object));
    secrets.filter_map(|secret| expiry(&stored_text(secret.body(), "tls.crt"))).min()
}

/// The certificate in the live Secret if it is valid and in the first half of its lifetime, and
/// otherwise a new one.
pub fn current(
    live_secret: &Value,
    names: &[String],
    lifetime: Duration,
    now: Timestamp,
) -> Result<Certificate, Error> {
    let field = |key: &str| stored_text(live_secret, key);
    let is_valid_for = |pem: &str, span: Duration| {
        let needed = now.as_second().saturating_add_unsigned(span.as_secs());
        inspect(pem, |x509| x509.validity().not_after.timestamp() > needed)
    };
    let mut leaf = field("tls.crt");
    let mut key = field("tls.key");
    let stored = field(AUTHORITIES_KEY) + &field(OLM_AUTHORITY_KEY);
    let unexpired = stored.split_inclusive(PEM_END).filter(|pem| is_valid_for(pem, Duration::ZERO));
    let mut authorities: Vec<String> = unexpired.map(Into::into).collect();

    let is_trusted = authorities.iter().any(|authority| is_issued_by(&leaf, authority));
    let is_valid = is_trusted && is_valid_for(&leaf, Duration::ZERO) && serves(&leaf, &key, names);
    if !is_valid {
        // The certificate that pods serve is unknown, so no old CA needs to stay trusted.
        authorities.clear();
    }
    if !is_valid || !is_valid_for(&leaf, lifetime / 2) {
        let authority;
        (authority, leaf, key) = issue(names, lifetime, now)?;
        authorities.insert(0, authority);
    }
    let oldest_tolerable = authorities.iter().rfind(|pem| is_valid_for(pem, lifetime / 4));
    Ok(Certificate {
        restart_token: oldest_tolerable.map(|pem| restart_token(pem)).unwrap_or_default(),
        authorities: authorities.concat(),
        leaf,
        key,
    })
}

fn restart_token(authority: &str) -> String {
    let is_own = is_own_authority(authority);
    format!("{}{}", if is_own { "" } else { INHERITED }, Digest::sha256(authority).short())
}

fn is_own_authority(pem: &str) -> bool {
    inspect(pem, |x509| x509.subject().to_string().starts_with("CN=oplift "))
}

/// Whether a `caBundle` is one that oplift issued. No other can verify its serving certificate.
pub fn is_own_ca_bundle(encoded: &str) -> bool {
    BASE64_STANDARD
        .decode(encoded)
        .is_ok_and(|pem| is_own_authority(&String::from_utf8_lossy(&pem)))
}

fn stored_text(secret: &Value, key: &str) -> String {
    let bytes = BASE64_STANDARD.decode(text(&secret["data"][key])).unwrap_or_default();
    String::from_utf8(bytes).unwrap_or_default()
}

/// Returns the default value for PEM text that does not parse.
fn inspect<T: Default>(pem: &str, read: impl FnOnce(&X509Certificate<'_>) -> T) -> T {
    let block = Pem::iter_from_buffer(pem.as_bytes()).next().and_then(Result::ok);
    block.and_then(|block| block.parse_x509().ok().map(|x509| read(&x509))).unwrap_or_default()
}

fn expiry(pem: &str) -> Option<Timestamp> {
    inspect(pem, |x509| Timestamp::from_second(x509.validity().not_after.timestamp()).ok())
}

fn is_issued_by(leaf: &str, authority: &str) -> bool {
    inspect(authority, |authority| {
        inspect(leaf, |leaf| leaf.verify_signature(Some(authority.public_key())).is_ok())
    })
}

fn serves(leaf: &str, key: &str, names: &[String]) -> bool {
    inspect(leaf, |leaf| {
        let listed = leaf.subject_alternative_name().ok().flatten();
        let covers = |name: &String| {
            listed
                .as_ref()
                .is_some_and(|l| l.value.general_names.contains(&GeneralName::DNSName(name)))
        };
        is_key_of(leaf, key) && names.iter().all(covers)
    })
}

/// Every private key encoding that issuers use contains the public key, so search for that.
fn is_key_of(leaf: &X509Certificate<'_>, key: &str) -> bool {
    let parsed = leaf.public_key().parsed();
    let public = match &parsed {
        Ok(PublicKey::EC(point)) => point.data(),
        Ok(PublicKey::RSA(key)) => key.modulus,
        _ => &[],
    };
    let mut blocks = Pem::iter_from_buffer(key.as_bytes()).map_while(Result::ok);
    !public.is_empty()
        && blocks.any(|block| block.contents.windows(public.len()).any(|part| part == public))
}

/// An authority, a leaf and the leaf's key.
fn issue(
    names: &[String],
    lifetime: Duration,
    now: Timestamp,
) -> Result<(String, String, String), rcgen::Error> {
    let now = rcgen::date_time_ymd(1970, 1, 1) + now.as_duration().unsigned_abs();
    let end = lifetime.try_into().ok().and_then(|span| now.checked_add(span));
    let end = end.ok_or(rcgen::Error::Time)?;
    let parameters = |names: &[String], common_name: &str| {
        let mut parameters = CertificateParams::new(names)?;
        parameters.distinguished_name.push(DnType::CommonName, common_name);
        parameters.not_before = now - BACKDATE;
        parameters.not_after = end;
        Ok::<_, rcgen::Error>(parameters)
    };
    let authority_key = KeyPair::generate()?;
    // Authorities that are trusted together need different names.
    let mut authority =
        parameters(&[], &format!("oplift {}", Digest::sha256(authority_key.der_bytes()).short()))?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, authority_key)?;

    let mut leaf = parameters(names, "oplift serving certificate")?;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok((authority.pem(), leaf.signed_by(&key, &authority)?.pem(), key.serialize_pem()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_day(day: i64, previous: &Certificate) -> Certificate {
        let live = secret(ObjectId::new(kinds::SECRET, Some("n"), "s"), previous);
        let now = Timestamp::from_second(1_800_000_000 + day * 86_400).unwrap();
        current(live.body(), &["a.b.svc".into()], Duration::from_hours(100 * 24), now).unwrap()
    }

    #[test]
    fn its_own_ca_bundle_is_recognized() {
        let authorities = on_day(0, &Certificate::default()).authorities;
        assert!(
            is_own_ca_bundle(&BASE64_STANDARD.encode(authorities)) && !is_own_ca_bundle("YQ==")
        );
    }

    #[test]
    fn rotation_overlaps_and_restarts_late() {
        let first = on_day(0, &Certificate::default());
        assert!(on_day(49, &first) == first);

        let second = on_day(51, &first);
        assert_ne!(second.leaf, first.leaf);
        assert!(second.authorities.ends_with(&first.authorities));
        assert_eq!(second.restart_token, first.restart_token);

        let restarted = on_day(76, &second);
        assert_eq!((&restarted.leaf, &restarted.authorities), (&second.leaf, &second.authorities));
        assert_ne!(restarted.restart_token, first.restart_token);

        let later = on_day(100, &restarted);
        assert!(!later.authorities.contains(&first.authorities));
        assert_eq!(later.restart_token, restarted.restart_token);
    }

    #[test]
    fn a_lifetime_beyond_the_calendar_is_an_error() {
        for lifetime in [Duration::from_hours(99_999_999), Duration::MAX] {
            assert!(current(&Value::Null, &[], lifetime, Timestamp::UNIX_EPOCH).is_err());
        }
    }

    #[test]
    fn a_certificate_of_olms_is_kept_and_replaced_like_our_own() {
        let mut parameters = CertificateParams::new(["a.b.svc".into()]).unwrap();
        parameters.not_after = rcgen::date_time_ymd(2027, 4, 25);
        let key = KeyPair::generate().unwrap();
        let leaf = parameters.self_signed(&key).unwrap().pem();
        let olms = Certificate {
            authorities: leaf.clone(),
            leaf,
            key: key.serialize_pem(),
            ..Certificate::default()
        };

        let (kept, renewed, late) = (on_day(0, &olms), on_day(60, &olms), on_day(80, &olms));
        assert_eq!(kept.leaf, olms.leaf);
        assert!(
            kept.restart_token.starts_with(INHERITED)
                && renewed.restart_token == kept.restart_token
        );
        assert!(
            late.authorities.ends_with(&olms.authorities)
                && !late.restart_token.starts_with(INHERITED)
        );
    }

    #[test]
    fn an_unsound_certificate_is_replaced_at_once_and_the_result_is_stable() {
        let (good, other) =
            (on_day(0, &Certificate::default()), on_day(-200, &Certificate::default()));
        for damaged in [
            other.clone(),
            Certificate { leaf: other.leaf, ..good.clone() },
            Certificate { key: other.key, ..good.clone() },
            Certificate { authorities: "junk".into(), ..good.clone() },
        ] {
            let replaced = on_day(1, &damaged);
            assert_ne!(replaced.leaf, damaged.leaf);
            assert_ne!(replaced.restart_token, damaged.restart_token);
            assert!(on_day(1, &replaced) == replaced);
        }
    }
}
