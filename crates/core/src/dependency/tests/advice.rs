//! Requirements that cannot be met are met after the change that the explanation advises.

use std::slice;

use super::*;
use crate::resolve::{VersionPolicy, upgrade_path};

/// The providers of this version of `a`, as `package version`, or the explanation.
fn resolve(
    catalogs: &[CatalogView],
    others: &[Arc<Subscription>],
    declared: &str,
    version: &str,
) -> Result<Vec<String>, String> {
    let declared = &json::typed(yaml(&format!("{{{declared}}}"))).unwrap();
    let resolver =
        Resolver { catalogs, others, catalog: "main", declared, kubernetes: &v("1.34.0") };
    let providers = resolver.resolve("a", &catalogs[0].package("a").unwrap().bundles[version]);
    let providers = providers.map_err(|error| error.to_string())?;
    Ok(providers.iter().map(|it| format!("{} {}", it.package, it.version)).collect())
}

#[track_caller]
fn told(catalog: &CatalogView, others: &[Arc<Subscription>], advice: &str) -> String {
    let message = resolve(slice::from_ref(catalog), others, "", "1.0.0").unwrap_err();
    assert!(message.contains(advice), "{message}");
    message
}

#[test]
fn to_declare_a_requirement_external() {
    for bundles in [
        &["a 1.0.0; K"][..],
        &["a 1.0.0; b >0.0.0"],
        &["a 1.0.0; b >0.0.0", "b 1.0.0; c 1.0.0", "b 2.0.0; c 2.0.0"],
        &["a 1.0.0; b >0.0.0", "b 1.0.0; K"],
        &["a 1.0.0; +K; b 1.0.0", "b 1.0.0; +K"],
    ] {
        let main = catalog_view("main", 0, bundles);
        let message = told(&main, &[], "say so in spec.dependencies with");
        resolve(&[main], &[], message.rsplit_once(" with ").unwrap().1, "1.0.0").unwrap();
    }
}

#[test]
fn to_add_a_catalog() {
    let main = catalog_view("main", 0, &["a 1.0.0; K"]);
    told(&main, &[], "add one that does");
    let catalogs = [main, catalog_view("other", 0, &["b 1.0.0; +K"])];
    assert_eq!(resolve(&catalogs, &[], "", "1.0.0").unwrap(), ["b 1.0.0"]);
}

#[test]
fn to_choose_another_version() {
    for (first, advice) in [
        ("a 1.0.0; b 1.0.0; c 1.0.0", "only once in a cluster; choose another version"),
        ("a 1.0.0; {cel: {rule: 'true'}}", "\"true\"; choose another version"),
        ("a 1.0.0; K", "only its own version 2.0.0 has; choose that one"),
    ] {
        let bundles = [first, "a 2.0.0; +K; K", "b 1.0.0; c 2.0.0", "c 1.0.0", "c 2.0.0"];
        let main = catalog_view("main", 0, &bundles);
        told(&main, &[], advice);
        resolve(&[main], &[], "", "2.0.0").unwrap();
    }
}

#[test]
fn to_change_the_providers_subscription() {
    let main = catalog_view("main", 0, &["a 1.0.0; b >=2.0.0", "b 1.0.0", "b 2.0.0"]);
    let at = |version| installed(&main, "b", version);
    let wanting = |version: &str| -> Arc<Subscription> {
        json::typed(json!({"metadata": {"name": "b"}, "spec": {"version": version}}))
            .map(Arc::new)
            .unwrap()
    };
    for (before, advice, after) in [
        (at("1.0.0"), "change Subscription b to a version that fits", at("2.0.0")),
        (wanting("1.0.0"), "change its version or channel", wanting("2.0.0")),
    ] {
        told(&main, &[before], advice);
        assert_eq!(resolve(slice::from_ref(&main), &[after], "", "1.0.0").unwrap(), ["b 2.0.0"]);
    }
}

#[test]
fn to_free_a_provider_from_its_dependent() {
    let main =
        catalog_view("main", 0, &["a 1.0.0; K", "a 2.0.0; L", "b 1.0.0; +K; +L", "b 2.0.0; +L"]);
    let (provider, a) = (installed(&main, "b", "1.0.0"), |version| installed(&main, "a", version));
    let blocker = |dependent: Option<Arc<Subscription>>| {
        let all: Vec<_> = dependent.into_iter().chain([provider.clone()]).collect();
        let next = &main.package("b").unwrap().bundles["2.0.0"];
        dependents::dependent_blockers(&provider, &all)(next, &[])
    };
    let advice =
        "upgrade or uninstall that first, or add b to its spec.dependencies.externalPackages";
    assert!(blocker(Some(a("1.0.0"))).unwrap().ends_with(advice));
    for followed in [Some(a("2.0.0")), None, Some(declaring(a("1.0.0"), "externalPackages: [b]"))] {
        assert_eq!(blocker(followed), None);
    }
}

#[test]
fn to_take_the_hop_that_a_dependent_needs_for_its_own_upgrade() {
    let bundles = ["a 1.0.0; b <3.0.0", "a 2.0.0; b >=2.0.0", "b 1.0.0", "b 2.0.0", "b 3.0.0"];
    let main = catalog_view("main", 0, &bundles);
    let channel = oplift_format::testing::package(
        "{name: 1.0.0}, {name: 2.0.0, replaces: 1.0.0}, {name: 3.0.0, replaces: 2.0.0}",
    );
    let hops = |a, b, pin: &str| {
        let all = [installed(&main, "a", a), installed(&main, "b", b)];
        let blockers = dependents::dependent_blockers(&all[1], &all);
        let policy = VersionPolicy::from_spec(&json::typed(json!({"version": pin})).unwrap());
        upgrade_path(&channel, &policy.unwrap(), &|it| blockers(it, &[]), Some(&release(b)))
            .map(|path| path.hops.iter().map(|hop| hop.name.as_str()).collect::<Vec<_>>().join(" "))
            .map_err(|error| error.to_string())
    };
    let upgrade_dependent =
        |b| resolve(slice::from_ref(&main), &[installed(&main, "b", b)], "", "2.0.0");

    upgrade_dependent("1.0.0").unwrap_err();
    let message = hops("1.0.0", "1.0.0", "3.0.0").unwrap_err();
    let (_, pin) = message.split_once("first, set spec.version to ").unwrap();
    assert_eq!(hops("1.0.0", "1.0.0", pin).unwrap(), "2.0.0");
    assert!(!hops("1.0.0", "2.0.0", "3.0.0").unwrap_err().contains("set spec.version"));
    upgrade_dependent("2.0.0").unwrap();
    assert_eq!(hops("2.0.0", "2.0.0", "3.0.0").unwrap(), "3.0.0");
}
