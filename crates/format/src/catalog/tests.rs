use std::{collections::BTreeMap, fs};

use oplift_api::version::Version;
use proptest::prelude::*;
use testbed::shared;

use super::{
    blob::{Blob, ChannelEntry, IndexMask},
    edges::{self, ChannelMember, DeclaredEdges},
    template::{CatalogTemplate, RenderedBundles},
    *,
};
use crate::{
    document,
    testing::{files, package_with_channel, seeded, yaml},
};

#[test]
fn the_corpus_templates_render_to_the_corpus_channels() {
    let Some(corpus) = shared("corpus") else { return };
    let templates = ["basic", "semver"]
        .into_iter()
        .flat_map(|kind| corpus.join("templates").join(kind).read_dir().unwrap());
    let templates: Vec<_> = templates.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(templates.len(), 9);
    for path in templates {
        let published = read::all(
            &read::directory(&corpus.join("catalog").join(path.file_stem().unwrap())).unwrap(),
        )
        .unwrap();
        let published: Vec<Blob> = published.into_iter().map(|located| located.blob).collect();
        let images = published.iter().filter_map(|blob| match blob {
            Blob::Bundle(bundle) => Some((bundle.image.clone(), bundle.clone())),
            _ => None,
        });
        let template = CatalogTemplate::parse(
            document::read(&fs::read(&path).unwrap()).unwrap().remove(0).value,
        )
        .unwrap();
        let rendered = template.render(&images.collect::<RenderedBundles>()).unwrap();
        let (rendered, mut published) =
            (Index::from_blobs(rendered, "").0, Index::from_blobs(published, "").0);
        if template.schema() == template::SEMVER {
            // Some were published with an older opm, which also skipped what it replaced.
            let channels =
                published.packages.values_mut().flat_map(|package| package.channels.values_mut());
            for ChannelEntry { edges, .. } in channels.flat_map(|channel| &mut channel.entries) {
                edges.skips.retain(|skipped| *skipped != edges.replaces);
            }
        }
        assert_eq!(rendered, published, "{}", path.display());
    }
}

#[test]
fn a_semver_template_takes_build_metadata_unless_that_is_all_that_differs() {
    let render = |versions: [&str; 2]| {
        let rendered = versions.map(|version| {
            let text = format!("{{schema: olm.bundle, package: p, name: {version}, properties: [{{type: olm.package, value: {{packageName: p, version: {version}}}}}]}}");
            let Ok(Blob::Bundle(bundle)) = Blob::parse(yaml(&text)) else { panic!("not a bundle") };
            (version.to_owned(), bundle)
        });
        let template = format!(
            "{{Schema: olm.semver, Stable: {{Bundles: [{{Image: {}}}, {{Image: {}}}]}}}}",
            versions[0], versions[1]
        );
        CatalogTemplate::parse(yaml(&template)).unwrap().render(&rendered.into())
    };
    assert_eq!(render(["1.0.0+a", "1.0.1+b"]).unwrap().len(), 4);
    assert!(
        render(["1.0.0+a", "1.0.0+b"]).unwrap_err().to_string().contains("build metadata aside")
    );
}

#[test]
fn an_error_in_one_package_leaves_the_others_indexed() {
    let valid = "{schema: olm.package, name: p, defaultChannel: c}\n---\n{schema: olm.channel, package: p, name: c}";
    let (index, diagnostics) = Index::from_files(&files(&[
        ("p.yaml", valid),
        ("q.yaml", "schema: ["),
        ("docs/a.md", "b"),
        (".indexignore", "docs/"),
    ]));
    assert_eq!(index.packages.keys().collect::<Vec<_>>(), ["p"]);
    assert_eq!(
        diagnostics.iter().map(|diagnostic| &diagnostic.location.file).collect::<Vec<_>>(),
        ["q.yaml"]
    );
}

#[test]
fn a_long_file_is_read_up_to_its_first_error_unless_it_is_not_text() {
    let package = |n| {
        format!(
            "{{\"schema\": \"olm.package\", \"name\": \"p{n}\", \"description\": \"{:900}\"}}\n",
            ""
        )
    };
    let packages = |numbers: std::ops::Range<usize>| numbers.map(package).collect::<String>();
    let read = |parts: &[&[u8]]| {
        let (files, mut lines) = ([("a".into(), parts.concat())].into(), Vec::new());
        let diagnostics =
            read::for_each(&files, IndexMask, drop, |it| lines.extend(it.location.line));
        (lines, diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>())
    };
    let head = packages(0..300);
    let tail = packages(300..600);
    assert_eq!(
        read(&[head.as_bytes(), b"{\"a\" 1}{\"b\" 1}", tail.as_bytes()]),
        ((1..=300).collect(), vec!["a: invalid JSON: expected `:` at line 301 column 6".into()])
    );
    assert_eq!(
        read(&[head.as_bytes(), b"{\"a\" 1}", tail.as_bytes(), b"\xFF"]),
        (Vec::new(), vec![format!("a: {}", document::Error::Encoding)])
    );
}

#[test]
fn the_index_mask_drops_nothing_that_the_index_needs() {
    let Some(corpus) = shared("corpus") else { return };
    // These have each kind of dependency, and native APIs.
    let rendered = ["cert-manager", "cluster-aas-operator", "debezium-operator", "ndmspc-operator"]
        .map(|package| read::directory(&corpus.join("expected").join(package)).unwrap());
    for mut files in rendered {
        let package = read::all(&files).unwrap()[0].blob.package().to_owned();
        files.insert("p".into(), format!("{{schema: olm.package, name: {package}}}").into());
        let whole = read::all(&files).unwrap().into_iter().map(|located| located.blob);
        let index = Index::from_files(&files).0;
        assert_eq!(
            (index.bundle_count(), &index),
            (files.len() - 1, &Index::from_blobs(whole.collect(), "").0)
        );
    }
}

fn member(version: Version, channels: &[&str], default: Option<&str>) -> ChannelMember {
    let declared = DeclaredEdges {
        channels: channels.iter().map(|name| (*name).into()).collect(),
        default_channel: default.map(Into::into),
        ..DeclaredEdges::default()
    };
    ChannelMember { name: version.to_string(), version, declared }
}

#[test]
fn the_default_channel_must_exist_and_is_not_a_pre_releases() {
    let stable = member(Version::new(1, 0, 0), &["stable", "fast"], None);
    let newest = |default| member("2.0.0-rc.1".parse().unwrap(), &["candidate"], Some(default));
    assert_eq!(edges::default_channel(&[stable.clone(), newest("fast")]), Some("fast"));
    assert_eq!(edges::default_channel(&[stable, newest("absent")]), Some("stable"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn edges_by_version_lead_to_the_newest_through_every_minor(numbers in prop::collection::btree_set((0..3u64, 0..3u64, 0..3u64), 2..12)) {
        let members: Vec<ChannelMember> = numbers.iter().map(|(x, y, z)| member(Version::new(*x, *y, *z), &[], None)).collect();
        let package = package_with_channel(edges::channel("p", "stable", members.iter().collect()));
        let graph = Graph::for_channel(&package, "stable").unwrap();
        let oldest = &members[0];
        let newest = members.last().unwrap();
        prop_assert!(graph.dead_ends().is_empty());
        let path = &graph.paths_from((&oldest.name, &oldest.version), |_, _| true)[newest.name.as_str()];
        let newest_patches: BTreeMap<_, _> = members.iter().map(|m| ((m.version.major, m.version.minor), &m.version)).collect();
        let expected: Vec<&Version> = newest_patches.into_values().filter(|version| **version != oldest.version).collect();
        prop_assert_eq!(path.iter().map(|hop| &hop.version).collect::<Vec<_>>(), expected);
    }
}
