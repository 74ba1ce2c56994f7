//! Fixtures for unit tests.

use std::path::Path;

use oplift_api::{Mirror, Release, digest::Digest, version::Version};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::{
    bundle::Bundle,
    catalog::{
        Index, Package,
        blob::{Blob, ChannelBlob},
    },
    document,
    files::Files,
    object::Object,
};

/// A release of the example operator.
pub fn example(version: &str) -> Bundle {
    Bundle::parse(&example_files(version)).unwrap()
}

pub fn example_files(version: &str) -> Files {
    let catalog = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../catalog/cache");
    crate::bundle::read_directory(&catalog.join(version)).unwrap()
}

/// A release whose bundle is named by its version.
pub fn release(version: &str) -> Release {
    Release {
        version: v(version),
        bundle: version.into(),
        repository: "registry.example/p".into(),
        digest: Digest::sha256(version),
        catalog: "main".into(),
        namespace: "home".into(),
        mirrors: Vec::new(),
        chart: None,
    }
}

pub fn mirrors(pairs: &[(&str, &str)]) -> Vec<Mirror> {
    pairs.iter().map(|(from, to)| Mirror { from: (*from).into(), to: (*to).into() }).collect()
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Runs a test of deeply nested values on as much stack as oplift's own threads have.
pub fn on_a_full_stack(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().stack_size(crate::limits::STACK_BYTES);
    thread.spawn(test).unwrap().join().unwrap();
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

/// The package `p`, whose channel `stable` has these entries. A bundle is named by its version.
pub fn package(entries: &str) -> Package {
    let channel =
        yaml(&format!("{{schema: olm.channel, package: p, name: stable, entries: [{entries}]}}"));
    let Ok(Blob::Channel(channel)) = Blob::parse(channel) else { panic!("not a channel") };
    package_with_channel(channel)
}

pub fn package_with_channel(channel: ChannelBlob) -> Package {
    let bundle = |name: &str| {
        format!(
            "{{schema: olm.bundle, package: p, name: {name}, properties: [{{type: olm.package, value: {{packageName: p, version: {name}}}}}]}}"
        )
    };
    let texts = channel
        .entries
        .iter()
        .map(|entry| bundle(&entry.name))
        .chain(["{schema: olm.package, name: p, defaultChannel: stable}".into()]);
    let mut blobs: Vec<Blob> = texts.map(|text| Blob::parse(yaml(&text)).unwrap()).collect();
    blobs.push(Blob::Channel(channel));
    let (mut index, diagnostics) = Index::from_blobs(blobs, "a test");
    assert_eq!(diagnostics, []);
    index.packages.remove("p").unwrap()
}
