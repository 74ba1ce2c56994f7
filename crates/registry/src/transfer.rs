//! Blobs of any size, between a registry and the disk. None is ever held in memory.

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

use crate::{Client, Descriptor, Error, blocking, pull::pulling};

const UPLOAD_BUFFER_BYTES: usize = 1 << 18;

/// Where a blob lies on disk: in a file of its own, or within an archive.
#[derive(Debug, Clone)]
pub struct Extent {
    pub path: PathBuf,
    pub offset: u64,
    pub size: u64,
}

/// Counts the bytes that go to and from registries.
#[derive(Debug, Clone, Default)]
pub struct Meter(Arc<AtomicU64>);

impl Meter {
    pub fn add(&self, bytes: u64) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Extent {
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

    pub(super) fn body(&self, meter: &Meter) -> Body {
        let (extent, meter) = (self.clone(), meter.clone());
        let chunks = async move {
            let file = tokio::fs::File::from_std(extent.open()?.into_inner());
            io::Result::Ok(ReaderStream::with_capacity(file.take(extent.size), UPLOAD_BUFFER_BYTES))
        };
        let counted = chunks.try_flatten_stream().inspect_ok(move |c| meter.add(c.len() as u64));
        Body::wrap_stream(counted)
    }
}

impl Client {
    /// Brings a blob to `path`, going on from what an earlier attempt left there, and checks it.
    pub async fn download(
        &self,
        image: &Reference,
        blob: &Descriptor,
        path: &Path,
        meter: &Meter,
    ) -> Result<Extent, Error> {
        let unwritable = |cause| Error::Disk(failed_to("write", path)(cause));
        let open = File::options().create(true).append(true).open(path);
        let mut file = open.map_err(unwritable)?;
        if let Some(mut cached) = self.cache.open(&blob.digest) {
            file.set_len(0).and_then(|()| io::copy(&mut cached, &mut file)).map_err(unwritable)?;
        }
        let extent = || {
            Extent::from_file(path.into()).ok_or_else(|| unwritable(io::ErrorKind::NotFound.into()))
        };
        let mut may_start_over = extent()?.size > 0;
        loop {
            let before = extent()?.size;
            let outcome = self.fetch_rest(image, blob, (&mut file, path), before, meter).await;
            let got = extent()?;
            // A connection that breaks is taken up again for as long as that gains something.
            if (before + 1..blob.size).contains(&got.size)
                && !matches!(outcome, Err(Error::Disk(_)))
            {
                continue;
            }
            let (subject, expected) = (image.repository(), blob.digest.clone());
            let error = match outcome {
                Err(error) => error,
                Ok(()) if got.size < blob.size => Error::Truncated {
                    subject,
                    digest: expected,
                    received: got.size,
                    expected: blob.size,
                },
                Ok(()) => match got.digest().await.map_err(Error::Disk)? {
                    actual if actual == expected => return Ok(got),
                    actual => Error::Corrupt { subject, expected, actual },
                },
            };
            if error.is_about_content() {
                file.set_len(0).map_err(unwritable)?;
                if std::mem::take(&mut may_start_over) {
                    continue;
                }
            }
            return Err(error);
        }
    }

    /// Appends what follows the first `have` bytes. A registry may send it all instead.
    async fn fetch_rest(
        &self,
        image: &Reference,
        blob: &Descriptor,
        (file, path): (&mut File, &Path),
        mut have: u64,
        meter: &Meter,
    ) -> Result<(), Error> {
        if have >= blob.size {
            return Ok(());
        }
        let unwritable = |cause| Error::Disk(failed_to("write", path)(cause));
        let subject = format!("layer {} of {}", blob.digest, image.repository());
        let (transport, errand) = (self.transport()?, pulling(image, &subject));
        let url = transport.url(image, &format!("blobs/{}", blob.digest))?;
        let get = |http: &reqwest::Client, url| match have {
            0 => http.get(url),
            _ => http.get(url).header(RANGE, format!("bytes={have}-")),
        };
        let mut response = transport.send(errand, &url, get).await?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            file.set_len(0).map_err(unwritable)?;
            have = 0;
        }
        while have < blob.size
            && let Some(chunk) = transport.chunk(errand, &mut response).await?
        {
            file.write_all(&chunk).map_err(unwritable)?;
            have += chunk.len() as u64;
            meter.add(chunk.len() as u64);
        }
        Ok(())
    }
}
