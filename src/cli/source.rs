//! Arguments that name a directory or an image.

use std::{convert::Infallible, fmt, path::Path, str::FromStr};

use anyhow::{Context, Result, bail, ensure};
use oplift_format::{
    bundle::{self, Bundle},
    catalog::{
        self, Index,
        tree::{FileIds, FileSink, Tree},
    },
    files::{self, Files, Paths},
    limits,
    reference::Reference,
};
use oplift_registry::{ImageContent, Layers};

use super::{Global, console};

#[derive(Debug, Clone)]
pub struct SourceArg(String);

/// A catalog whose files are read on demand.
pub enum CatalogFiles {
    Disk(Paths),
    Image(Layers),
    /// From a pipe.
    Memory(Files),
}

impl Tree for CatalogFiles {
    type Error = anyhow::Error;

    fn read(&self, sink: &mut FileSink) -> Result<FileIds> {
        Ok(match self {
            Self::Disk(paths) => paths.read(sink)?,
            Self::Image(layers) => layers.read(sink)?,
            Self::Memory(files) => files.read(sink)?,
        })
    }
}

impl SourceArg {
    /// The image reference, or `None` for a path. An image must have a registry, a tag or a digest,
    /// so that a mistyped directory is not looked up on Docker Hub.
    pub fn image(&self) -> Result<Option<Reference>> {
        let text = &self.0;
        if Path::new(text).exists() {
            return Ok(None);
        }
        let has_registry = text
            .split_once('/')
            .is_some_and(|(first, _)| first.contains('.') || first == "localhost");
        let is_image = !text.starts_with(['.', '/']) && (has_registry || text.contains(':'));
        ensure!(
            is_image,
            "there is no directory {text}; an image is written like registry.example/team/name:1.2.3"
        );
        Ok(Some(text.parse()?))
    }

    /// Reads the files. Without `expected`, it detects whether they are a bundle or a catalog.
    pub async fn load(
        &self,
        global: &Global,
        expected: Option<ImageContent>,
    ) -> Result<(ImageContent, Files)> {
        if let Some(reference) = self.image()? {
            let client = global.registry()?;
            let image = client.image(&reference).await?;
            let content = expected.unwrap_or_else(|| image.content());
            return Ok((content, client.files(&image, content).await?));
        }
        let path = Path::new(&self.0);
        let content = expected.unwrap_or(if bundle::is_directory(path) {
            ImageContent::Bundle
        } else {
            ImageContent::Catalog
        });
        let files = match content {
            ImageContent::Bundle => bundle::read_directory(path)?,
            ImageContent::Catalog => match catalog_paths(path)? {
                Some(paths) => files::read_all(paths)?,
                None => read_pipe(path)?,
            },
        };
        Ok((content, files))
    }

    pub async fn bundle(&self, global: &Global) -> Result<(Bundle, Files)> {
        let (_, files) = self.load(global, Some(ImageContent::Bundle)).await?;
        Ok((self.parse_bundle(&files)?, files))
    }

    pub fn parse_bundle(&self, files: &Files) -> Result<Bundle> {
        Bundle::parse(files).with_context(|| self.to_string())
    }

    pub async fn catalog(&self, global: &Global) -> Result<Files> {
        Ok(self.load(global, Some(ImageContent::Catalog)).await?.1)
    }

    pub async fn tree(&self, global: &Global) -> Result<CatalogFiles> {
        if let Some(reference) = self.image()? {
            let client = global.registry()?;
            let image = client.image(&reference).await?;
            return Ok(CatalogFiles::Image(client.layers(&image, ImageContent::Catalog).await?));
        }
        let path = Path::new(&self.0);
        Ok(match catalog_paths(path)? {
            Some(paths) => CatalogFiles::Disk(paths),
            None => CatalogFiles::Memory(read_pipe(path)?),
        })
    }

    pub async fn index(&self, global: &Global) -> Result<Index> {
        match Index::read(&self.tree(global).await?)? {
            (_, errors) if !errors.is_empty() => {
                bail!("{self}: {}; `oplift validate {self}` lists all errors", errors[0])
            }
            (index, _) => Ok(index),
        }
    }
}

/// The files of a catalog that is a directory or one regular file.
fn catalog_paths(path: &Path) -> Result<Option<Paths>> {
    let metadata = path.metadata().map_err(files::failed_to("read", path))?;
    if metadata.is_dir() {
        return Ok(Some(catalog::read::list_files(path)?));
    }
    let limit = limits::CATALOG.unpacked_bytes;
    ensure!(
        metadata.len() <= limit,
        "{} is over the limit of {}",
        path.display(),
        limits::in_mib(limit)
    );
    Ok(metadata.is_file().then(|| [(file_name(path), path.into())].into()))
}

fn read_pipe(path: &Path) -> Result<Files> {
    Ok([(file_name(path), console::read_input(path)?)].into())
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

impl FromStr for SourceArg {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.into()))
    }
}

impl fmt::Display for SourceArg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
