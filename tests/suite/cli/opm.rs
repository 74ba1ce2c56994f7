//! opm's commands, against opm's own results where the corpus has them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{
    CliEnv, TestEnv, assert_mentions, children, corpus, example, items,
    mock_registry::MockRegistry, yaml,
};

#[test]
fn render_equals_opm_for_every_bundle_in_the_corpus() {
    let Some(corpus) = corpus() else { return };
    let env = CliEnv::new();
    let bundles: Vec<_> =
        children(&corpus.join("bundles")).iter().flat_map(|package| children(package)).collect();
    assert_eq!(bundles.len(), 147);
    let differs = |bundle: &&std::path::PathBuf| {
        let options = "--migrate-level bundle-object-to-csv-metadata --alpha-image-ref-template bundles.invalid/{{.Package}}:v{{.Version}}";
        let expected = corpus.join("expected").join(format!(
            "{}.json",
            bundle.strip_prefix(corpus.join("bundles")).unwrap().display()
        ));
        let expected: Value = serde_json::from_slice(&std::fs::read(expected).unwrap()).unwrap();
        env.oplift(&format!("render {options} '{}'", bundle.display())).json() != expected
    };
    let step = if testbed::run_long_test("three in four of the corpus's bundles") { 1 } else { 4 };
    assert_eq!(
        bundles.iter().step_by(step).filter(differs).collect::<Vec<_>>(),
        Vec::<&std::path::PathBuf>::new()
    );
}

#[test]
fn render_refuses_what_opm_refuses() {
    let Some(corpus) = corpus() else { return };
    let rejected = std::fs::read_to_string(corpus.join("expected/rejected.tsv")).unwrap();
    let paths: Vec<&str> =
        rejected.lines().skip(1).filter_map(|row| row.split('\t').next()).collect();
    assert_eq!(paths.len(), 40);
    for path in paths {
        assert_eq!(
            CliEnv::new()
                .oplift(&format!("render '{}'", corpus.join(path).display()))
                .refused(&[path]),
            ""
        );
    }
}

#[test]
fn the_corpus_catalog_is_valid_and_survives_a_migration() {
    let Some(corpus) = corpus() else { return };
    let env = CliEnv::new();
    let catalog = format!("'{}'", corpus.join("catalog").display());
    assert_eq!(env.oplift(&format!("validate {catalog} -o json")).json()["passed"], true);
    env.oplift(&format!("migrate {catalog} out")).exits(0, &["26 files"]);
    env.oplift(&format!("migrate {catalog} out")).refused(&["not empty"]);
    let rendered = env.oplift("render out").json_stream();
    assert!(rendered == env.oplift(&format!("render {catalog}")).json_stream());
    assert_eq!(rendered.len(), 26 + 59 + 528);
    assert_eq!(items(&env.oplift("alpha list channels out -o json").json()).len(), 59);
}

#[test]
fn by_default_a_rendered_bundle_carries_its_objects() {
    let rendered = CliEnv::new().oplift(&format!("render '{}' -o yaml", example("1.0.0"))).ok();
    let blob = yaml(&rendered);
    let objects = items(&blob["properties"])
        .iter()
        .filter(|property| property["type"] == "olm.bundle.object");
    let kind = |object: &Value| {
        serde_json::from_slice::<Value>(
            &BASE64_STANDARD.decode(object["value"]["data"].as_str().unwrap()).unwrap(),
        )
        .unwrap()["kind"]
            .clone()
    };
    assert_eq!(
        objects.map(kind).collect::<Vec<_>>(),
        ["CustomResourceDefinition", "ClusterServiceVersion"]
    );
    assert_eq!(json!([blob["name"], blob["image"]]), json!(["cache.v1.0.0", ""]));
}

#[test]
fn the_example_template_becomes_a_catalog_that_can_be_listed_and_drawn() {
    let registry = MockRegistry::start();
    let env = CliEnv::with_registry(&registry.host);
    for bundle in children(example("").as_ref()) {
        env.push(&bundle, &format!("cache-bundle:{}", bundle.file_name().unwrap().display()));
    }
    let template =
        std::fs::read_to_string(testbed::workspace_root().join("catalog/template.yaml")).unwrap();
    let template = template.replace("registry.example/oplift", &registry.host);
    env.write("template.yaml", &template);
    let catalog = env.oplift("alpha render-template semver template.yaml -o yaml --use-http").ok();
    assert_eq!(
        env.oplift_with_input("render-template -o yaml --plain-http", &template).ok(),
        catalog
    );
    env.oplift("render-template basic template.yaml").refused(&["has the schema olm.semver"]);
    env.write("index/catalog.yaml", catalog);
    env.oplift("validate index").ok();

    assert_eq!(
        env.oplift("alpha list packages index").ok(),
        "NAME    DISPLAY NAME   DEFAULT CHANNEL\ncache   Cache          stable-v1\n"
    );
    let drawing = "\
cache / stable-v1 (default)
  ●   1.2.0  head; replaces 1.1.0; skips 1.0.0, 1.0.1
  ●   1.1.0  replaces 1.0.1; skips 1.0.0
  │ ○ 1.0.1  skips 1.0.0
  │ ○ 1.0.0
";
    assert_eq!(env.oplift("graph index -o text").ok(), drawing);
    let mermaid = env
        .oplift("alpha render-graph index -p cache --minimum-edge cache.v1.0.1 --draw-v0-semantics")
        .ok();
    assert_mentions(
        &mermaid,
        &[
            "graph LR",
            "[\"cache.v1.0.1\"]-- replace --> cache-stable-v1-cache.v1.1.0",
            "[\"cache.v1.0.1\"]:::skipped",
        ],
    );
    env.oplift("graph index -p cash").refused(&["no package cash"]);
}

#[test]
fn init_and_generate_write_what_a_pipeline_expects() {
    let env = CliEnv::new();
    env.write("README.md", "\u{feff}A cache.");
    env.write("icon", "<svg/>");
    let expected = json!({"schema": "olm.package", "name": "cache", "defaultChannel": "stable", "description": "A cache.",
        "icon": {"base64data": "PHN2Zy8+", "mediatype": "image/svg+xml"}});
    assert_eq!(env.oplift("init cache -c stable -d README.md -i icon").json(), expected);
    env.oplift("init cache -i README.md").refused(&["README.md is not a PNG"]);

    env.write("my index/catalog.json", "");
    env.oplift("generate dockerfile 'my index/' -i scratch -l 'note=a \"$b\"\nRUN c'").ok();
    let dockerfile = env.read("my index.Dockerfile");
    assert_mentions(
        &dockerfile,
        &[
            "COPY [\"my index\",\"/configs\"]",
            "\nFROM scratch\n",
            "index.configs.v1=/configs",
            r#"LABEL "note"="a \"\$b\"\nRUN c""#,
        ],
    );
    assert!(!dockerfile.contains("ENTRYPOINT"));
    env.oplift("generate dockerfile 'my index'").refused(&["must not exist yet"]);
}
