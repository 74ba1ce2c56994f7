//! Container images of one program, built reproducibly and without a container engine.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::Program;
use crate::process::Run;
use crate::programs::GO_ARCH;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
const NON_ROOT_USER: &str = "65532:65532";
const SEARCH_PATH: &str = "/usr/local/bin";

/// Where Debian, Fedora and openSUSE keep their CA roots. Images use the first.
const CA_ROOTS: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

/// A single-layer image that runs its program as a non-root user.
pub struct Image {
    entrypoint: String,
    architecture: &'static str,
    files: Vec<ImageFile>,
}

struct ImageFile {
    path: String,
    mode: u32,
    content: Vec<u8>,
}

impl Image {
    /// An image that holds only `binary`, in its root directory.
    pub fn from_binary(binary: &Path) -> Result<Self> {
        let name = binary.file_name().context("a binary needs a file name")?;
        let path = format!("/{}", name.display());
        let content =
            fs::read(binary).with_context(|| format!("cannot read {}", binary.display()))?;
        Ok(Self {
            entrypoint: path.clone(),
            architecture: GO_ARCH,
            files: vec![ImageFile { path, mode: 0o755, content }],
        })
    }

    /// The same with the shared libraries that `binary` needs, which spares tests a second, static build.
    pub fn with_shared_libraries(binary: &Path) -> Result<Self> {
        let mut image = Self::from_binary(binary)?;
        let listing = Command::new("ldd").arg(binary).read()?;
        for path in listing.split_whitespace().filter(|word| word.starts_with('/')) {
            let content = fs::read(path).with_context(|| format!("cannot read {path}"))?;
            image.files.push(ImageFile { path: path.to_owned(), mode: 0o755, content });
        }
        Ok(image)
    }

    /// For a binary that is not for this machine.
    pub fn for_architecture(self, architecture: &'static str) -> Self {
        Self { architecture, ..self }
    }

    /// Adds this machine's CA roots.
    pub fn with_ca_roots(mut self) -> Result<Self> {
        let content = CA_ROOTS
            .iter()
            .find_map(|path| fs::read(path).ok())
            .context("this machine has no CA roots; install its ca-certificates package")?;
        self.files.push(ImageFile { path: CA_ROOTS[0].to_owned(), mode: 0o644, content });
        Ok(self)
    }

    /// Adds the pinned Helm to its PATH. An installed one may be another version, or not be static.
    pub fn with_helm(mut self) -> Result<Self> {
        let content = fs::read(Program::Helm.pinned_path()?)?;
        self.files.push(ImageFile { path: format!("{SEARCH_PATH}/helm"), mode: 0o755, content });
        Ok(self)
    }

    /// Writes an OCI image layout and returns the image's digest.
    pub fn write_layout(&self, dir: &Path) -> Result<String> {
        let blobs = dir.join("blobs/sha256");
        fs::create_dir_all(&blobs)?;
        let store = |media_type: &str, content: &[u8]| -> Result<Value> {
            let hash = sha256(content);
            fs::write(blobs.join(&hash), content)?;
            let digest = format!("sha256:{hash}");
            Ok(json!({"mediaType": media_type, "digest": digest, "size": content.len()}))
        };

        let archive = self.archive()?;
        let config = json!({
            "os": "linux",
            "architecture": self.architecture,
            "config": {
                "Entrypoint": [self.entrypoint],
                "Env": [format!("PATH={SEARCH_PATH}")],
                "User": NON_ROOT_USER,
            },
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&archive))]},
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": store(CONFIG, config.to_string().as_bytes())?,
            "layers": [store(LAYER, &gzip(&archive)?)?],
        })
        .to_string();
        let index =
            json!({"schemaVersion": 2, "manifests": [store(MANIFEST, manifest.as_bytes())?]});
        fs::write(dir.join("index.json"), index.to_string())?;
        fs::write(dir.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?;
        Ok(format!("sha256:{}", sha256(manifest.as_bytes())))
    }

    /// Pushes the image with the given `crane` command and returns a reference pinned by digest.
    pub fn push(&self, mut crane: Command, reference: &str) -> Result<String> {
        let layout = tempfile::tempdir()?;
        self.write_layout(layout.path())?;
        let pinned = crane.arg("push").arg(layout.path()).arg(reference).read()?;
        Ok(pinned.trim().to_owned())
    }

    fn archive(&self) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        for file in &self.files {
            let mut header = tar_header(file.mode, file.content.len());
            let path = file.path.trim_start_matches('/');
            archive.append_data(&mut header, path, file.content.as_slice())?;
        }
        Ok(archive.into_inner()?)
    }
}

/// Has no owner and no time, so that the same content gives the same bytes.
pub fn tar_header(mode: u32, size: usize) -> tar::Header {
    let mut header = tar::Header::new_ustar();
    header.set_size(size as u64);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// In hexadecimal.
pub fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

/// Gives the same bytes for the same content.
pub fn gzip(content: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content)?;
    Ok(encoder.finish()?)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn digest(content: &str, modified: SystemTime) -> Result<String> {
        let dir = tempfile::tempdir()?;
        let binary = dir.path().join("program");
        fs::write(&binary, content)?;
        fs::File::open(&binary)?.set_modified(modified)?;
        Image::from_binary(&binary)?.write_layout(&dir.path().join("layout"))
    }

    #[test]
    fn the_digest_depends_on_content_alone() -> Result<()> {
        let then = SystemTime::UNIX_EPOCH;
        let now = SystemTime::now();
        assert_eq!(digest("same", then)?, digest("same", now)?);
        assert_ne!(digest("same", now)?, digest("other", now)?);
        Ok(())
    }
}
