//! The disk cache. It is disposable: an entry that is missing or damaged is simply a miss.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
};

use oplift_api::digest::Digest;
use oplift_format::files::{self, failed_to};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;

const CHECKSUM_BYTES: usize = 64;
const RECORD_START: io::SeekFrom = io::SeekFrom::Start(CHECKSUM_BYTES as u64);

#[derive(Debug, Clone)]
pub struct Cache {
    root: PathBuf,
}

/// A blob on its way in. Dropping it leaves nothing behind.
pub(super) struct Draft {
    file: NamedTempFile,
    hasher: Sha256,
}

impl Cache {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    fn blob_path(&self, digest: &Digest) -> PathBuf {
        self.root.join("blobs").join(digest.hex())
    }

    /// A blob whose content has just been checked against its digest.
    pub(super) fn open(&self, digest: &Digest) -> Option<File> {
        let mut file = File::open(self.blob_path(digest)).ok()?;
        let actual = Digest::sha256_reader(&file).ok()?;
        file.rewind().ok()?;
        (actual == *digest).then_some(file)
    }

    pub(super) fn read(&self, digest: &Digest) -> Option<Vec<u8>> {
        fs::read(self.blob_path(digest)).ok().filter(|bytes| Digest::sha256(bytes) == *digest)
    }

    pub(super) fn write(&self, bytes: &[u8]) -> Result<(), files::Error> {
        files::replace(&self.blob_path(&Digest::sha256(bytes)), bytes)
    }

    pub(super) fn draft(&self) -> Result<Draft, files::Error> {
        let directory = self.root.join("blobs");
        let file = fs::create_dir_all(&directory).and_then(|()| NamedTempFile::new_in(&directory));
        Ok(Draft { file: file.map_err(failed_to("write in", &directory))?, hasher: Sha256::new() })
    }

    /// Makes a draft an entry, and opens it from the start.
    pub(super) fn keep(&self, draft: Draft) -> Result<File, files::Error> {
        let path = self.blob_path(&draft.digest());
        rewound(draft.file.persist(&path).map_err(io::Error::from), &path)
    }

    /// A directory for downloads that may have to be taken up again.
    pub fn drafts_for(&self, purpose: &str) -> PathBuf {
        self.root.join("drafts").join(Digest::sha256(purpose).hex())
    }

    /// A value kept under a name, such as a catalog's index: a checksum, then JSON. It may be large,
    /// so its text is never in memory.
    pub fn read_record<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let (mut file, mut checksum) =
            (File::open(self.record_path(name)).ok()?, [0; CHECKSUM_BYTES]);
        file.read_exact(&mut checksum).ok()?;
        if checksum_of_record(&file).ok()? != checksum {
            return None;
        }
        file.seek(RECORD_START).ok()?;
        serde_json::from_reader(BufReader::new(file)).ok()
    }

    pub fn write_record(&self, name: &str, record: &impl Serialize) -> Result<(), files::Error> {
        files::replace_with(&self.record_path(name), |mut file| {
            file.seek(RECORD_START)?;
            let mut buffered = BufWriter::with_capacity(1 << 16, file);
            serde_json::to_writer(&mut buffered, record)?;
            buffered.flush()?;
            let checksum = checksum_of_record(file)?;
            file.rewind()?;
            file.write_all(&checksum)
        })
    }

    fn record_path(&self, name: &str) -> PathBuf {
        self.root.join("records").join(Digest::sha256(name).hex())
    }
}

impl Draft {
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), files::Error> {
        self.hasher.update(bytes);
        self.file.write_all(bytes).map_err(failed_to("write", self.file.path()))
    }

    pub fn digest(&self) -> Digest {
        self.hasher.clone().into()
    }

    /// Opens the content from the start without keeping it: it is gone once the file is closed.
    pub fn into_temporary(self) -> Result<File, files::Error> {
        let path = self.file.path().to_owned();
        rewound(Ok(self.file.into_file()), &path)
    }
}

fn checksum_of_record(mut file: &File) -> io::Result<Vec<u8>> {
    file.seek(RECORD_START)?;
    Ok(Digest::sha256_reader(file)?.hex().into())
}

fn rewound(file: io::Result<File>, path: &Path) -> Result<File, files::Error> {
    file.and_then(|mut file| file.rewind().map(|()| file)).map_err(failed_to("write", path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_entry_is_a_miss() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::new(directory.path().into());
        let digest = Digest::sha256("blob");
        cache.write(b"blob").unwrap();
        cache.write_record("index", &"record").unwrap();
        assert!(cache.open(&digest).is_some());
        assert_eq!(cache.read_record::<String>("index").unwrap(), "record");
        let stored = fs::read_to_string(cache.record_path("index")).unwrap();
        assert_eq!(stored, Digest::sha256("\"record\"").hex() + "\"record\"");

        for path in [cache.blob_path(&digest), cache.record_path("index")] {
            File::options().append(true).open(path).unwrap().write_all(b" ").unwrap();
        }
        assert!(cache.open(&digest).is_none() && cache.read(&digest).is_none());
        assert!(cache.read_record::<String>("index").is_none());
    }
}
