//! Where a catalog's files come from, and which of them are content.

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

/// Stands for a file that was read. In an image, its path is certain only after the last layer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(usize);

impl FileId {
    /// Takes this ticket, and leaves the next in its place.
    pub(super) fn draw(&mut self) -> Self {
        std::mem::replace(self, Self(self.0 + 1))
    }
}

pub type FileIds = BTreeMap<String, FileId>;

/// Takes in a file.
pub type FileSink<'a> = dyn FnMut(&mut dyn Read) -> io::Result<FileId> + 'a;

/// A catalog's files, wherever they are.
pub trait Tree {
    type Error;

    /// Hands in every file that may be content, and returns the tickets of those that are.
    fn read(&self, intake: &mut FileSink) -> Result<FileIds, Self::Error>;
}

impl Tree for Files {
    type Error = Infallible;

    fn read(&self, intake: &mut FileSink) -> Result<FileIds, Infallible> {
        let tickets = content_files(self).map(|(path, content)| {
            (path.clone(), intake(&mut content.as_slice()).expect("memory can be read"))
        });
        Ok(tickets.collect())
    }
}

impl Tree for Paths {
    type Error = files::Error;

    fn read(&self, intake: &mut FileSink) -> Result<FileIds, files::Error> {
        let mut ignore_files = self.clone();
        ignore_files.retain(|name, _| is_ignore_file(name));
        let rules = Rules::among(&files::read_all(ignore_files)?);
        let tickets = self.iter().filter(|(name, _)| rules.admit(name)).map(|(name, path)| {
            let ticket = File::open(path).and_then(|mut file| intake(&mut file));
            Ok((name.clone(), ticket.map_err(failed_to("read", path))?))
        });
        tickets.collect()
    }
}

/// The files that no `.indexignore` excludes.
pub fn content_files(files: &Files) -> impl Iterator<Item = (&String, &Vec<u8>)> {
    let rules = Rules::among(files);
    files.iter().filter(move |(path, _)| rules.admit(path))
}

/// Each `.indexignore` with its directory, the deepest first.
pub struct Rules(Vec<(String, Gitignore)>);

impl Rules {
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

    /// The nearest `.indexignore` that mentions a file decides.
    pub fn admit(&self, path: &str) -> bool {
        let verdict = self.0.iter().find_map(|(directory, rules)| {
            let verdict = rules.matched_path_or_any_parents(path.strip_prefix(directory)?, false);
            (!verdict.is_none()).then(|| verdict.is_ignore())
        });
        verdict != Some(true) && !is_ignore_file(path)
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
