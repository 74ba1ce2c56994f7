//! Reads a catalog's file tree from memory or disk, applying `.indexignore` rules.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs::File,
    io::{self, Read},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{
    document,
    files::{self, Files, Paths, failed_to},
};

const IGNORE_FILE: &str = ".indexignore";

/// Identifies a file that was read. In an image, its final path is known only after the last layer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(usize);

impl FileId {
    /// Returns this id and advances to the next.
    pub(super) fn allocate(&mut self) -> Self {
        std::mem::replace(self, Self(self.0 + 1))
    }
}

pub type FileIds = BTreeMap<String, FileId>;

/// Consumes a file's content and returns the id assigned to it.
pub type FileSink<'a> = dyn FnMut(&mut dyn Read) -> io::Result<FileId> + 'a;

/// A source of catalog files.
pub trait Tree {
    type Error;

    /// Passes each candidate file to `sink`, and returns the ids of those that belong to the
    /// catalog, by path.
    fn read(&self, sink: &mut FileSink) -> Result<FileIds, Self::Error>;
}

impl Tree for Files {
    type Error = Infallible;

    fn read(&self, sink: &mut FileSink) -> Result<FileIds, Infallible> {
        let file_ids = content_files(self).map(|(path, content)| {
            (path.clone(), sink(&mut content.as_slice()).expect("memory can be read"))
        });
        Ok(file_ids.collect())
    }
}

impl Tree for Paths {
    type Error = files::Error;

    fn read(&self, sink: &mut FileSink) -> Result<FileIds, files::Error> {
        let mut ignore_files = self.clone();
        ignore_files.retain(|name, _| is_ignore_file(name));
        let rules = IgnoreRules::among(&files::read_all(ignore_files)?);
        let file_ids = self.iter().filter(|(name, _)| rules.includes(name)).map(|(name, path)| {
            let file_id = File::open(path).and_then(|mut file| sink(&mut file));
            Ok((name.clone(), file_id.map_err(failed_to("read", path))?))
        });
        file_ids.collect()
    }
}

/// The files that no `.indexignore` excludes.
pub fn content_files(files: &Files) -> impl Iterator<Item = (&String, &Vec<u8>)> {
    let rules = IgnoreRules::among(files);
    files.iter().filter(move |(path, _)| rules.includes(path))
}

/// Each `.indexignore` with its directory, the deepest first.
pub struct IgnoreRules(Vec<(String, Gitignore)>);

impl IgnoreRules {
    pub fn among(files: &Files) -> Self {
        let mut rules: Vec<(String, Gitignore)> = files
            .iter()
            .filter_map(|(path, content)| {
                Some((directory_of_ignore_file(path)?.into(), patterns(content)?))
            })
            .collect();
        rules.sort_by_key(|(directory, _)| std::cmp::Reverse(directory.len()));
        Self(rules)
    }

    /// Whether a file belongs to the catalog. The nearest `.indexignore` that matches it decides.
    pub fn includes(&self, path: &str) -> bool {
        let matched = self.0.iter().find_map(|(directory, rules)| {
            let matched = rules.matched_path_or_any_parents(path.strip_prefix(directory)?, false);
            (!matched.is_none()).then(|| matched.is_ignore())
        });
        matched != Some(true) && !is_ignore_file(path)
    }
}

pub fn is_ignore_file(path: &str) -> bool {
    directory_of_ignore_file(path).is_some()
}

fn directory_of_ignore_file(path: &str) -> Option<&str> {
    path.strip_suffix(IGNORE_FILE)
        .filter(|directory| directory.is_empty() || directory.ends_with('/'))
}

fn patterns(content: &[u8]) -> Option<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    for line in document::decode(content).ok()?.lines() {
        // As in Git, a malformed pattern matches nothing.
        let _ = builder.add_line(None, line.trim());
    }
    builder.build().ok()
}
