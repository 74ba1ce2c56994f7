//! From a catalog's files to its blobs.

use std::{ops::Range, path::Path};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::blob::Blob;
use crate::{
    document,
    files::{self, Files},
    limits,
    problem::{Place, Problem},
};

const IGNORE_FILE: &str = ".indexignore";

pub struct Located {
    pub blob: Blob,
    pub place: Place,
    /// The blob's bytes in its decoded file.
    pub span: Range<usize>,
}

/// A catalog directory's files. A repository's own `.git` is never content.
pub fn directory(root: &Path) -> Result<Files, files::Error> {
    files::read(root, limits::CATALOG, |name| name != ".git")
}

/// Visits every blob, holding one at a time, and returns what could not be read.
pub fn for_each(files: &Files, mut visit: impl FnMut(Located)) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (path, content) in content_files(files) {
        let read = document::decode(content).and_then(|text| {
            document::for_each(&text, |document| {
                let (place, span) = (Place::line(path, document.line), document.span);
                match Blob::parse(document.value) {
                    Ok(blob) => visit(Located { blob, place, span }),
                    Err(cause) => problems.push(place.problem(cause)),
                }
            })
        });
        problems.extend(read.err().map(|error| Place::file(path).problem(error)));
    }
    problems
}

/// Every blob, or the first thing that could not be read.
pub fn all(files: &Files) -> Result<Vec<Located>, Problem> {
    let mut blobs = Vec::new();
    let problems = for_each(files, |located| blobs.push(located));
    problems.into_iter().next().map_or(Ok(blobs), Err)
}

/// The files that no `.indexignore` excludes. The nearest one that mentions a file decides.
pub fn content_files(files: &Files) -> impl Iterator<Item = (&String, &Vec<u8>)> {
    let mut rules: Vec<(&str, Gitignore)> = files
        .iter()
        .filter_map(|(path, content)| {
            Some((directory_of_ignore_file(path)?, ignore_rules(content)?))
        })
        .collect();
    rules.sort_by_key(|(directory, _)| std::cmp::Reverse(directory.len()));
    files.iter().filter(move |(path, _)| {
        let verdict = rules.iter().find_map(|(directory, rules)| {
            let verdict = rules.matched_path_or_any_parents(path.strip_prefix(directory)?, false);
            (!verdict.is_none()).then(|| verdict.is_ignore())
        });
        verdict != Some(true) && directory_of_ignore_file(path).is_none()
    })
}

fn directory_of_ignore_file(path: &str) -> Option<&str> {
    path.strip_suffix(IGNORE_FILE)
        .filter(|directory| directory.is_empty() || directory.ends_with('/'))
}

fn ignore_rules(content: &[u8]) -> Option<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    for line in document::decode(content).ok()?.lines() {
        // As in Git, a malformed pattern matches nothing.
        let _ = builder.add_line(None, line.trim());
    }
    builder.build().ok()
}
