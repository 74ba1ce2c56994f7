//! Evicts the least recently used cache entries, and removes what interrupted runs left behind.
//!
//! A file's modification time is the time of its last use. Several processes may prune one
//! directory at once without a lock: they pick the same files, and a file that is already open
//! stays readable after it is unlinked. Errors are ignored, because the next run tries again.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{BLOBS, DRAFT_LOCK, DRAFTS, RECORDS};

/// An entry used this recently may belong to a running operation, so it stays even over the limit.
const GRACE_PERIOD: Duration = Duration::from_mins(5);
/// Far longer than a download may stall before it fails.
const TEMPORARY_FILE_TTL: Duration = Duration::from_hours(1);
/// How long an interrupted mirror can resume its partial downloads.
const DRAFT_TTL: Duration = Duration::from_hours(7 * 24);
const RECORD_TTL: Duration = Duration::from_hours(30 * 24);

struct CachedFile {
    path: PathBuf,
    size: u64,
    last_used: SystemTime,
}

pub(super) fn prune(root: &Path, limit: u64, now: SystemTime) {
    let mut records = scan(&root.join(RECORDS), now);
    records.retain(|record| !remove_if_idle(&record.path, RECORD_TTL, now));
    // Records are seldom read, so in a single queue with blobs they would always be evicted first.
    let record_bytes = evict(records, limit / 2, now);
    evict(scan(&root.join(BLOBS), now), limit.saturating_sub(record_bytes), now);

    for entry in list(&root.join(DRAFTS)).filter(is_named_by_digest) {
        remove_if_abandoned(&entry.path(), now);
    }
}

/// Lists a directory's entries and removes its stale temporary files. Files with any other name are
/// not the cache's, and are left alone.
fn scan(directory: &Path, now: SystemTime) -> Vec<CachedFile> {
    let mut files = Vec::new();
    for entry in list(directory) {
        if entry.file_name().to_string_lossy().starts_with(".tmp") {
            remove_if_idle(&entry.path(), TEMPORARY_FILE_TTL, now);
        } else if is_named_by_digest(&entry)
            && let Ok(metadata) = entry.metadata()
            && let Ok(last_used) = metadata.modified()
        {
            files.push(CachedFile { path: entry.path(), size: metadata.len(), last_used });
        }
    }
    files
}

/// Removes files, least recently used first, until the rest fit. Returns the size of the rest.
fn evict(mut files: Vec<CachedFile>, limit: u64, now: SystemTime) -> u64 {
    let mut total = files.iter().map(|file| file.size).fold(0, u64::saturating_add);
    files.sort_by_key(|file| file.last_used);
    for file in files {
        if total <= limit {
            break;
        }
        if remove_if_idle(&file.path, GRACE_PERIOD, now) {
            total = total.saturating_sub(file.size);
        }
    }
    total
}

/// Returns whether the file is gone. It reads the time again, as the file may just have been used.
fn remove_if_idle(path: &Path, idle: Duration, now: SystemTime) -> bool {
    match is_idle(path, idle, now) {
        Ok(true) => fs::remove_file(path).is_ok() || !path.exists(),
        Ok(false) => false,
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

fn remove_if_abandoned(drafts: &Path, now: SystemTime) {
    let is_old = |path: &Path| is_idle(path, DRAFT_TTL, now).unwrap_or(false);
    if !is_old(drafts) || !list(drafts).all(|entry| is_old(&entry.path())) {
        return;
    }
    let lock = File::open(drafts.join(DRAFT_LOCK));
    if let Ok(lock) = &lock
        && matches!(lock.try_lock(), Err(TryLockError::WouldBlock))
    {
        return;
    }
    let _ = fs::remove_dir_all(drafts);
}

fn is_idle(path: &Path, idle: Duration, now: SystemTime) -> io::Result<bool> {
    let last_used = fs::symlink_metadata(path)?.modified()?;
    Ok(now.duration_since(last_used).is_ok_and(|age| age >= idle))
}

fn list(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

fn is_named_by_digest(entry: &fs::DirEntry) -> bool {
    let name = entry.file_name();
    name.len() == 64 && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit)
}
