//! Reads and writes file trees. Bundles and catalogs use this form, whether from a directory or an
//! image.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use crate::limits::{self, Size};

/// Contents by relative, slash-separated path. No path has an empty, `.` or `..` part.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Like [`Files`], but with each file's path on disk instead of its content.
pub type Paths = BTreeMap<String, PathBuf>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} holds more than {limit}; check that it is the right directory", path.display())]
    TooLarge { path: PathBuf, limit: String },
    #[error("{} is not empty; name a new directory, or empty this one", .0.display())]
    NotEmpty(PathBuf),
}

pub fn failed_to(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    move |cause| Error::Io { action, path, cause }
}

/// Reads the files that [`list`] finds.
pub fn read(root: &Path, limit: Size, wanted: impl Fn(&str) -> bool) -> Result<Files, Error> {
    read_all(list(root, limit, wanted)?)
}

pub fn read_all(paths: Paths) -> Result<Files, Error> {
    let read = |path: PathBuf| fs::read(&path).map_err(failed_to("read", &path));
    paths.into_iter().map(|(name, path)| Ok((name, read(path)?))).collect()
}

/// The files below `root` whose first path part passes `wanted`. Links are followed.
pub fn list(root: &Path, limit: Size, wanted: impl Fn(&str) -> bool) -> Result<Paths, Error> {
    let too_large = |limit| Error::TooLarge { path: root.into(), limit };
    let mut files = Paths::new();
    let mut entries = 0;
    let mut bytes = 0;
    let mut pending = vec![(root.to_owned(), String::new())];
    while let Some((directory, prefix)) = pending.pop() {
        for entry in fs::read_dir(&directory).map_err(failed_to("read", &directory))? {
            let entry = entry.map_err(failed_to("read", &directory))?;
            let path = entry.path();
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if prefix.is_empty() && !wanted(&name) {
                continue;
            }
            let metadata = fs::metadata(&path).map_err(failed_to("read", &path))?;
            entries += 1;
            bytes += metadata.len();
            if entries > limit.files {
                return Err(too_large(format!("{} files", limit.files)));
            } else if bytes > limit.unpacked_bytes {
                return Err(too_large(limits::in_mib(limit.unpacked_bytes)));
            } else if metadata.is_dir() {
                pending.push((path, format!("{prefix}{name}/")));
            } else if metadata.is_file() {
                files.insert(format!("{prefix}{name}"), path);
            }
        }
    }
    Ok(files)
}

/// Writes a tree into a directory that is new or empty, so that nothing is overwritten.
pub fn write_new(root: &Path, files: &Files) -> Result<(), Error> {
    if fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::NotEmpty(root.into()));
    }
    write(root, files)
}

pub fn write(root: &Path, files: &Files) -> Result<(), Error> {
    let mut files = files.iter();
    files.try_for_each(|(name, content)| replace(&root.join(name), content))
}

/// Replaces a file atomically, so a crash leaves either the old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> Result<(), Error> {
    replace_with(path, |mut file| io::Write::write_all(&mut file, content))
}

/// Like [`replace`], with the content written by `fill`.
pub fn replace_with(
    path: &Path,
    fill: impl FnOnce(&fs::File) -> io::Result<()>,
) -> Result<(), Error> {
    let write = || {
        let directory = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(directory)?;
        let temporary =
            tempfile::Builder::new().make_in(directory, |at| fs::File::create_new(at))?;
        fill(temporary.as_file())?;
        temporary.persist(path)?;
        Ok(())
    };
    write().map_err(failed_to("write", path))
}

/// The files below `directory`, with paths relative to it.
pub fn below<'a>(
    files: &'a Files,
    directory: &'a str,
) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    files.iter().filter_map(move |(path, content)| {
        let name = path.strip_prefix(directory)?.strip_prefix('/')?;
        Some((name, content.as_slice()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_of_the_right_directory_is_refused_for_its_size() {
        let parent = tempfile::tempdir().unwrap();
        for name in ["bundle/a", "b", "c"] {
            replace(&parent.path().join(name), b"").unwrap();
        }
        let limit = Size { files: 2, ..limits::BUNDLE };
        let error = list(parent.path(), limit, |_| true).unwrap_err();
        assert!(error.to_string().ends_with("check that it is the right directory"), "{error}");
        assert_eq!(list(&parent.path().join("bundle"), limit, |_| true).unwrap().len(), 1);
    }
}
