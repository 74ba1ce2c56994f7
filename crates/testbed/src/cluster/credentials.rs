//! A cluster's certificates, keys and kubeconfigs.

use std::fs::File;
use std::io::Read;

use anyhow::Result;
use rcgen::KeyPair;
use serde_json::json;

use crate::scratch::Scratch;
use crate::tls;

/// All are administrators. Their names only tell them apart in the audit log.
const USERS: [&str; 3] = ["admin", "control-plane", "node"];

/// Writes `ca.crt`, `apiserver.crt` (valid for `names`), `apiserver.key` and `accounts.key`.
pub(super) fn write_keys(scratch: &Scratch, names: Vec<String>) -> Result<()> {
    tls::write_certificate(scratch, "apiserver", names)?;

    // The API server finds no public key inside a PKCS#8 private one, so the file holds both.
    let key = KeyPair::generate()?;
    scratch.write("accounts.key", key.serialize_pem() + &key.public_key_pem())?;
    Ok(())
}

/// Writes `tokens.csv`, and `USER.kubeconfig` for each user.
pub(super) fn write_users(scratch: &Scratch, server: &str) -> Result<()> {
    let ca = scratch.path().join("ca.crt");
    let mut rows = Vec::new();
    for user in USERS {
        let token = random_token()?;
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user}}],
            "clusters": [{"name": "testbed", "cluster": {"server": server, "certificate-authority": ca}}],
            "users": [{"name": user, "user": {"token": token}}],
        });
        scratch.write(&format!("{user}.kubeconfig"), kubeconfig.to_string())?;
        rows.push(format!("{token},{user},{user},system:masters"));
    }
    scratch.write("tokens.csv", rows.join("\n")).map(drop)
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(hex::encode(bytes))
}
