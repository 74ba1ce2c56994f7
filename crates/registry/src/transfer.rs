//! Streams blobs of any size between a registry and the disk.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use futures::{TryFutureExt, TryStreamExt};
use oplift_api::digest::Digest;
use oplift_format::{
    files::{self, failed_to},
    reference::Reference,
};
use reqwest::{Body, StatusCode, header::RANGE};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use crate::{Descriptor, Error, RegistryClient, blocking, transport::RequestScope};

const UPLOAD_BUFFER_BYTES: usize = 1 << 18;

/// The location of a blob on disk: a whole file, or a range of an archive.
#[derive(Debug, Clone)]
pub struct FileRange {
    pub path: PathBuf,
    pub offset: u64,
    pub size: u64,
}

/// A counter that concurrent transfers add to.
#[derive(Debug, Clone, Default)]
pub struct SharedCounter(Arc<AtomicU64>);

impl SharedCounter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl FileRange {
    pub fn from_file(path: PathBuf) -> Option<Self> {
        Some(Self { size: fs::metadata(&path).ok()?.len(), offset: 0, path })
    }

    pub fn open(&self) -> io::Result<io::Take<File>> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.offset))?;
        Ok(file.take(self.size))
    }

    pub async fn digest(&self) -> Result<Digest, files::Error> {
        let extent = self.clone();
        let digest = blocking(move || Digest::sha256_reader(extent.open()?)).await;
        digest.map_err(failed_to("read", &self.path))
    }

    pub(super) fn body(&self, traffic: &SharedCounter) -> Body {
        let extent = self.clone();
        let traffic = traffic.clone();
        let chunks = async move {
            let file = tokio::fs::File::from_std(extent.open()?.into_inner());
            io::Result::Ok(ReaderStream::with_capacity(file.take(extent.size), UPLOAD_BUFFER_BYTES))
        };
        let counted = chunks.try_flatten_stream().inspect_ok(move |c| traffic.add(c.len() as u64));
        Body::wrap_stream(counted)
    }
}

impl RegistryClient {
    /// Downloads a blob to `path` and verifies it. Resumes from what an earlier attempt left there.
    pub async fn download(
        &self,
        image: &Reference,
        blob: &Descriptor,
        path: &Path,
        traffic: &SharedCounter,
    ) -> Result<FileRange, Error> {
        let write_error = |cause| Error::Disk(failed_to("write", path)(cause));
        let open = File::options().create(true).append(true).open(path);
        let mut file = open.map_err(write_error)?;
        if let Some(pinned) = self.cache.pinned(&blob.digest) {
            file.set_len(0).and_then(|()| file.write_all(&pinned)).map_err(write_error)?;
        } else if let Some(mut cached) = self.cache.open(&blob.digest) {
            file.set_len(0).and_then(|()| io::copy(&mut cached, &mut file)).map_err(write_error)?;
        }
        let extent = || {
            FileRange::from_file(path.into())
                .ok_or_else(|| write_error(io::ErrorKind::NotFound.into()))
        };
        let mut may_start_over = extent()?.size > 0;
        loop {
            let before = extent()?.size;
            let outcome = self.fetch_rest(image, blob, (&mut file, path), before, traffic).await;
            let downloaded = extent()?;
            // Resume after a broken connection, as long as each attempt makes progress.
            if (before + 1..blob.size).contains(&downloaded.size)
                && !matches!(outcome, Err(Error::Disk(_)))
            {
                continue;
            }
            let subject = image.repository();
            let expected = blob.digest.clone();
            let error = match outcome {
                Err(error) => error,
                Ok(()) if downloaded.size < blob.size => Error::Truncated {
                    subject,
                    digest: expected,
                    received: downloaded.size,
                    expected: blob.size,
                },
                Ok(()) => match downloaded.digest().await.map_err(Error::Disk)? {
                    actual if actual == expected => return Ok(downloaded),
                    actual => Error::Corrupt { subject, expected, actual },
                },
            };
            if error.is_about_content() {
                file.set_len(0).map_err(write_error)?;
                // The partial file of an earlier run may have been the cause.
                if may_start_over {
                    may_start_over = false;
                    continue;
                }
            }
            return Err(error);
        }
    }

    /// Appends the blob from `offset` on. If the registry ignores the range, the file is rewritten.
    async fn fetch_rest(
        &self,
        image: &Reference,
        blob: &Descriptor,
        (file, path): (&mut File, &Path),
        mut offset: u64,
        traffic: &SharedCounter,
    ) -> Result<(), Error> {
        if offset >= blob.size {
            return Ok(());
        }
        let write_error = |cause| Error::Disk(failed_to("write", path)(cause));
        let subject = format!("layer {} of {}", blob.digest, image.repository());
        let transport = self.transport()?;
        let scope = RequestScope::pull(image, &subject);
        let url = transport.url(image, &format!("blobs/{}", blob.digest))?;
        let get = |http: &reqwest::Client, url| match offset {
            0 => http.get(url),
            _ => http.get(url).header(RANGE, format!("bytes={offset}-")),
        };
        let mut response = transport.send(scope, &url, get).await?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            file.set_len(0).map_err(write_error)?;
            offset = 0;
        }
        while offset < blob.size
            && let Some(chunk) = transport.chunk(scope, &mut response).await?
        {
            file.write_all(&chunk).map_err(write_error)?;
            offset += chunk.len() as u64;
            traffic.add(chunk.len() as u64);
        }
        Ok(())
    }
}
