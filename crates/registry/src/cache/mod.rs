//! The disk cache of blobs and catalog indexes. A missing or damaged entry is a cache miss, so any
//! entry may be deleted at any time. Reads and writes prune the cache to its size limit.

mod limit;
mod prune;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use oplift_api::digest::Digest;
use oplift_format::{
    files::{self, failed_to},
    sync::lock,
};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;

pub use self::limit::{CacheLimit, InvalidCacheLimit};

const BLOBS: &str = "blobs";
const RECORDS: &str = "records";
const DRAFTS: &str = "drafts";
/// The file that a running mirror keeps locked in its directory of drafts.
pub(crate) const DRAFT_LOCK: &str = "lock";
const PRUNE_INTERVAL: Duration = Duration::from_mins(1);
const CHECKSUM_BYTES: usize = 64;
const RECORD_START: io::SeekFrom = io::SeekFrom::Start(CHECKSUM_BYTES as u64);

#[derive(Debug, Clone)]
pub struct Cache {
    root: PathBuf,
    limit: u64,
    last_pruned: Arc<Mutex<Option<Instant>>>,
    /// Blobs that no registry has. They are held in memory, where no process can evict them.
    pinned: Arc<Mutex<BTreeMap<Digest, Bytes>>>,
}

/// A blob that is being downloaded. Dropping it deletes the file.
pub(super) struct PartialBlob {
    file: NamedTempFile,
    hasher: Sha256,
}

impl Cache {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            limit: CacheLimit::default().bytes(),
            last_pruned: Arc::default(),
            pinned: Arc::default(),
        }
    }

    /// Sets the size limit. Entries used in the last few minutes are kept even if they exceed it.
    pub fn with_limit(self, bytes: u64) -> Self {
        Self { limit: bytes, ..self }
    }

    /// Marks an entry as used, then prunes the cache if that is due. Reads prune too, so that the
    /// cache shrinks again after a burst of writes.
    fn mark_used(&self, entry: &File) {
        // A read-only cache is still usable.
        let _ = entry.set_modified(SystemTime::now());
        self.prune_if_due();
    }

    fn prune_if_due(&self) {
        let mut last_pruned = lock(&self.last_pruned);
        if last_pruned.is_some_and(|at| at.elapsed() < PRUNE_INTERVAL) {
            return;
        }
        *last_pruned = Some(Instant::now());
        drop(last_pruned);
        prune::prune(&self.root, self.limit, SystemTime::now());
    }

    /// Keeps a blob available for as long as this cache or a clone of it exists.
    pub(super) fn pin(&self, bytes: Bytes) {
        lock(&self.pinned).insert(Digest::sha256(&bytes), bytes);
    }

    pub(super) fn pinned(&self, digest: &Digest) -> Option<Bytes> {
        lock(&self.pinned).get(digest).cloned()
    }

    fn blob_path(&self, digest: &Digest) -> PathBuf {
        self.root.join(BLOBS).join(digest.hex())
    }

    /// Opens a blob after verifying its digest.
    pub(super) fn open(&self, digest: &Digest) -> Option<File> {
        let mut file = File::open(self.blob_path(digest)).ok()?;
        let actual = Digest::sha256_reader(&file).ok()?;
        file.rewind().ok()?;
        if actual != *digest {
            return None;
        }
        self.mark_used(&file);
        Some(file)
    }

    pub(super) fn read(&self, digest: &Digest) -> Option<Vec<u8>> {
        if let Some(bytes) = self.pinned(digest) {
            return Some(bytes.to_vec());
        }
        let mut file = File::open(self.blob_path(digest)).ok()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        if Digest::sha256(&bytes) != *digest {
            return None;
        }
        self.mark_used(&file);
        Some(bytes)
    }

    pub(super) fn write(&self, bytes: &[u8]) -> Result<(), files::Error> {
        files::replace(&self.blob_path(&Digest::sha256(bytes)), bytes)?;
        self.prune_if_due();
        Ok(())
    }

    pub(super) fn draft(&self) -> Result<PartialBlob, files::Error> {
        let directory = self.root.join(BLOBS);
        let file = fs::create_dir_all(&directory).and_then(|()| NamedTempFile::new_in(&directory));
        Ok(PartialBlob {
            file: file.map_err(failed_to("write in", &directory))?,
            hasher: Sha256::new(),
        })
    }

    /// Stores a draft as a blob, and returns it open at the start.
    pub(super) fn keep(&self, draft: PartialBlob) -> Result<File, files::Error> {
        let path = self.blob_path(&draft.digest());
        let file = rewound(draft.file.persist(&path).map_err(io::Error::from), &path)?;
        self.mark_used(&file);
        Ok(file)
    }

    /// A directory for resumable downloads. It does not count toward the size limit.
    pub fn drafts_for(&self, purpose: &str) -> PathBuf {
        self.root.join(DRAFTS).join(Digest::sha256(purpose).hex())
    }

    /// Reads a named value, such as a catalog's index. The file holds a checksum and then JSON,
    /// which is streamed because it may be large.
    pub fn read_record<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let mut file = File::open(self.record_path(name)).ok()?;
        let mut checksum = [0; CHECKSUM_BYTES];
        file.read_exact(&mut checksum).ok()?;
        if record_checksum(&file).ok()? != checksum {
            return None;
        }
        self.mark_used(&file);
        file.seek(RECORD_START).ok()?;
        serde_json::from_reader(BufReader::new(file)).ok()
    }

    pub fn write_record(&self, name: &str, record: &impl Serialize) -> Result<(), files::Error> {
        files::replace_with(&self.record_path(name), |mut file| {
            file.seek(RECORD_START)?;
            let mut buffered = BufWriter::with_capacity(1 << 16, file);
            serde_json::to_writer(&mut buffered, record)?;
            buffered.flush()?;
            let checksum = record_checksum(file)?;
            file.rewind()?;
            file.write_all(&checksum)
        })?;
        self.prune_if_due();
        Ok(())
    }

    /// Marks a record as used without reading it. Returns whether the record exists.
    pub fn touch_record(&self, name: &str) -> bool {
        let Ok(file) = File::open(self.record_path(name)) else { return false };
        self.mark_used(&file);
        true
    }

    fn record_path(&self, name: &str) -> PathBuf {
        self.root.join(RECORDS).join(Digest::sha256(name).hex())
    }
}

impl PartialBlob {
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), files::Error> {
        self.hasher.update(bytes);
        self.file.write_all(bytes).map_err(failed_to("write", self.file.path()))
    }

    pub fn digest(&self) -> Digest {
        self.hasher.clone().into()
    }

    /// Returns the content without caching it. The file is deleted when it is closed.
    pub fn into_temporary(self) -> Result<File, files::Error> {
        let path = self.file.path().to_owned();
        rewound(Ok(self.file.into_file()), &path)
    }
}

fn record_checksum(mut file: &File) -> io::Result<Vec<u8>> {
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

    #[test]
    fn a_write_prunes_a_cache_that_is_over_the_default_limit() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::new(directory.path().into());
        let unused = cache.blob_path(&Digest::sha256("unused"));
        fs::create_dir_all(unused.parent().unwrap()).unwrap();
        let sparse = File::create(&unused).unwrap();
        sparse.set_len(2 << 30).unwrap();
        sparse.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();

        cache.write(b"new").unwrap();
        assert!(!unused.exists());
        assert!(cache.read(&Digest::sha256("new")).is_some());
    }

    const HOUR: Duration = Duration::from_hours(1);

    fn set_age(path: &Path, age: Duration) {
        File::open(path).unwrap().set_modified(SystemTime::now() - age).unwrap();
    }

    fn create(path: PathBuf, age: Duration) -> PathBuf {
        files::replace(&path, b"1234").unwrap();
        set_age(&path, age);
        path
    }

    #[test]
    fn evicts_the_least_recently_used_blobs_but_none_in_use() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::new(directory.path().into());
        let blobs = [("read", 5), ("open", 4), ("old1", 3), ("old2", 2)].map(|(content, hours)| {
            cache.write(content.as_bytes()).unwrap();
            let digest = Digest::sha256(content);
            set_age(&cache.blob_path(&digest), HOUR * hours);
            digest
        });
        let present = || blobs.each_ref().map(|digest| cache.blob_path(digest).exists());
        cache.read(&blobs[0]).unwrap();
        cache.open(&blobs[1]).unwrap();

        let other_process = |limit| Cache::new(directory.path().into()).with_limit(limit);
        other_process(12).prune_if_due();
        assert_eq!(present(), [true, true, false, true]);
        other_process(0).prune_if_due();
        assert_eq!(present(), [true, true, false, false]);
    }

    #[test]
    fn open_and_pinned_blobs_outlast_eviction() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::new(directory.path().into());
        cache.pin("pinned".into());
        cache.write(b"open").unwrap();
        let file = cache.open(&Digest::sha256("open")).unwrap();

        prune::prune(directory.path(), 0, SystemTime::now() + HOUR);
        assert!(cache.open(&Digest::sha256("open")).is_none());
        assert_eq!(io::read_to_string(file).unwrap(), "open");
        assert_eq!(cache.read(&Digest::sha256("pinned")).unwrap(), b"pinned");
    }

    #[test]
    fn removes_only_abandoned_drafts_and_unused_records() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        let cache = Cache::new(root.into());
        let year = HOUR * 24 * 365;
        let drafts = |purpose, age| {
            let path = create(cache.drafts_for(purpose).join(DRAFT_LOCK), age);
            set_age(&cache.drafts_for(purpose), year);
            path
        };
        let running = drafts("running", year);
        let held = File::open(&running).unwrap();
        held.lock().unwrap();
        let removed = [
            drafts("abandoned", year),
            create(root.join("blobs/.tmpOld"), HOUR * 2),
            create(cache.record_path("unused"), year),
        ];
        let kept = [
            running,
            drafts("resumable", HOUR * 24),
            create(root.join("blobs/.tmpNew"), Duration::ZERO),
            create(root.join("blobs/notes.txt"), year),
            create(cache.record_path("recent"), HOUR * 24),
            create(cache.record_path("touched"), year),
        ];

        assert!(cache.touch_record("touched"));
        for path in removed {
            assert!(!path.exists(), "{}", path.display());
        }
        for path in kept {
            assert!(path.exists(), "{}", path.display());
        }
    }
}
