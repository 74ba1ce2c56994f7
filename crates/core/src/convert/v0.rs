//! Converts OLM v0's Subscription, OperatorGroup and CatalogSource.

use kube_core::{Selector, SelectorExt};
use oplift_api::{
    Approval, GoDuration, SubscriptionSpec, Upgrade,
    json::{self, Edit},
    kinds::{self, CSV, Kind, OLM_SUBSCRIPTION, OPERATOR_GROUP},
    text,
    version::{self, Version},
};
use oplift_format::object::Object;
use serde_json::{Value, json};

use super::{
    Error,
    common::{OWN_PERMISSIONS, all, catalog_spec, note_added_polling},
    fields::{self, Fields},
};

/// OLM comes with an OperatorGroup for all namespaces in these.
const GLOBAL_GROUP_NAMESPACES: [&str; 2] = ["operators", "openshift-operators"];
/// A CatalogSource anywhere else serves its own namespace only.
const GLOBAL_CATALOG_NAMESPACES: [&str; 2] = ["olm", "openshift-marketplace"];

pub const ACCOUNT: &str = "spec.serviceAccountName";
pub const DISPLAY_FIELDS: [&str; 4] =
    ["spec.displayName", "spec.description", "spec.publisher", "spec.icon"];
pub const NEEDS_IMAGE: &str =
    "oplift reads catalogs from a registry, where `oplift catalog push` puts them";
const OTHER_SOURCES: [&str; 2] = ["spec.address", "spec.configMap"];
const SELECTOR: &str = "spec.selector";

pub fn subscription(
    fields: &mut Fields<'_>,
    context: &[Object],
) -> Result<SubscriptionSpec, Error> {
    let package = fields.require("spec.name")?;
    let namespace = fields.object.id().namespace.clone();
    if namespace.is_none() {
        fields.note("metadata.namespace", "there is none, so the bundle's own will be used");
    }
    // Catalogs have no namespace.
    fields.take::<String>("spec.sourceNamespace")?;
    Ok(SubscriptionSpec {
        package: Some(fields.label("spec.name", package)?),
        namespace: namespace.map(|name| fields.label("metadata.namespace", name)).transpose()?,
        catalog: fields.take("spec.source")?,
        channel: fields.take("spec.channel")?,
        config: fields.config("spec.config")?,
        upgrade: upgrade(fields, context)?,
        watch_namespaces: scope(fields, context)?,
        ..SubscriptionSpec::default()
    })
}

/// The objects of a kind in the same namespace.
fn in_same_namespace<'a>(object: &Object, context: &'a [Object], kind: Kind) -> Vec<&'a Object> {
    all(context, kind).filter(|other| other.id().namespace == object.id().namespace).collect()
}

fn upgrade(fields: &mut Fields<'_>, context: &[Object]) -> Result<Option<Upgrade>, Error> {
    const APPROVAL: &str = "spec.installPlanApproval";
    const START: &str = "spec.startingCSV";
    let object = fields.object;
    let installed = object.body()["status"]["installedCSV"].as_str();
    let start: Option<String> = fields.take(START)?;
    if fields.take(APPROVAL)? != Some(Approval::Manual) {
        if let Some(start) = start
            && installed.is_none()
        {
            let message = format!(
                "not carried over; oplift directly installs the newest version, to which OLM would have upgraded {start}. Set spec.version to stay on one"
            );
            fields.note(START, message);
        }
        let is_manual = |other: &&Object| other.body()["spec"]["installPlanApproval"] == "Manual";
        if let Some(other) =
            in_same_namespace(object, context, OLM_SUBSCRIPTION).into_iter().find(is_manual)
        {
            let message = format!(
                "under OLM its upgrades waited for approval, because those of {} do; set spec.upgrade.approval to Manual to keep that",
                other.id()
            );
            fields.note(APPROVAL, message);
        }
        return Ok(None);
    }
    let csvs = in_same_namespace(object, context, CSV);
    let approved = installed.or(start.as_deref()).map(|name| {
        parse_version(name, &csvs).ok_or_else(|| {
            fields.error(START, format_args!("cannot tell the version of {name}; give its ClusterServiceVersion too, or remove the field and set spec.version afterwards"))
        })
    });
    let approved = approved.transpose()?;
    if approved.is_none() {
        fields.note(APPROVAL, "upgrades wait for approval, but the first install does not");
    }
    Ok(Some(Upgrade {
        approval: Some(Approval::Manual),
        approved_version: approved.map(|version| version.to_string()),
        ..Upgrade::default()
    }))
}

/// Reads the version from the ClusterServiceVersion if it was given, and otherwise from its name.
fn parse_version(name: &str, csvs: &[&Object]) -> Option<Version> {
    let csv = csvs.iter().find(|csv| csv.id().name == name);
    let stated = csv.and_then(|csv| csv.body()["spec"]["version"].as_str());
    let mut endings = name.match_indices(['.', '-']).map(|(at, _)| &name[at + 1..]);
    stated
        .and_then(|text| version::parse_tolerant(text).ok())
        .or_else(|| endings.find_map(version::from_tag))
}

/// The namespaces to watch, from the OperatorGroup; none for all.
fn scope(fields: &mut Fields<'_>, context: &[Object]) -> Result<Vec<String>, Error> {
    let own = fields.object.id().namespace.as_deref();
    match in_same_namespace(fields.object, context, OPERATOR_GROUP)[..] {
        [] => {
            if !own.is_some_and(|own| GLOBAL_GROUP_NAMESPACES.contains(&own)) {
                fields.note(
                    "OperatorGroup",
                    "none was given for its namespace, so the operator will watch all namespaces if it can; give the group too, or set spec.watchNamespaces",
                );
            }
            Ok(Vec::new())
        }
        [group] => {
            let mut group = Fields::new(group);
            let targets = targets(&mut group, context)?;
            fields.notes.extend(group.finish(()).notes);
            Ok(targets)
        }
        ref several => {
            let names = text::some_of(several.iter().map(|group| &group.id().name));
            let cause =
                format!("its namespace has several ({names}), which OLM refuses too; keep one");
            Err(fields.error("OperatorGroup", cause))
        }
    }
}

/// What an OperatorGroup's spec says about its namespaces.
pub enum Targets {
    /// None for all.
    Listed(Vec<String>),
    Selected(Selector),
}

pub(super) fn stated_targets(group: &mut Fields<'_>) -> Result<Targets, Error> {
    const LISTED: &str = "spec.targetNamespaces";
    group.drop_unless("spec.staticProvidedAPIs", false, "a CRD has one owner in the cluster");
    group.drop_unless(
        "spec.upgradeStrategy",
        "Default",
        "a later release can always supersede a failed one",
    );
    let listed: Vec<String> = group.take(LISTED)?.unwrap_or_default();
    match group.selector(SELECTOR)? {
        Some(selector) if listed.is_empty() => Ok(Targets::Selected(selector)),
        _ => {
            let named = listed.into_iter().filter(|name| !name.is_empty());
            named
                .map(|name| group.label(LISTED, name))
                .collect::<Result<_, _>>()
                .map(Targets::Listed)
        }
    }
}

fn targets(group: &mut Fields<'_>, context: &[Object]) -> Result<Vec<String>, Error> {
    group.drop(ACCOUNT, OWN_PERMISSIONS);
    let selector = match stated_targets(group)? {
        Targets::Listed(names) => return Ok(names),
        Targets::Selected(selector) => selector,
    };
    let recorded = json::strings(&group.object.body()["status"]["namespaces"]);
    let mut selected: Vec<String> = recorded.map(Into::into).collect();
    if selected.is_empty() {
        let matches =
            |namespace: &&Object| selector.matches(&fields::metadata(namespace, "labels"));
        selected
            .extend(all(context, kinds::NAMESPACE).filter(matches).map(|it| it.id().name.clone()));
    }
    if selected.is_empty() {
        // An empty list would widen the operator's permissions to the whole cluster.
        let unknown = "no namespace is known to match it; list them in spec.targetNamespaces";
        selected.push(
            group.object.id().namespace.clone().ok_or_else(|| group.error(SELECTOR, unknown))?,
        );
        group.note(SELECTOR, "no namespace is known to match it, so the operator will watch only its own; set spec.watchNamespaces");
    } else {
        let list = text::some_of(&selected);
        group.note(
            SELECTOR,
            format_args!(
                "became the fixed list {list}; add later namespaces to spec.watchNamespaces"
            ),
        );
    }
    Ok(selected)
}

pub fn catalog(fields: &mut Fields<'_>) -> Result<Option<Value>, Error> {
    if let Some(field) = source_without_image(fields) {
        return Ok(fields.skip_object(field, NEEDS_IMAGE));
    }
    let mut spec = image_spec(fields)?;
    note_added_polling(fields, "spec.image", &spec);
    let secrets: Vec<String> = fields.take("spec.secrets")?.unwrap_or_default();
    if let [first, others @ ..] = &secrets[..] {
        spec.set(&["pullSecretRef"], json!({"name": first}));
        let merge = match others {
            [] => String::new(),
            _ => format!(", and merge into it {}", text::some_of(others)),
        };
        fields.note(
            "spec.secrets",
            format_args!("copy the Secret {first} to the controller's namespace{merge}"),
        );
    }
    let namespace = fields.object.id().namespace.as_deref();
    if let Some(only) = namespace.filter(|name| !GLOBAL_CATALOG_NAMESPACES.contains(name)) {
        fields.note(
            "metadata.namespace",
            format_args!("a Catalog serves the whole cluster, not just {only}"),
        );
    }
    drop_pod_settings(fields);
    for field in DISPLAY_FIELDS {
        fields.drop(field, "it is for display only");
    }
    Ok(Some(spec))
}

/// The field by which a CatalogSource names its content, if it has no image.
pub(super) fn source_without_image(fields: &Fields<'_>) -> Option<&'static str> {
    let has_image = !json::text(&fields.object.body()["spec"]["image"]).is_empty();
    OTHER_SOURCES.into_iter().find(|field| !has_image && fields.has(field))
}

pub(super) fn image_spec(fields: &mut Fields<'_>) -> Result<Value, Error> {
    const POLL: &str = "spec.updateStrategy.registryPoll.interval";
    let poll = fields.take::<String>(POLL)?.map(|text| {
        text.parse().unwrap_or_else(|_| {
            fields.note(POLL, format_args!("{text:?} is not a duration; 15m is used, as in OLM"));
            GoDuration::minutes(15)
        })
    });
    catalog_spec(fields, "spec.image", poll)
}

pub(super) fn drop_pod_settings(fields: &mut Fields<'_>) {
    const NO_PODS: &str = "oplift runs no catalog pods";
    fields.drop_unless("spec.sourceType", "grpc", "the image is used");
    for field in OTHER_SOURCES {
        fields.drop(field, "the image is used");
    }
    fields.drop("spec.grpcPodConfig.extractContent", "the image's label says where its catalog is");
    fields.drop_unless("spec.grpcPodConfig", json!({}), NO_PODS);
    fields.drop_unless("spec.runAsRoot", false, NO_PODS);
}
