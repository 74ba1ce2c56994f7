//! Packs files into an image. The digest depends only on the files' paths and contents, not on the
//! machine, the time or the directory order.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use flate2::{Compression, write::GzEncoder};
use oplift_api::digest::Digest;
use oplift_format::files::Files;
use serde_json::json;
use tar::{EntryType, Header};

use crate::{RegistryClient, media_type};

pub const CATALOG_ROOT_LABEL: &str = "operators.operatorframework.io.index.configs.v1";

/// An image of one layer.
#[derive(Debug, PartialEq, Eq)]
pub struct Packed {
    pub(super) manifest: Vec<u8>,
    pub(super) config: Vec<u8>,
    pub(super) layer: Vec<u8>,
}

impl Packed {
    /// A bundle image repeats the bundle's annotations as labels.
    pub fn bundle(files: &Files, annotations: &BTreeMap<String, String>) -> io::Result<Self> {
        Self::new(files, "", annotations)
    }

    pub fn catalog(files: &Files) -> io::Result<Self> {
        Self::new(files, "configs/", &[(CATALOG_ROOT_LABEL.into(), "/configs".into())].into())
    }

    fn new(files: &Files, prefix: &str, labels: &BTreeMap<String, String>) -> io::Result<Self> {
        let archive = archive(files, prefix)?;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(&archive)?;
        let layer = gzip.finish()?;
        let config = serde_json::to_vec(&json!({
            "architecture": "amd64",
            "os": "linux",
            "config": {"Labels": labels},
            "rootfs": {"type": "layers", "diff_ids": [Digest::sha256(&archive)]},
        }))?;
        Ok(Self::from_blobs((media_type::OCI_CONFIG, config), (media_type::OCI_LAYER_GZIP, layer)))
    }

    /// Each blob comes with its media type.
    pub(crate) fn from_blobs(config: (&str, Vec<u8>), layer: (&str, Vec<u8>)) -> Self {
        let descriptor = |(media_type, bytes): &(&str, Vec<u8>)| json!({"mediaType": media_type, "digest": Digest::sha256(bytes), "size": bytes.len()});
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type::OCI_MANIFEST,
            "config": descriptor(&config),
            "layers": [descriptor(&layer)],
        });
        Self { manifest: manifest.to_string().into(), config: config.1, layer: layer.1 }
    }
}

impl RegistryClient {
    /// Makes an image that is in no registry available to `read_manifest` and `download`, for as
    /// long as this client exists. Returns its digest.
    pub(crate) fn pin(&self, image: Packed) -> Digest {
        let digest = Digest::sha256(&image.manifest);
        for content in [image.layer, image.config, image.manifest] {
            self.cache.pin(content.into());
        }
        digest
    }
}

/// A tar header with a fixed owner and time, so that archives are reproducible.
pub fn tar_header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_size(size);
    header
}

fn archive(files: &Files, prefix: &str) -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    let mut append = |path: &str, kind, mode, content: &[u8]| {
        builder.append_data(&mut tar_header(kind, mode, content.len() as u64), path, content)
    };
    let mut directories = BTreeSet::new();
    for (name, content) in files {
        let path = format!("{prefix}{name}");
        for (slash, _) in path.match_indices('/') {
            if directories.insert(path[..slash].to_owned()) {
                append(&path[..=slash], EntryType::Directory, 0o755, &[])?;
            }
        }
        append(&path, EntryType::Regular, 0o644, content)?;
    }
    builder.into_inner()
}

#[cfg(test)]
mod tests {
    use oplift_format::{
        layers, limits,
        testing::{files, seeded},
    };
    use proptest::prelude::*;

    use super::*;

    fn unpack(layer: &[u8]) -> Result<Files, layers::Error> {
        layers::unpack([layer], "configs", |_| true, limits::BUNDLE, layers::whole)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn packed_files_unpack_unchanged(tree in prop::collection::btree_map("([a-c]{1,60}/){0,3}[x-z é]{1,9}", any::<Vec<u8>>(), 0..6)) {
            let packed = Packed::catalog(&tree).unwrap();
            prop_assert_eq!(unpack(&packed.layer).unwrap(), tree);
        }

        #[test]
        fn a_truncated_layer_is_an_error(cut in any::<prop::sample::Index>()) {
            let mut layer = Packed::catalog(&files(&[("a", "1"), ("b", "2")])).unwrap().layer;
            layer.truncate(1 + cut.index(layer.len() - 1));
            prop_assert!(unpack(&layer).is_err());
        }
    }
}
