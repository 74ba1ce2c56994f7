//! The advice of `oplift convert` about its input.

use crate::support::{CliEnv, TestEnv};

fn object(kind: &str, namespace: &str, name: &str, spec: &str) -> String {
    let version = if kind == "OperatorGroup" { "v1" } else { "v1alpha1" };
    format!(
        "---\n{{apiVersion: operators.coreos.com/{version}, kind: {kind}, metadata: {{name: {name}, namespace: {namespace}}}, spec: {{{spec}}}}}\n"
    )
}

fn db(namespace: &str, spec: &str) -> String {
    object("Subscription", namespace, "db", &format!("name: db, {spec}"))
}

fn group(namespace: &str, name: &str) -> String {
    object("OperatorGroup", namespace, name, &format!("targetNamespaces: [{namespace}]"))
}

fn source(namespace: &str, name: &str) -> String {
    object("CatalogSource", namespace, name, &format!("image: 'r.example/{namespace}:1'"))
}

#[test]
fn about_olms_manifests() {
    let env = CliEnv::new();
    let plain = || db("a", "");
    let copy = |namespace, spec| db(namespace, spec) + &group(namespace, "g");
    let named = |namespace, name, package| object("Subscription", namespace, name, package);
    let odd = || db("a", "installPlanApproval: Manual, startingCSV: odd");
    let csv = object("ClusterServiceVersion", "a", "odd", "version: 2.0.0");
    let selecting = |spec| {
        db("null", "")
            + &object(
                "OperatorGroup",
                "null",
                "g",
                &format!("{spec} selector: {{matchLabels: {{a: b}}}}"),
            )
    };
    let pinned = source("olm", "c").replace(":1", &format!("@sha256:{}", "0".repeat(64)));
    let refusals = [
        (db("a", "channel: 4.10"), "put it in quotes", db("a", "channel: '4.10'")),
        (named("a", "db", "name: My_DB"), "is not a name; use", plain()),
        (plain() + &db("a", "channel: x"), "the two differ; keep one", plain()),
        (copy("a", "") + &group("a", "h"), "refuses too; keep one", copy("a", "")),
        (odd(), "give its ClusterServiceVersion too", odd() + &csv),
        (odd(), "or remove the field", db("a", "installPlanApproval: Manual")),
        (selecting(""), "list them in spec.targetNamespaces", selecting("targetNamespaces: [a],")),
        (copy("a", "") + &db("b", "channel: x"), "make them so", copy("a", "") + &copy("b", "")),
        (plain() + &db("b", ""), "or convert one", plain()),
        (source("a", "c") + &source("b", "c"), "rename one", source("a", "c") + &source("b", "d")),
        (
            named("a", "db", "name: a") + &db("b", ""),
            "has its name; rename one",
            named("a", "other", "name: a") + &db("b", ""),
        ),
    ];
    let warnings = [
        (plain(), "give the group too", copy("a", "")),
        (db("a", "source: c"), "convert that source too", db("a", "source: c") + &source("a", "c")),
        (source("olm", "c"), "use a digest to pin it", pinned),
    ];
    for (code, rows) in [(1, &refusals[..]), (0, &warnings)] {
        for (wrong, advice, right) in rows {
            env.oplift_with_input("convert -f -", wrong).exits(code, &[advice]);
            let run = env.oplift_with_input("convert -f -", right);
            assert!(!run.stderr.contains(advice), "{}", run.stderr);
            run.ok();
        }
    }
}
