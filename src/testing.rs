//! What unit tests share.

use std::path::Path;

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
pub use testbed::shared;

use crate::{
    api::{Mirror, Release},
    bundle::Bundle,
    digest::Digest,
    document,
    files::Files,
    object::Object,
    version::Version,
};

/// A release of the example operator.
pub fn example(version: &str) -> Bundle {
    Bundle::parse(&example_files(version)).unwrap()
}

pub fn example_files(version: &str) -> Files {
    let catalog = Path::new(env!("CARGO_MANIFEST_DIR")).join("catalog/cache");
    crate::bundle::read_directory(&catalog.join(version)).unwrap()
}

/// A release whose bundle is named by its version.
pub fn release(version: &str) -> Release {
    Release {
        version: v(version),
        bundle: version.into(),
        repository: "registry.example/p".into(),
        digest: Digest::of(version),
        catalog: "main".into(),
        namespace: "home".into(),
        mirrors: Vec::new(),
    }
}

pub fn mirrors(pairs: &[(&str, &str)]) -> Vec<Mirror> {
    pairs.iter().map(|(from, to)| Mirror { from: (*from).into(), to: (*to).into() }).collect()
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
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
