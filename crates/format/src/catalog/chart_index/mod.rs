//! Reads the `index.yaml` of a chart repository as a stream, so that only the result takes memory.
//!
//! As in Helm, an invalid version is skipped, and an index that cannot be parsed is an error.

mod json;
mod skim;
#[cfg(test)]
mod tests;
mod tokens;
mod yaml;

use std::{
    cell::Cell,
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Cursor, Read, Seek},
};

use oplift_api::{Dependencies, digest::Digest, json::text};
use serde_json::Value;

use super::{BundleEntry, Index, Package, intern::InternedDependencies};
use crate::{chart::ChartMetadata, document, limits};

/// The fields of a version that are read.
const FIELDS: [&str; 7] =
    ["appVersion", "deprecated", "description", "digest", "name", "urls", "version"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is a web page")]
    WebPage,
    #[error("it has no `entries`")]
    NoEntries,
    #[error("{0}")]
    Misshapen(String),
    #[error(transparent)]
    Document(#[from] document::Error),
    #[error(
        "it has more than {} versions; name fewer charts in spec.charts",
        limits::CHART_VERSIONS
    )]
    TooManyVersions,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What to take from an index.
#[derive(Clone, Copy)]
pub struct IndexRequest<'a> {
    /// Empty means all.
    pub charts: &'a [String],
    pub ignores_digests: bool,
    /// Makes an archive's URL absolute, or returns `None` if it cannot be used.
    pub resolve: &'a dyn Fn(&str) -> Option<String>,
}

pub fn read(mut file: impl Read + Seek, request: IndexRequest<'_>) -> Result<Index, Error> {
    let mut start = Vec::new();
    file.by_ref().take(1024).read_to_end(&mut start)?;
    if let [0xFE, 0xFF, ..] | [0xFF, 0xFE, ..] = start[..] {
        // Files in UTF-16 are small in practice.
        file.read_to_end(&mut start)?;
        return read_utf8(Cursor::new(document::decode(&start)?.as_bytes()), request);
    }
    read_utf8(BufReader::with_capacity(1 << 16, file), request)
}

fn read_utf8(mut file: impl BufRead + Seek, request: IndexRequest<'_>) -> Result<Index, Error> {
    let collector = || Collector::new(request);
    let first = from_start(&mut file)?.fill_buf()?.trim_ascii_start().first().copied();
    let quickly = match first {
        Some(b'<') => return Err(Error::WebPage),
        Some(b'{') => json::read(&mut file, &collector()),
        _ => yaml::read_skimmed(&mut file, &collector()),
    };
    // The whole YAML grammar includes JSON, and has the last word on what is an error.
    let mut packages = quickly.or_else(|_| yaml::read(from_start(&mut file)?, &collector()))?;
    packages.retain(|_, package| !package.bundles.is_empty());
    Ok(Index { packages })
}

/// Rewinds to the first byte after any byte order mark.
fn from_start<R: BufRead + Seek>(file: &mut R) -> io::Result<&mut R> {
    const MARK: &[u8] = "\u{feff}".as_bytes();
    file.rewind()?;
    if file.fill_buf()?.starts_with(MARK) {
        file.consume(MARK.len());
    }
    Ok(file)
}

type Packages = BTreeMap<String, Package>;

/// Turns the versions that either syntax yields into packages.
struct Collector<'a> {
    request: IndexRequest<'a>,
    taken: Cell<usize>,
    no_dependencies: InternedDependencies,
}

impl<'a> Collector<'a> {
    fn new(request: IndexRequest<'a>) -> Self {
        Self { request, taken: Cell::new(0), no_dependencies: Dependencies::default().into() }
    }

    fn wants(&self, chart: &str) -> bool {
        self.request.charts.is_empty() || self.request.charts.iter().any(|name| name == chart)
    }

    /// `None` for an invalid version.
    fn entry(&self, chart: &str, fields: &Value) -> Result<Option<BundleEntry>, Error> {
        let metadata = ChartMetadata::read(fields).ok().filter(|it| it.name == chart);
        let url = Some(text(&fields["urls"][0])).filter(|url| !url.is_empty());
        let (Some(metadata), Some(url)) = (metadata, url.and_then(self.request.resolve)) else {
            return Ok(None);
        };
        self.taken.set(self.taken.get() + 1);
        if self.taken.get() > limits::CHART_VERSIONS {
            return Err(Error::TooManyVersions);
        }
        let digest =
            if self.request.ignores_digests { None } else { digest(text(&fields["digest"])) };
        let entry = BundleEntry::from_chart(&metadata, url, digest);
        Ok(Some(BundleEntry { dependencies: self.no_dependencies.clone(), ..entry }))
    }
}

fn digest(stated: &str) -> Option<Digest> {
    format!("sha256:{}", stated.trim().trim_start_matches("sha256:")).parse().ok()
}

/// Of two entries for one version, the first counts.
fn package(chart: &str, entries: Vec<BundleEntry>) -> Package {
    let bundles = entries.into_iter().rev().map(|entry| (entry.name.clone(), entry)).collect();
    let mut package = Package { bundles, ..Package::for_chart(chart) };
    // Only the head's description is shown, and the others would be much of the memory.
    let head = package.head().map(|head| head.name.clone());
    for entry in package.bundles.values_mut().filter(|entry| Some(&entry.name) != head.as_ref()) {
        entry.summary = String::new();
    }
    package
}
