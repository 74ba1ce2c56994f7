//! Certificates for the testbed's servers.

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::scratch::Scratch;

/// Writes `ca.crt` with `ca.key`, and `SERVER.crt` (valid for `names`) with `SERVER.key`.
pub fn write_certificate(scratch: &Scratch, server: &str, names: Vec<String>) -> Result<()> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "testbed CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(names)?.signed_by(&key, &ca)?;
    scratch.write("ca.crt", ca.pem())?;
    scratch.write("ca.key", ca.key().serialize_pem())?;
    scratch.write(&format!("{server}.crt"), certificate.pem())?;
    scratch.write(&format!("{server}.key"), key.serialize_pem()).map(drop)
}
