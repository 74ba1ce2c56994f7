//! Reads from OLM's objects what it has installed, and from which catalog.

use std::{cmp::Reverse, collections::BTreeSet};

use oplift_api::{
    CatalogSpec, ObjectId,
    json::{self, items, text},
    kinds,
    version::parse_tolerant,
};
use oplift_format::{
    bundle::{BundleManifest, csv::Csv},
    diagnostic::Location,
    object::{Crd, Object},
};

use super::{
    kubernetes::Requirements,
    rules::Tool,
    survey::{ManagedBy, OperatorSummary},
};
use crate::convert;

const OLM: ManagedBy = ManagedBy::Tool(Tool::Olm);

pub struct OlmInstall {
    pub operator: OperatorSummary,
    pub package: String,
    pub channel: Option<String>,
    pub groups: BTreeSet<String>,
    pub requirements: Option<Requirements>,
    /// The catalogs that OLM would take the package from, the preferred one first.
    pub catalogs: Vec<(ObjectId, CatalogSpec)>,
}

/// `live` has the objects of both versions of OLM, without the copies of ClusterServiceVersions.
pub fn installs(live: &[Object]) -> Vec<OlmInstall> {
    let of = |kind| live.iter().filter(move |it| it.id().is(kind));
    let is_for = |subscription: &Object, csv: &Object| {
        subscription.id().namespace == csv.id().namespace
            && subscription.body()["status"]["installedCSV"] == *csv.id().name
    };
    let subscribed = of(kinds::OLM_SUBSCRIPTION)
        .map(|it| v0(Some(it), of(kinds::CSV).find(|csv| is_for(it, csv)), live));
    let alone = of(kinds::CSV).filter(|csv| !of(kinds::OLM_SUBSCRIPTION).any(|it| is_for(it, csv)));
    let extensions = of(kinds::CLUSTER_EXTENSION).map(|it| v1(it, live));
    subscribed.chain(alone.map(|csv| v0(None, Some(csv), live))).chain(extensions).collect()
}

fn v0(subscription: Option<&Object>, csv: Option<&Object>, live: &[Object]) -> OlmInstall {
    let [subscription_body, csv_body] =
        [subscription, csv].map(|it| it.map(Object::body).unwrap_or_default());
    let (spec, status) = (&subscription_body["spec"], &subscription_body["status"]);
    let in_name = |name: &str| parse_tolerant(name.split_once('.')?.1).ok();
    let version = parse_tolerant(text(&csv_body["spec"]["version"])).ok();
    let version = version.or_else(|| in_name(text(&status["installedCSV"])));
    let unversioned = text(&csv_body["metadata"]["name"]).split('.').next().unwrap_or_default();
    let package = spec["name"].as_str().unwrap_or(unversioned);
    let namespace = subscription.or(csv).and_then(|it| it.id().namespace.as_deref());
    let mut operator = OperatorSummary::new(package, namespace, OLM, version);
    // OLM's own word counts if its catalog cannot be read.
    operator.available =
        in_name(text(&status["currentCSV"])).filter(|it| Some(it) > operator.version.as_ref());

    let source = ObjectId::new(
        kinds::CATALOG_SOURCE,
        spec["sourceNamespace"].as_str(),
        text(&spec["source"]),
    );
    let owned = items(&csv_body["spec"]["customresourcedefinitions"]["owned"]);
    let parse = |csv: &Object| {
        Csv::parse(BundleManifest { location: Location::file(""), object: csv.clone() }).ok()
    };
    OlmInstall {
        operator,
        package: package.into(),
        channel: spec["channel"].as_str().map(Into::into),
        groups: owned.iter().map(|it| Crd::group_in(text(&it["name"])).into()).collect(),
        requirements: csv.and_then(parse).map(|it| Requirements::default().with_csv(&it)),
        catalogs: live.iter().filter(|it| *it.id() == source).filter_map(catalog).collect(),
    }
}

fn v1(extension: &Object, live: &[Object]) -> OlmInstall {
    let body = extension.body();
    let source = &body["spec"]["source"]["catalog"];
    let version = parse_tolerant(text(&body["status"]["install"]["bundle"]["version"])).ok();
    let named = convert::subscription(extension, live).ok().and_then(|it| it.spec.catalog);
    let is_selected = |it: &&Object| {
        it.id().is(kinds::CLUSTER_CATALOG)
            && named.as_ref().is_none_or(|name| *name == it.id().name)
    };
    let mut catalogs: Vec<_> = live.iter().filter(is_selected).filter_map(catalog).collect();
    catalogs.sort_by_key(|(_, spec)| Reverse(spec.priority));
    OlmInstall {
        operator: OperatorSummary::new(
            &extension.id().name,
            body["spec"]["namespace"].as_str(),
            OLM,
            version,
        ),
        package: text(&source["packageName"]).into(),
        channel: source["channels"][0].as_str().map(Into::into),
        groups: BTreeSet::new(),
        requirements: None,
        catalogs,
    }
}

fn catalog(object: &Object) -> Option<(ObjectId, CatalogSpec)> {
    let mut spec = convert::catalog(object).ok()?.spec?;
    json::drop_nulls(&mut spec);
    Some((object.id().clone(), json::typed(spec).ok()?))
}
