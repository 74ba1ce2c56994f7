//! Writes a mirror to disk, as an OCI image layout in a directory or a tar archive.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufWriter},
    path::{Path, PathBuf},
};

use oplift_api::{digest::Digest, json};
use oplift_format::files::{self, failed_to};
use serde_json::json;

use super::{
    Error, LayoutError, MirrorImage,
    layout::{INDEX, Layout, LayoutEntry, MARKER, NAME, ROLE, blob_name},
};
use crate::{Descriptor, FileRange, ImageManifest, blocking, media_type};

const MARKER_CONTENT: &str = r#"{"imageLayoutVersion":"1.0.0"}"#;

/// An archive is assembled in a directory next to it, and packed at the end.
pub struct LayoutWriter {
    directory: Layout,
    archive: Option<PathBuf>,
    /// The archive that is being replaced.
    previous: Option<Layout>,
}

impl LayoutWriter {
    /// Writes nothing yet. A path that ends in `.tar` is an archive.
    pub fn new(path: &Path) -> Result<Self, Error> {
        let archive = path.extension().is_some_and(|end| end == "tar").then(|| path.to_owned());
        let directory =
            if archive.is_some() { path.with_added_extension("partial") } else { path.into() };
        let has_content = fs::read_dir(&directory).is_ok_and(|mut names| names.next().is_some());
        if has_content && !directory.join(MARKER).exists() {
            return Err(files::Error::NotEmpty(directory).into());
        }
        let previous =
            archive.as_deref().filter(|path| path.exists()).map(Layout::open).transpose()?;
        Ok(Self { directory: Layout::in_directory(directory), archive, previous })
    }

    /// Refuses to replace anything but a mirror of the same catalog.
    pub(super) fn check_same_catalog(&self, images: &[MirrorImage]) -> Result<(), Error> {
        let indexed = Some(&self.directory).filter(|directory| directory.file(INDEX).is_some());
        for layout in indexed.into_iter().chain(&self.previous) {
            let is_replaced = |old: &LayoutEntry| {
                images.iter().any(|new| {
                    new.role.is_catalog() && new.name.repository() == old.name.repository()
                })
            };
            let entries = layout.entries()?;
            if let Some(other) =
                entries.iter().find(|old| old.role.is_catalog() && !is_replaced(old))
            {
                return Err(layout.error(LayoutError::OtherCatalog(other.name.to_string())));
            }
        }
        Ok(())
    }

    pub(super) async fn has(&self, digest: &Digest) -> bool {
        match self.layout_with(digest) {
            Some(layout) => layout.verified_blob(digest).await.is_some(),
            None => false,
        }
    }

    fn layout_with(&self, digest: &Digest) -> Option<&Layout> {
        [&self.directory]
            .into_iter()
            .chain(&self.previous)
            .find(|layout| layout.blob(digest).is_some())
    }

    /// Creates the layout's directory, and returns the directory for incomplete blobs.
    pub(super) fn begin(&self) -> Result<PathBuf, Error> {
        let root = &self.directory.path;
        files::replace(&root.join(MARKER), MARKER_CONTENT.as_bytes())?;
        fs::create_dir_all(root.join("blobs/sha256")).map_err(failed_to("write in", root))?;
        Ok(root.join("drafts"))
    }

    /// Adds a verified blob. It is copied to `draft` if it is not there yet, and then renamed.
    pub(super) async fn add(
        &self,
        digest: &Digest,
        content: FileRange,
        draft: PathBuf,
    ) -> Result<(), Error> {
        let path = self.directory.path.join(blob_name(digest));
        let entry = path.clone();
        let added = blocking(move || {
            if content.path != draft {
                io::copy(&mut content.open()?, &mut File::create(&draft)?)?;
            }
            fs::rename(draft, entry)
        });
        Ok(added.await.map_err(failed_to("write", &path))?)
    }

    /// Writes the index last and renames an archive into place, so a readable mirror is always
    /// complete.
    pub(super) fn finish(&self, images: &[&MirrorImage]) -> Result<(), Error> {
        let root = &self.directory.path;
        for manifest in images.iter().flat_map(|image| image.manifests()) {
            files::replace(&root.join(blob_name(manifest.digest())), &manifest.bytes)?;
        }
        let entries = images.iter().map(|image| {
            let Descriptor { media_type, digest, size, .. } = &image.root.descriptor;
            let annotations = json!({NAME: image.name.to_string(), ROLE: json::to_value(&image.role)});
            json!({"mediaType": media_type, "digest": digest, "size": size, "annotations": annotations})
        });
        let index = json!({"schemaVersion": 2, "mediaType": media_type::OCI_INDEX, "manifests": entries.collect::<Vec<_>>()});
        files::replace(&root.join(INDEX), index.to_string().as_bytes())?;
        if let Some(archive) = &self.archive {
            self.pack(images, archive).map_err(failed_to("write", archive))?;
            fs::remove_dir_all(root).map_err(failed_to("remove", root))?;
        }
        Ok(())
    }

    fn pack(&self, images: &[&MirrorImage], archive: &Path) -> io::Result<()> {
        let digests = images.iter().flat_map(|image| {
            image
                .manifests()
                .map(ImageManifest::digest)
                .chain(image.blobs().map(|blob| &blob.digest))
        });
        let blobs = digests.collect::<BTreeSet<_>>().into_iter();
        let blobs = blobs.map(|digest| {
            (blob_name(digest), self.layout_with(digest).and_then(|l| l.blob(digest)))
        });
        let own = [MARKER, INDEX].map(|name| (name.to_owned(), self.directory.file(name)));
        let draft = self.directory.path.join("archive");
        let mut builder = tar::Builder::new(BufWriter::new(File::create(&draft)?));
        for (name, content) in own.into_iter().chain(blobs) {
            let content = content
                .ok_or_else(|| io::Error::other(format!("{name} was removed during the copy")))?;
            let mut header = crate::tar_header(tar::EntryType::Regular, 0o644, content.size);
            builder.append_data(&mut header, name, content.open()?)?;
        }
        builder.into_inner()?.into_inner()?.sync_all()?;
        fs::rename(draft, archive)
    }
}
