mod advice;

use std::{fmt::Write, sync::Arc};

use oplift_api::{DependenciesSpec, Subscription, digest::Digest, json, labels};
use oplift_format::{
    catalog::{Index, Snapshot},
    object::Crd,
    testing::{files, release, v, yaml},
};
use serde_json::{Value, json};

use super::*;
use crate::resolve::CatalogView;

/// Each bundle reads `package version [channel]; property; ...`. A property is `+Kind` for an API
/// that it provides, `Kind` for one that it needs, `package range`, or a constraint in braces.
fn catalog_view(catalog: &str, priority: i32, bundles: &[&str]) -> CatalogView {
    let api = |kind: &str| json!({"group": "g.example", "version": "v1", "kind": kind});
    let property = |text: &str| match text.split_once(' ') {
        _ if text.starts_with('{') => json!({"type": "olm.constraint", "value": yaml(text)}),
        Some((name, range)) => {
            json!({"type": "olm.package.required", "value": {"packageName": name, "versionRange": range}})
        }
        None if text.starts_with('+') => json!({"type": "olm.gvk", "value": api(&text[1..])}),
        None => json!({"type": "olm.gvk.required", "value": api(text)}),
    };
    let mut channels: std::collections::BTreeMap<(&str, &str), Vec<Value>> = [].into();
    let mut text = String::new();
    for bundle in bundles {
        let mut parts = bundle.split("; ");
        let words: Vec<&str> = parts.next().unwrap().split(' ').collect();
        let identity =
            json!({"type": "olm.package", "value": {"packageName": words[0], "version": words[1]}});
        let properties: Vec<Value> = parts.map(property).chain([identity]).collect();
        channels
            .entry((words[0], words.get(2).unwrap_or(&"stable")))
            .or_default()
            .push(json!({"name": words[1]}));
        write!(text, "{}", json!({"schema": "olm.bundle", "package": words[0], "name": words[1], "properties": properties})).unwrap();
    }
    for ((package, name), entries) in channels {
        write!(
            text,
            "{}",
            json!({"schema": "olm.channel", "package": package, "name": name, "entries": entries})
        )
        .unwrap();
        write!(
            text,
            "{}",
            json!({"schema": "olm.package", "name": package, "defaultChannel": "stable"})
        )
        .unwrap();
    }
    let snapshot = Snapshot {
        trust: oplift_format::catalog::Trust::default(),
        digest: Digest::sha256(&text),
        index: Index::from_files(&files(&[("catalog.json", &text)])).0,
        faults: Vec::new(),
    };
    CatalogView {
        catalog: catalog.into(),
        priority,
        content: Some(Arc::new(snapshot)),
        last_error: None,
    }
}

fn installed(catalog_view: &CatalogView, package: &str, version: &str) -> Arc<Subscription> {
    let status = json!({"installed": release(version), "contract": catalog_view.package(package).unwrap().bundles[version].dependencies});
    json::typed(json!({"metadata": {"name": package, "finalizers": [labels::FINALIZER]}, "spec": {}, "status": status})).map(Arc::new).unwrap()
}

/// For `a 1.0.0` of the first catalog: its providers, or the explanation.
fn outcome(
    catalogs: &[CatalogView],
    others: &[Arc<Subscription>],
    declared: &DependenciesSpec,
) -> String {
    let resolver = Resolver {
        catalogs,
        others,
        catalog: &catalogs[0].catalog,
        declared,
        kubernetes: &v("1.34.0"),
    };
    let line = |p: &RequiredOperator| {
        format!(
            "{}{} {} {}",
            ">".repeat(p.depth),
            p.package,
            p.version,
            p.source
                .as_ref()
                .map_or("installed".into(), |(catalog, channel)| format!("{catalog}/{channel}"))
        )
    };
    let providers = resolver.resolve("a", &catalogs[0].package("a").unwrap().bundles["1.0.0"]);
    providers.map_or_else(
        |error| error.to_string(),
        |tree| tree.iter().map(line).collect::<Vec<_>>().join(" "),
    )
}

fn alone(bundles: &[&str]) -> String {
    outcome(&[catalog_view("main", 0, bundles)], &[], &DependenciesSpec::default())
}

#[test]
fn the_choice_prefers_what_is_installed_then_the_own_catalog_priority_and_default_channel() {
    let own = ["a 1.0.0; K", "b 1.0.0; +K", "b 1.1.0; +K", "b 2.0.0 beta; +K"];
    let (low, high) =
        (catalog_view("low", 1, &["b 3.0.0; +K"]), catalog_view("high", 2, &["c 4.0.0; +K"]));
    let none = DependenciesSpec::default();
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]] {
        let main = catalog_view("main", 0, &order.map(|at| own[at]));
        assert_eq!(
            outcome(&[main.clone(), low.clone(), high.clone()], &[], &none),
            ">b 1.1.0 main/stable"
        );
        assert_eq!(
            outcome(&[main, high.clone()], &[installed(&high, "c", "4.0.0")], &none),
            ">c 4.0.0 installed"
        );
    }
    assert_eq!(
        outcome(&[catalog_view("main", 0, &own[..1]), low, high], &[], &none),
        ">c 4.0.0 high/stable"
    );
}

#[test]
fn the_solver_backtracks_and_chooses_nothing_redundant() {
    let package = |name: &str, range: &str| {
        format!("{{package: {{packageName: {name}, versionRange: '{range}'}}}}")
    };
    let either = format!(
        "a 1.0.0; {{any: {{constraints: [{}, {}]}}}}",
        package("x", ">0.0.0"),
        package("b", ">0.0.0")
    );
    let both = format!(
        "a 1.0.0; {{all: {{constraints: [{}, {}, {{not: {{constraints: [{}]}}}}]}}}}",
        package("b", ">0.0.0"),
        package("c", ">0.0.0"),
        package("b", "2.0.0")
    );
    for (bundles, expected) in [
        (
            &[
                "a 1.0.0; b >0.0.0; c 1.0.0",
                "b 2.0.0; c 2.0.0",
                "b 1.0.0; c 1.0.0",
                "c 1.0.0",
                "c 2.0.0",
            ][..],
            ">b 1.0.0 main/stable >>c 1.0.0 main/stable",
        ),
        (&["a 1.0.0; K; L", "b 1.0.0; +K", "c 1.0.0; +K; +L"], ">c 1.0.0 main/stable"),
        (&["a 1.0.0; +K; b >0.0.0", "b 1.0.0; K"], ">b 1.0.0 main/stable"),
        (&["a 1.0.0; +K; K; a 1.0.0"], ""),
        (&[&either, "b 1.0.0"], ">b 1.0.0 main/stable"),
        (&[&both, "b 1.0.0", "b 2.0.0", "c 1.0.0"], ">b 1.0.0 main/stable >c 1.0.0 main/stable"),
    ] {
        assert_eq!(alone(bundles), expected, "{bundles:?}");
    }
}

#[test]
fn a_failure_is_explained_with_a_way_out() {
    let external = "If it is provided by other means, say so in spec.dependencies with";
    for (bundles, expected) in [
        (&["a 1.0.0; K"][..], format!("needs the API K (g.example/v1), which no Catalog offers for this cluster; add one that does. {external} externalAPIGroups: [g.example]")),
        (
            &["a 1.0.0; b >0.0.0", "b 1.0.0; c 1.0.0", "b 2.0.0; c 2.0.0"],
            format!("needs b >0.0.0. None of its providers can be installed: b 2.0.0 needs c 2.0.0, which no Catalog offers for this cluster; add one that does. {external} externalPackages: [c]"),
        ),
        (
            &["a 1.0.0; b 1.0.0; c 1.0.0", "b 1.0.0; c 2.0.0", "c 1.0.0", "c 2.0.0"],
            "needs b 1.0.0, c 1.0.0. These dependencies conflict with each other, because a package or a CRD can exist only once in a cluster; choose another version".into(),
        ),
        (&["a 1.0.0; +K; b 1.0.0", "b 1.0.0; +K"], format!("needs b 1.0.0, but b would bring a CRD that a has; only one of them can be installed. {external} externalPackages: [b]")),
        (&["a 1.0.0; {not: {constraints: [{cel: {rule: 'true'}}]}}"], "has a dependency that oplift cannot evaluate: the CEL rule \"true\"; choose another version".into()),
    ] {
        assert_eq!(alone(bundles), expected);
    }
    let main = catalog_view("main", 0, &["a 1.0.0; b >=2.0.0", "b 1.0.0", "b 2.0.0"]);
    let too_old = outcome(
        std::slice::from_ref(&main),
        &[installed(&main, "b", "1.0.0")],
        &DependenciesSpec::default(),
    );
    assert_eq!(
        too_old,
        format!(
            "needs b >=2.0.0, but b 1.0.0 is installed; change Subscription b to a version that fits. {external} externalPackages: [b]"
        )
    );
}

#[test]
fn an_external_package_covers_its_apis() {
    let declared =
        DependenciesSpec { external_packages: vec!["b".into()], ..DependenciesSpec::default() };
    assert_eq!(
        outcome(
            &[catalog_view("main", 0, &["a 1.0.0; K; L", "b 1.0.0; +K", "c 1.0.0; +L"])],
            &[],
            &declared
        ),
        ">c 1.0.0 main/stable"
    );
}

#[test]
fn declaring_a_package_external_does_not_waive_a_cel_rule_beside_it() {
    let bundle = "a 1.0.0; {all: {constraints: [{package: {packageName: b, versionRange: 1.0.0}}, {cel: {rule: 'true'}}]}}";
    let declared =
        DependenciesSpec { external_packages: vec!["b".into()], ..DependenciesSpec::default() };
    assert!(
        outcome(&[catalog_view("main", 0, &[bundle])], &[], &declared).contains("the CEL rule")
    );
}

#[test]
fn declaring_a_provider_external_covers_a_requirement_on_its_api() {
    let main = catalog_view("main", 0, &["a 1.0.0; K", "b 1.0.0; +K"]);
    let mut all = ["a", "b"].map(|package| installed(&main, package, "1.0.0"));
    assert!(
        dependents::check_dependents(&all[1], &all)
            .unwrap()
            .to_string()
            .contains("add b to its spec.dependencies.externalPackages")
    );
    Arc::make_mut(&mut all[0]).spec.dependencies = Some(DependenciesSpec {
        external_packages: vec!["b".into()],
        ..DependenciesSpec::default()
    });
    assert_eq!(dependents::check_dependents(&all[1], &all), None);
}

/// The same, with an object of `Kind` or `group/Kind` in its inventory.
fn shipping(mut subscription: Arc<Subscription>, kind: &str) -> Arc<Subscription> {
    let (group, kind) = kind.split_once('/').unwrap_or(("g.example", kind));
    let id = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "name": "x"});
    let status = Arc::make_mut(&mut subscription).status.as_mut().unwrap();
    status.inventory.insert(json::typed(id).unwrap());
    subscription
}

fn declaring(mut subscription: Arc<Subscription>, dependencies: &str) -> Arc<Subscription> {
    Arc::make_mut(&mut subscription).spec.dependencies = json::typed(yaml(dependencies)).unwrap();
    subscription
}

#[test]
fn shipping_a_kind_or_leaving_its_group_is_needing_its_operator() {
    let main = catalog_view(
        "main",
        0,
        &["a 1.0.0", "a 2.0.0; +K", "a 3.0.0; K", "b 1.0.0; +K", "b 2.0.0; +L"],
    );
    let provider = installed(&main, "b", "1.0.0");
    let a = |version| installed(&main, "a", version);
    let leaves = "{externalAPIGroups: [g.example]}";
    for (dependent, is_needed) in [
        (a("1.0.0"), false),
        (shipping(a("1.0.0"), "K"), true),
        (shipping(a("1.0.0"), "Other"), false),
        (declaring(shipping(a("1.0.0"), "K"), "{externalPackages: [b]}"), false),
        (declaring(a("1.0.0"), leaves), true),
        (declaring(a("2.0.0"), leaves), true),
        (declaring(a("3.0.0"), leaves), true),
    ] {
        let all = [dependent, provider.clone()];
        assert_eq!(dependents::check_dependents(&provider, &all).is_some(), is_needed, "{all:?}");
        let without_kind = &main.package("b").unwrap().bundles["2.0.0"];
        let breaks = dependents::dependent_blockers(&provider, &all);
        assert_eq!(breaks(without_kind, &[]).is_some(), is_needed, "{all:?}");
        assert_eq!(breaks(without_kind, &needs::provided_apis(&provider)), None);
        assert_eq!(dependents::check_dependents(&all[0], &all), None);
    }
}

#[test]
fn a_version_that_a_dependent_ships_must_stay_served() {
    let main = catalog_view("main", 0, &["a 1.0.0", "b 1.0.0; +K"]);
    let all = [shipping(installed(&main, "a", "1.0.0"), "K"), installed(&main, "b", "1.0.0")];
    let crd = |is_served: bool| {
        Crd::read(
            &json!({"spec": {"group": "g.example", "names": {"kind": "K"}, "versions": [{"name": "v1", "served": is_served}]}}),
        )
    };
    let blocks =
        |live, new| dependents::check_served(&all[1], &all, &crd(live), &crd(new)).is_some();
    assert_eq!(
        [blocks(true, false), blocks(true, true), blocks(false, false)],
        [true, false, false]
    );
}

#[test]
fn an_optional_kind_does_not_hold_its_operator_and_is_not_created_while_that_goes() {
    let main = catalog_view("main", 0, &["a 1.0.0", "b 1.0.0; +Monitor"]);
    let dependent = shipping(installed(&main, "a", "1.0.0"), "monitoring.coreos.com/Monitor");
    let id = dependent.status.as_ref().unwrap().inventory.first().unwrap();
    let mut provider = (*installed(&main, "b", "1.0.0")).clone();
    provider.status.as_mut().unwrap().contract.provides[0].group = id.group().into();
    assert_eq!(dependents::check_dependents(&provider, std::slice::from_ref(&dependent)), None);
    assert!(!needs::is_withdrawn(id, &dependent, &provider));
    provider.metadata.deletion_timestamp = json::typed(json!("2026-01-01T00:00:00Z")).unwrap();
    assert!(needs::is_withdrawn(id, &dependent, &provider));
}

#[test]
fn an_install_waits_only_for_a_subscription_that_is_about_to_bring_its_api() {
    let main = catalog_view("main", 0, &["a 1.0.0", "b 1.0.0; +K", "c 1.0.0; +K", "d 1.0.0; +L"]);
    let apis = needs::provided_apis(&installed(&main, "b", "1.0.0")).into_iter().collect();
    let new = |name: &str, status: &str| -> Arc<Subscription> {
        let text = format!("{{metadata: {{name: {name}}}, spec: {{}}, status: {status}}}");
        Arc::new(json::typed(yaml(&text)).unwrap())
    };
    let awaited = |others: &[Arc<Subscription>]| -> Vec<(String, bool)> {
        let catalogs = std::slice::from_ref(&main);
        let providers = implied::unfinished_providers(&new("a", "null"), &apis, others, catalogs);
        providers.into_iter().map(|it| (it.package, it.is_mutual)).collect()
    };
    assert_eq!(awaited(&[]), []);
    assert_eq!(awaited(&[new("b", "null"), new("d", "null")]), [("b".into(), false)]);
    assert_eq!(awaited(&[new("b", "null"), installed(&main, "c", "1.0.0")]), []);
    let cycle = [new("b", "{awaited: [d]}"), new("d", "{awaited: [a]}")];
    assert_eq!(awaited(&cycle), [("b".into(), true)]);
}

#[test]
fn only_the_kinds_of_an_external_provider_are_deferred() {
    let main =
        catalog_view("main", 0, &["a 1.0.0", "b 1.0.0; +K", "b 2.0.0; +K; +L", "c 1.0.0; +M"]);
    let dependent = declaring(installed(&main, "a", "1.0.0"), "{externalPackages: [b]}");
    let new = |name: &str, spec: &str| -> Arc<Subscription> {
        Arc::new(
            json::typed(yaml(&format!("{{metadata: {{name: {name}}}, spec: {spec}}}"))).unwrap(),
        )
    };
    for (provider, expected) in [
        (new("b", "{}"), "KL"),
        (new("b", "{version: 1.0.0}"), "K"),
        (installed(&main, "b", "1.0.0"), "K"),
        (new("c", "{}"), ""),
    ] {
        let is_deferred = |kind: &char| {
            let id = json!({"apiVersion": "g.example/v1", "kind": kind, "name": "x"});
            let catalogs = std::slice::from_ref(&main);
            implied::is_deferred(&json::typed(id).unwrap(), &dependent, &provider, catalogs)
        };
        assert_eq!("KLM".chars().filter(is_deferred).collect::<String>(), expected);
    }
}
