//! What unit tests share.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::{bundle::Bundle, document, files::Files, object::Object, version::Version};

/// A path in the shared test material. Where that is absent the test is skipped, except in CI.
pub fn shared(path: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../shared")
        .join(path);
    if path.exists() {
        return Some(path);
    }
    assert!(
        std::env::var_os("CI").is_none(),
        "{} is missing",
        path.display()
    );
    // The test harness captures `eprintln!` but not the handle.
    writeln!(std::io::stderr(), "SKIPPED: {} is missing", path.display()).unwrap();
    None
}

/// The directory of every bundle in the corpus.
pub fn corpus_bundles() -> Vec<PathBuf> {
    let children = |path: PathBuf| path.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let root = shared("corpus/bundles").into_iter();
    root.flat_map(children).flat_map(children).collect()
}

/// A release of the example operator.
pub fn example(version: &str) -> Bundle {
    let catalog = Path::new(env!("CARGO_MANIFEST_DIR")).join("catalog/cache");
    Bundle::parse(&crate::bundle::read_directory(&catalog.join(version)).unwrap()).unwrap()
}

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn v(text: &str) -> Version {
    text.parse().unwrap()
}

pub fn yaml(text: &str) -> Value {
    document::read(text.as_bytes()).unwrap().remove(0).value
}

pub fn objects(text: &str) -> Vec<Object> {
    let documents = document::read(text.as_bytes()).unwrap().into_iter();
    documents.map(|d| Object::new(d.value).unwrap()).collect()
}

pub fn files(entries: &[(&str, &str)]) -> Files {
    let entry = |(path, text): &(&str, &str)| ((*path).to_owned(), text.as_bytes().to_vec());
    entries.iter().map(entry).collect()
}
