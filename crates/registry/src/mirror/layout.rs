//! Reads a mirror on disk: an OCI image layout in a directory or a tar archive.
//!
//! The index lists each image under its source name. An archive is read in place, never unpacked.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use oplift_api::{digest::Digest, json};
use oplift_format::{files::failed_to, limits, reference::Reference};
use serde::Deserialize;

use super::{Error, LayoutError, Role};
use crate::{Descriptor, FileRange, ImageManifest};

pub(super) const INDEX: &str = "index.json";
pub(super) const MARKER: &str = "oci-layout";
pub(super) const NAME: &str = "org.opencontainers.image.ref.name";
pub(super) const ROLE: &str = "oplift.dev/role";

pub struct Layout {
    pub(super) path: PathBuf,
    /// An archive's files, by name.
    archived: Option<BTreeMap<String, FileRange>>,
}

pub(super) struct LayoutEntry {
    pub name: Reference,
    pub role: Role,
    pub digest: Digest,
}

pub(super) fn blob_name(digest: &Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

impl Layout {
    /// A layout in a directory that need not exist yet.
    pub(super) fn in_directory(path: PathBuf) -> Self {
        Self { path, archived: None }
    }

    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut layout = Self::in_directory(path.into());
        if !path.is_dir() {
            let file = File::open(path).map_err(failed_to("read", path))?;
            layout.archived = Some(
                list_archive(file, path)
                    .map_err(|cause| layout.error(LayoutError::InvalidArchive(cause)))?,
            );
        }
        Ok(layout)
    }

    pub(super) fn entries(&self) -> Result<Vec<LayoutEntry>, Error> {
        #[derive(Deserialize)]
        struct LayoutIndex {
            manifests: Vec<Descriptor>,
        }
        let entry = |Descriptor { annotations, digest, .. }| {
            let role = json::typed(annotations.get(ROLE)?.as_str().into()).ok()?;
            Some(LayoutEntry { name: annotations.get(NAME)?.parse().ok()?, role, digest })
        };
        let index = self.file(INDEX).ok_or_else(|| {
            self.error(match self.file(MARKER) {
                Some(_) => LayoutError::Interrupted,
                None => LayoutError::NotAMirror,
            })
        })?;
        let index =
            serde_json::from_slice::<LayoutIndex>(&self.read(&index, limits::LAYOUT_INDEX_BYTES)?)
                .ok();
        let entries: Option<Vec<LayoutEntry>> =
            index.and_then(|index| index.manifests.into_iter().map(entry).collect());
        entries
            .filter(|entries| entries.iter().any(|entry| entry.role.is_catalog()))
            .ok_or_else(|| self.error(LayoutError::ForeignIndex))
    }

    pub(super) fn manifest(
        &self,
        image: &Reference,
        digest: &Digest,
    ) -> Result<ImageManifest, Error> {
        let range = self.blob(digest).ok_or_else(|| self.damaged(digest))?;
        let bytes = self.read(&range, limits::REGISTRY_DOCUMENT_BYTES)?;
        if Digest::sha256(&bytes) != *digest {
            return Err(self.damaged(digest));
        }
        Ok(ImageManifest::parse(bytes, image)?)
    }

    /// Returns a blob after verifying its digest.
    pub(super) async fn verified_blob(&self, digest: &Digest) -> Option<FileRange> {
        let range = self.blob(digest)?;
        (range.digest().await.ok()? == *digest).then_some(range)
    }

    pub(super) fn damaged(&self, digest: &Digest) -> Error {
        self.error(LayoutError::DamagedBlob(digest.clone()))
    }

    pub(super) fn blob(&self, digest: &Digest) -> Option<FileRange> {
        self.file(&blob_name(digest))
    }

    pub(super) fn file(&self, name: &str) -> Option<FileRange> {
        match &self.archived {
            Some(files) => files.get(name).cloned(),
            None => FileRange::from_file(self.path.join(name)),
        }
    }

    fn read(&self, range: &FileRange, limit: u64) -> Result<Vec<u8>, Error> {
        if range.size > limit {
            return Err(self.error(LayoutError::TooLarge(limit)));
        }
        let mut bytes = Vec::new();
        let read = range.open().and_then(|mut file| file.read_to_end(&mut bytes));
        read.map_err(failed_to("read", &range.path))?;
        Ok(bytes)
    }

    pub(super) fn error(&self, cause: LayoutError) -> Error {
        Error::Layout { path: self.path.clone(), cause }
    }
}

fn list_archive(file: File, path: &Path) -> io::Result<BTreeMap<String, FileRange>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(file).entries_with_seek()? {
        let entry = entry.map_err(|_| io::Error::other("a header is damaged"))?;
        let name = entry.path()?.to_string_lossy().trim_start_matches("./").to_owned();
        files.insert(
            name,
            FileRange { path: path.into(), offset: entry.raw_file_position(), size: entry.size() },
        );
    }
    let length = fs::metadata(path)?.len();
    if files.values().any(|file| file.offset.saturating_add(file.size) > length) {
        return Err(io::Error::other("it is cut short"));
    }
    Ok(files)
}
