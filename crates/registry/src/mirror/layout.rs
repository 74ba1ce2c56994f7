//! A mirror on disk: an OCI image layout, as a directory or as a tar archive.
//!
//! Its index names each image as the source did. An archive is read in place, never unpacked.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufWriter, Read},
    path::{Path, PathBuf},
};

use oplift_api::{digest::Digest, json};
use oplift_format::{
    files::{self, failed_to},
    limits,
    reference::Reference,
};
use serde::Deserialize;
use serde_json::json;

use super::{Error, Image, Role, Source};
use crate::{Descriptor, Extent, Manifest, blocking, media_type};

const INDEX: &str = "index.json";
const MARKER: &str = "oci-layout";
const MARKER_CONTENT: &str = r#"{"imageLayoutVersion":"1.0.0"}"#;
const NAME: &str = "org.opencontainers.image.ref.name";
const ROLE: &str = "oplift.dev/role";

pub struct Layout {
    path: PathBuf,
    /// An archive's files, by name.
    archived: Option<BTreeMap<String, Extent>>,
}

struct Entry {
    name: Reference,
    role: Role,
    digest: Digest,
}

/// Fills a directory. For an archive, that is one beside it, which is packed at the end.
pub struct Writer {
    directory: Layout,
    archive: Option<PathBuf>,
    /// The archive that is being replaced.
    earlier: Option<Layout>,
}

fn blob_name(digest: &Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

impl Layout {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut layout = Self { path: path.into(), archived: None };
        if !path.is_dir() {
            let file = File::open(path).map_err(failed_to("read", path))?;
            layout.archived = Some(list_archive(file, path).map_err(|cause| {
                layout.fault(format!("it is not a whole, uncompressed tar archive ({cause}); copy it again, or decompress it"))
            })?);
        }
        Ok(layout)
    }

    /// All of its images, by role.
    pub async fn images(&self) -> Result<Vec<Image>, Error> {
        let mut images = Vec::new();
        for Entry { name, role, digest } in self.entries()? {
            let root = self.manifest(&name, &digest)?;
            images.push(Source::Layout(self).image(name, role, root).await?);
        }
        // A dry run should tell of a copy that was cut short, too.
        let is_whole =
            |blob: &&Descriptor| self.blob(&blob.digest).is_some_and(|b| b.size == blob.size);
        if let Some(blob) = images.iter().flat_map(Image::blobs).find(|blob| !is_whole(blob)) {
            return Err(self.damaged(&blob.digest));
        }
        images.sort_by_key(|image| image.role);
        Ok(images)
    }

    fn entries(&self) -> Result<Vec<Entry>, Error> {
        #[derive(Deserialize)]
        struct Index {
            manifests: Vec<Descriptor>,
        }
        let entry = |Descriptor { annotations, digest, .. }| {
            let role = json::typed(annotations.get(ROLE)?.as_str().into()).ok()?;
            Some(Entry { name: annotations.get(NAME)?.parse().ok()?, role, digest })
        };
        let index = self.file(INDEX).ok_or_else(|| {
            self.fault(match self.file(MARKER) {
                Some(_) => "the mirror into it was interrupted; run that command again",
                None => "it is not a mirror; a catalog's files must first become an image, with `oplift catalog push`",
            })
        })?;
        let index =
            serde_json::from_slice::<Index>(&self.read(&index, limits::LAYOUT_INDEX_BYTES)?).ok();
        let entries: Option<Vec<Entry>> =
            index.and_then(|index| index.manifests.into_iter().map(entry).collect());
        entries.filter(|entries| entries.iter().any(|entry| entry.role.is_catalog())).ok_or_else(
            || self.fault(format!("its {INDEX} is not one that `oplift catalog mirror` wrote")),
        )
    }

    pub(super) fn manifest(&self, image: &Reference, digest: &Digest) -> Result<Manifest, Error> {
        let extent = self.blob(digest).ok_or_else(|| self.damaged(digest))?;
        let bytes = self.read(&extent, limits::REGISTRY_DOCUMENT_BYTES)?;
        if Digest::sha256(&bytes) != *digest {
            return Err(self.damaged(digest));
        }
        Ok(Manifest::parse(bytes, image)?)
    }

    /// A blob whose content has just been checked against its digest.
    pub(super) async fn sound_blob(&self, digest: &Digest) -> Option<Extent> {
        let extent = self.blob(digest)?;
        (extent.digest().await.ok()? == *digest).then_some(extent)
    }

    pub(super) fn damaged(&self, digest: &Digest) -> Error {
        self.fault(format!("{digest} is missing or damaged; copy the mirror here again"))
    }

    fn blob(&self, digest: &Digest) -> Option<Extent> {
        self.file(&blob_name(digest))
    }

    fn file(&self, name: &str) -> Option<Extent> {
        match &self.archived {
            Some(files) => files.get(name).cloned(),
            None => Extent::from_file(self.path.join(name)),
        }
    }

    fn read(&self, extent: &Extent, limit: u64) -> Result<Vec<u8>, Error> {
        if extent.size > limit {
            return Err(self.fault(format!(
                "an index or a manifest is over the limit of {}",
                limits::in_mib(limit)
            )));
        }
        let mut bytes = Vec::new();
        let read = extent.open().and_then(|mut file| file.read_to_end(&mut bytes));
        read.map_err(failed_to("read", &extent.path))?;
        Ok(bytes)
    }

    fn fault(&self, cause: impl Into<String>) -> Error {
        Error::Layout { path: self.path.clone(), cause: cause.into() }
    }
}

fn list_archive(file: File, path: &Path) -> io::Result<BTreeMap<String, Extent>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(file).entries_with_seek()? {
        let entry = entry.map_err(|_| io::Error::other("a header is damaged"))?;
        let name = entry.path()?.to_string_lossy().trim_start_matches("./").to_owned();
        files.insert(
            name,
            Extent { path: path.into(), offset: entry.raw_file_position(), size: entry.size() },
        );
    }
    let length = fs::metadata(path)?.len();
    if files.values().any(|file| file.offset.saturating_add(file.size) > length) {
        return Err(io::Error::other("it is cut short"));
    }
    Ok(files)
}

impl Writer {
    /// Writes nothing yet. A path that ends in `.tar` is an archive.
    pub fn to(path: &Path) -> Result<Self, Error> {
        let archive = path.extension().is_some_and(|end| end == "tar").then(|| path.to_owned());
        let directory =
            if archive.is_some() { path.with_added_extension("partial") } else { path.into() };
        let has_content = fs::read_dir(&directory).is_ok_and(|mut names| names.next().is_some());
        if has_content && !directory.join(MARKER).exists() {
            return Err(files::Error::NotEmpty(directory).into());
        }
        let earlier =
            archive.as_deref().filter(|path| path.exists()).map(Layout::open).transpose()?;
        Ok(Self { directory: Layout { path: directory, archived: None }, archive, earlier })
    }

    /// Refuses to replace anything but a mirror of the same catalog.
    pub(super) fn check_is_for(&self, images: &[Image]) -> Result<(), Error> {
        let indexed = Some(&self.directory).filter(|directory| directory.file(INDEX).is_some());
        for layout in indexed.into_iter().chain(&self.earlier) {
            let is_replaced = |old: &Entry| {
                images.iter().any(|new| {
                    new.role.is_catalog() && new.name.repository() == old.name.repository()
                })
            };
            let entries = layout.entries()?;
            if let Some(other) =
                entries.iter().find(|old| old.role.is_catalog() && !is_replaced(old))
            {
                return Err(
                    layout.fault(format!("it is a mirror of {}; name another place", other.name))
                );
            }
        }
        Ok(())
    }

    pub(super) async fn has(&self, digest: &Digest) -> bool {
        match self.holder(digest) {
            Some(layout) => layout.sound_blob(digest).await.is_some(),
            None => false,
        }
    }

    fn holder(&self, digest: &Digest) -> Option<&Layout> {
        [&self.directory]
            .into_iter()
            .chain(&self.earlier)
            .find(|layout| layout.blob(digest).is_some())
    }

    /// Makes the directory, and returns where blobs are to be put while they are incomplete.
    pub(super) fn begin(&self) -> Result<PathBuf, Error> {
        let root = &self.directory.path;
        files::replace(&root.join(MARKER), MARKER_CONTENT.as_bytes())?;
        fs::create_dir_all(root.join("blobs/sha256")).map_err(failed_to("write in", root))?;
        Ok(root.join("drafts"))
    }

    /// Takes in a checked blob, by way of `draft` unless it is there already.
    pub(super) async fn add(
        &self,
        digest: &Digest,
        content: Extent,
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

    /// The index comes last, and an archive appears in one step: what can be read is complete.
    pub(super) fn finish(&self, images: &[&Image]) -> Result<(), Error> {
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

    fn pack(&self, images: &[&Image], archive: &Path) -> io::Result<()> {
        let digests = images.iter().flat_map(|image| {
            image.manifests().map(Manifest::digest).chain(image.blobs().map(|blob| &blob.digest))
        });
        let blobs = digests.collect::<BTreeSet<_>>().into_iter();
        let blobs = blobs
            .map(|digest| (blob_name(digest), self.holder(digest).and_then(|l| l.blob(digest))));
        let own = [MARKER, INDEX].map(|name| (name.to_owned(), self.directory.file(name)));
        let draft = self.directory.path.join("archive");
        let mut builder = tar::Builder::new(BufWriter::new(File::create(&draft)?));
        for (name, content) in own.into_iter().chain(blobs) {
            let content =
                content.ok_or_else(|| io::Error::other(format!("{name} has vanished")))?;
            let mut header = crate::tar_header(tar::EntryType::Regular, 0o644, content.size);
            builder.append_data(&mut header, name, content.open()?)?;
        }
        builder.into_inner()?.into_inner()?.sync_all()?;
        fs::rename(draft, archive)
    }
}
