mod advice;

use proptest::prelude::*;
use testbed::shared;

use super::*;
use crate::{
    catalog::read,
    files::Files,
    testing::{files, seeded},
};

/// A package whose default channel is the first. A bundle is named by its version.
fn package(name: &str, channels: &[(&str, &str)], properties: &[(&str, &str)]) -> String {
    let mut documents =
        vec![format!("{{schema: olm.package, name: {name}, defaultChannel: {}}}", channels[0].0)];
    let mut versions = BTreeSet::new();
    for (channel, entries) in channels {
        documents.push(format!(
            "{{schema: olm.channel, package: {name}, name: {channel}, entries: [{entries}]}}"
        ));
        versions.extend(entries.split("name: ").skip(1).map(|rest| &rest[..5]));
    }
    documents.extend(versions.into_iter().map(|version| {
        let more = properties.iter().find(|(of, _)| *of == version).map_or("", |(_, more)| more);
        format!(
            "{{schema: olm.bundle, package: {name}, name: {version}, image: r.example/{name}:{version},
              properties: [{{type: olm.package, value: {{packageName: {name}, version: {version}}}}}, {more}]}}"
        )
    }));
    format!("---\n{}\n", documents.join("\n---\n"))
}

/// The filtered catalog, and its notes and warnings.
fn filtered(catalog: &Files, choices: &[&str]) -> Result<(Index, String), SelectionError> {
    let (index, _) = Index::from_files(catalog);
    let choices: Vec<PackageFilter> =
        choices.iter().map(|choice| choice.parse().unwrap()).collect();
    let mut selection = Selection::new(&index, &choices)?;
    let filtered = Index::from_files(&selection.filter(catalog)?).0;
    Ok((filtered, [selection.notes, selection.warnings].concat().join("\n")))
}

fn bundles(index: &Index) -> Vec<String> {
    let line = |package: &Package| format!("{}: {}", package.name, some_of(package.bundles.keys()));
    index.packages.values().map(line).collect()
}

fn catalog(text: &str) -> Files {
    files(&[("catalog.yaml", text)])
}

const CHAIN: &str = "{name: 1.0.0}, {name: 1.1.0, replaces: 1.0.0}, {name: 1.2.0, replaces: 1.1.0}, {name: 1.3.0, replaces: 1.2.0}";

#[test]
fn a_range_that_cuts_another_channel_than_the_default_is_repaired() {
    let deprecations = "---\n{schema: olm.deprecations, package: p, entries: [
        {reference: {schema: olm.channel, name: stable}, message: a},
        {reference: {schema: olm.bundle, name: 1.0.0}, message: b}]}";
    let source = package("p", &[("stable", "{name: 1.0.0}"), ("fast", CHAIN)], &[]) + deprecations;
    let (index, messages) = filtered(&catalog(&source), &["p:fast@1.0.0 || 1.3.0"]).unwrap();
    assert_eq!(bundles(&index), ["p: 1.0.0, 1.1.0, 1.2.0, 1.3.0"]);
    assert_eq!(index.packages["p"].default_channel, "fast");
    assert!(index.packages["p"].bundles["1.0.0"].deprecation.is_some());
    assert!(
        messages.contains("adding p 1.1.0, 1.2.0: the upgrade from 1.0.0 to 1.3.0"),
        "{messages}"
    );

    let (index, messages) = filtered(&catalog(&source), &["p:fast@>=1.2"]).unwrap();
    assert_eq!(bundles(&index), ["p: 1.2.0, 1.3.0"]);
    assert!(messages.contains("no upgrade path from 1.0.0;"), "{messages}");
}

#[test]
fn an_invalid_filter_is_refused_with_a_hint() {
    let patches = "{name: 1.0.0}, {name: 1.0.1}, {name: 1.0.2, skips: [1.0.0, 1.0.1]}";
    let source =
        catalog(&package("postgres", &[("stable", patches), ("old", "{name: 0.9.0}")], &[]));
    for (choice, phrase) in [
        ("postgres:stable@<1.0.2", "1.0.0, 1.0.1; add 1.0.2"),
        ("postgress", "did you mean postgres?"),
        ("postgres:beta", "its channels are: old, stable"),
        ("postgres@2", "choose from: 1.0.2, 1.0.1, 1.0.0, 0.9.0"),
        ("postgres:old,stable@1", "channel old of postgres has no version"),
    ] {
        let error = filtered(&source, &[choice]).unwrap_err().to_string();
        assert!(error.contains(phrase), "{error}");
    }
    let two_heads = catalog(&package("p", &[("stable", "{name: 1.0.0}, {name: 2.0.0}")], &[]));
    assert!(filtered(&two_heads, &["p"]).unwrap_err().to_string().contains("several heads"));
}

#[test]
fn providers_are_added_in_a_version_that_meets_every_requirement() {
    let api = "{group: g, version: v1, kind: K}";
    let needs = |package: &str, range: &str| {
        format!(
            "{{type: olm.package.required, value: {{packageName: {package}, versionRange: '{range}'}}}}"
        )
    };
    let app = format!("{}, {{type: olm.gvk.required, value: {api}}}", needs("db", ">=1.0.0"));
    let db = format!(
        "{{type: olm.gvk, value: {api}}}, {}, {}",
        needs("disk", "<1.3.0"),
        needs("tape", ">1.0.0")
    );
    let source = [
        package("app", &[("stable", "{name: 1.0.0}")], &[("1.0.0", &app)]),
        package("db", &[("stable", CHAIN)], &[("1.1.0", &db)]),
        package("disk", &[("stable", CHAIN)], &[]),
        package("other", &[("stable", CHAIN)], &[]),
    ];
    let source = catalog(&source.concat());
    let (index, messages) = filtered(&source, &["app"]).unwrap();
    assert_eq!(bundles(&index), ["app: 1.0.0", "db: 1.1.0", "disk: 1.2.0"]);
    assert!(messages.contains("needs tape >1.0.0, which this catalog lacks"), "{messages}");
    let (index, _) = filtered(&source, &["app", "disk@1.0.0"]).unwrap();
    assert_eq!(bundles(&index)[2], "disk: 1.0.0");
}

/// Every pair of bundles of which the first leads to the second.
fn upgrades(package: &Package, channel: &str) -> BTreeSet<(String, String)> {
    let graph = Graph::for_channel(package, channel).unwrap();
    let pairs = graph.nodes.iter().map(|node| node.entry).flat_map(|start| {
        let ends = graph.paths_from((&start.name, &start.version), |_, _| true).into_keys();
        ends.map(|end| (start.name.clone(), end.into()))
    });
    pairs.collect()
}

#[track_caller]
fn assert_same_upgrades(whole: &Package, part: &Package) {
    for (name, channel) in &part.channels {
        let is_kept = |bundle: &String| channel.entries.iter().any(|entry| entry.name == *bundle);
        let mut expected = upgrades(whole, name);
        expected.retain(|(from, to)| is_kept(from) && is_kept(to));
        assert_eq!(upgrades(part, name), expected);
    }
}

#[test]
fn the_oldest_and_newest_of_a_published_channel_make_a_valid_catalog() {
    let Some(corpus) = shared("corpus/catalog") else { return };
    for directory in corpus.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let source = read::directory(&directory).unwrap();
        // Skip large catalogs: their descriptions are slow to parse and add nothing to the graph.
        if source.values().map(Vec::len).sum::<usize>() > 200_000 {
            continue;
        }
        for package in Index::from_files(&source).0.packages.values() {
            let graph = Graph::for_channel(package, &package.default_channel).unwrap();
            let oldest = graph.nodes[0].entry;
            let newest = graph.head().unwrap();
            let choice = format!(
                "{}:{}@{} || {}",
                package.name, package.default_channel, oldest.version, newest.version
            );
            let (index, _) = filtered(&source, &[&choice]).unwrap();
            assert_same_upgrades(package, &index.packages[&package.name]);
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_part_that_has_the_head_is_valid_and_neither_loses_nor_gains_an_upgrade(
        bundles in prop::collection::vec((any::<bool>(), prop::option::of(0..9usize)), 1..9),
    ) {
        let entry = |(minor, (_, floor)): (usize, &(bool, Option<usize>))| {
            let range = floor.map(|floor| format!(", skipRange: '>=1.{floor}.0'")).unwrap_or_default();
            format!("{{name: 1.{}.0, replaces: 1.{minor}.0{range}}}", minor + 1)
        };
        let entries: Vec<String> = bundles.iter().enumerate().map(entry).collect();
        let source = catalog(&package("p", &[("stable", &entries.join(", "))], &[]));
        let chosen = (1..=bundles.len()).filter(|minor| bundles[minor - 1].0 || *minor == bundles.len());
        let chosen: Vec<String> = chosen.map(|minor| format!("1.{minor}.0")).collect();
        let (index, _) = filtered(&source, &[&format!("p@{}", chosen.join(" || "))]).unwrap();
        prop_assert!(chosen.iter().all(|name| index.packages["p"].bundles.contains_key(name)));
        assert_same_upgrades(&Index::from_files(&source).0.packages["p"], &index.packages["p"]);
    }
}
