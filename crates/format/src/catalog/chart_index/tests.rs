use serde_json::json;

use super::*;

const INDEX: &str = r#"apiVersion: v1
entries:
  db:
  - annotations:
      changes: |
        - name: decoy
          version: 9.9.9

        # not a comment
      quoted: "one
        version: 8.8.8"
    apiVersion: v2
    appVersion: 1.10
    dependencies:
    - name: common
      version: 7.7.7
    description: A database,
      "folded" over two lines
    digest: 0000000000000000000000000000000000000000000000000000000000000001
    name: db
    urls:
    - db-2.0.0.tgz
    - ignored.tgz
    version: v2.0.0
  - name: db
    deprecated: true
    # a comment
    keywords: [a,
      b]
    urls: [https://other.example/db-1.0.0.tgz]
    version: 1.0.0
  web:
  - name: web
    urls:
    - web.tgz
    version: 0.1.0-rc.1+build
generated: "2026-01-01T00:00:00Z"
"#;

fn request(charts: &[String]) -> IndexRequest<'_> {
    IndexRequest { charts, ignores_digests: false, resolve: &|url| Some(url.into()) }
}

fn parse(text: impl AsRef<[u8]>) -> Result<Index, Error> {
    read(Cursor::new(text.as_ref()), request(&[]))
}

fn names(index: &Index) -> Vec<&str> {
    index.packages.values().flat_map(|it| it.bundles.keys()).map(String::as_str).collect()
}

#[test]
fn each_chart_is_a_package_with_its_versions() {
    let index = parse(INDEX).unwrap();
    assert_eq!(names(&index), ["db.v1.0.0", "db.v2.0.0", "web.v0.1.0-rc.1+build"]);
    let head = index.packages["db"].head().unwrap();
    assert_eq!(head.image, "db-2.0.0.tgz");
    assert_eq!(head.summary, "A database, \"folded\" over two lines");
    let chart = head.chart.clone().unwrap();
    assert_eq!(chart.app_version.unwrap(), "1.10");
    assert_eq!(chart.digest.unwrap().hex(), format!("{:064}", 1));
    assert!(index.packages["db"].bundles["db.v1.0.0"].deprecation.is_some());

    let only_web = read(Cursor::new(INDEX), request(&["web".into()])).unwrap();
    assert_eq!(names(&only_web), ["web.v0.1.0-rc.1+build"]);
    let unchecked =
        read(Cursor::new(INDEX), IndexRequest { ignores_digests: true, ..request(&[]) });
    assert_eq!(
        unchecked.unwrap().packages["db"].head().unwrap().chart.clone().unwrap().digest,
        None
    );
}

#[test]
fn skimming_drops_the_unused_fields_and_changes_no_result() {
    let mut skim = skim::Skim::default();
    let mut lines: Vec<String> = INDEX.split_inclusive('\n').map(String::from).collect();
    for line in &mut lines {
        skim.apply(line);
    }
    for unused in ["decoy", "8.8.8", "v2\n", "common", "keywords", "b]"] {
        assert!(!lines.concat().contains(unused), "{unused}");
    }

    let long = "é".repeat(100_000);
    for text in [
        INDEX.to_owned(),
        INDEX.replace('\n', "\r\n"),
        INDEX.replace("\n  ", "\n     "),
        INDEX.replace("\n    ", "\n          ").replace("\n  - ", "\n      -   "),
        INDEX.replace("\n  - ", "\n  -\n    "),
        INDEX.replace("decoy", &long).replace("A database", &long),
    ] {
        let collector = Collector::new(request(&[]));
        let whole = yaml::read(&mut text.as_bytes(), &collector).unwrap();
        assert_eq!(yaml::read_skimmed(&mut text.as_bytes(), &collector).unwrap(), whole);
        assert_eq!(whole["db"].bundles.len(), 2);
    }
}

#[test]
fn an_index_reads_the_same_however_it_was_saved() {
    let expected = parse(INDEX).unwrap();
    let quoted = INDEX.replace(" 1.10", " '1.10'").replace(" 00", " sha256:00");
    let value = document::read(quoted.as_bytes()).unwrap().remove(0).value;
    let collector = Collector::new(request(&[]));
    assert_eq!(json::read(value.to_string().as_bytes(), &collector).unwrap(), expected.packages);
    for text in [
        format!("\u{feff}{}", INDEX.replace('\n', "\r\n")),
        format!("# head\n---\n---\n{INDEX}---\n"),
        INDEX.trim_end().into(),
        format!("\u{feff} {value:#}"),
        format!("{value}\n---\n# no longer JSON"),
        document::to_yaml(&value),
    ] {
        assert_eq!(parse(&text).unwrap(), expected, "{text}");
    }
    let utf16 = format!("\u{feff}{INDEX}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse(utf16).unwrap(), expected);
}

#[test]
fn anchors_count_also_in_unused_fields() {
    let index = parse(
        "entries:
  db:
  - &first
    name: db
    annotations: {next: &next 2.0.0}
    urls: &urls [db.tgz]
    version: 1.0.0
  - version: *next
    <<: *first
  - <<: [{name: db, version: 3.0.0}, {version: 4.0.0}]
    urls: *urls
",
    );
    assert_eq!(names(&index.unwrap()), ["db.v1.0.0", "db.v2.0.0", "db.v3.0.0"]);

    let levels = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let growing =
        format!("a0: &a0 {}\n{}entries: {{}}", "x".repeat(1000), levels.collect::<String>());
    assert!(parse(growing).unwrap_err().to_string().contains("aliases"));
}

#[test]
fn invalid_versions_are_skipped() {
    let version = |name, version| json!({"name": name, "version": version, "urls": ["a.tgz"]});
    let mut again = version("db", "1.0");
    again["urls"][0] = "again.tgz".into();
    let index = json!({"entries": {
        "db": [
            null, "text", [1], version("db", "1.0.0"), again, version("db", "latest"),
            version("other", "2.0.0"), {"name": "db", "version": "3.0.0", "urls": []},
            {"name": {"a": 1}, "version": ["4.0.0"], "urls": "a.tgz"},
        ],
        "Not_A_Label": [version("Not_A_Label", "1.0.0")],
        "empty": [],
        "null": null,
    }});
    for text in [index.to_string(), document::to_yaml(&index)] {
        let index = parse(text).unwrap();
        assert_eq!((index.packages.len(), names(&index)), (1, vec!["db.v1.0.0"]));
        assert_eq!(index.packages["db"].head().unwrap().image, "a.tgz");
    }
}

#[test]
fn what_is_no_index_is_an_error_that_says_why() {
    for (text, cause) in [
        ("\n<!DOCTYPE html><html>", "web page"),
        ("", "no `entries`"),
        ("Not found", "no `entries`"),
        ("{\"error\": \"log in\"}", "no `entries`"),
        ("entries: [a]", "not a map"),
        ("entries: {db: 1}", "\"db\" is not a list"),
        ("entries: &a {db: *a}", "invalid YAML"),
        ("{\"entries\": {\"db\": [", "invalid YAML"),
        (&INDEX.replace("version: 1.0.0", "version: a: b"), "at line 31"),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
