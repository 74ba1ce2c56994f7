//! Signing images with cosign and a local key. No transparency log or other service is asked.

use std::fs;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::Run;
use crate::{Program, Registry};

/// A key pair, which is gone when this is dropped.
#[derive(Debug)]
pub struct Signer {
    dir: TempDir,
}

/// Where cosign stores a signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    /// Under the tag `sha256-<digest>.sig`, as cosign 2 does.
    Tag,
    /// As a Sigstore bundle that refers to the image, as cosign 3 does.
    Bundle,
}

impl Signer {
    /// Makes a key pair.
    pub fn new(registry: &Registry) -> Result<Self> {
        let signer = Self { dir: tempfile::tempdir()? };
        signer.cosign(registry)?.arg("generate-key-pair").read()?;
        Ok(signer)
    }

    /// The public key, as PEM.
    pub fn public_key(&self) -> Result<String> {
        Ok(fs::read_to_string(self.dir.path().join("cosign.pub"))?)
    }

    /// Signs an image that can be reached from where `registry` runs.
    pub fn sign(&self, registry: &Registry, image: &str, signature: Signature) -> Result<()> {
        let sign =
            ["sign", "--key=cosign.key", "--use-signing-config=false", "--tlog-upload=false"];
        self.run(registry, &sign, image, signature)
    }

    /// Has cosign itself check that this key has signed an image in that way.
    pub fn verify(&self, registry: &Registry, image: &str, signature: Signature) -> Result<()> {
        let verify = ["verify", "--key=cosign.pub", "--insecure-ignore-tlog"];
        self.run(registry, &verify, image, signature)
    }

    fn run(&self, registry: &Registry, args: &[&str], image: &str, how: Signature) -> Result<()> {
        let format = format!("--new-bundle-format={}", how == Signature::Bundle);
        self.cosign(registry)?
            .args(args)
            .args(["--allow-http-registry", &format, image])
            .read()
            .map(drop)
    }

    fn cosign(&self, registry: &Registry) -> Result<Command> {
        let mut cosign = registry.command(Program::Cosign.path()?);
        cosign.current_dir(self.dir.path()).env("COSIGN_PASSWORD", "");
        Ok(cosign)
    }
}
