//! Converts OLM v1's ClusterExtension and ClusterCatalog.

use std::collections::{BTreeMap, BTreeSet};

use kube_core::SelectorExt;
use oplift_api::{GoDuration, SubscriptionSpec, Upgrade, json, kinds::CLUSTER_CATALOG, text};
use oplift_format::object::Object;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Error,
    common::{OWN_PERMISSIONS, all, catalog_spec, note_added_polling},
    fields::{self, Fields},
};

/// OLM labels every ClusterCatalog with its name.
const NAME_LABEL: &str = "olm.operatorframework.io/metadata.name";

#[derive(PartialEq, Deserialize)]
enum Availability {
    Available,
    Unavailable,
}

pub fn extension(fields: &mut Fields<'_>, context: &[Object]) -> Result<SubscriptionSpec, Error> {
    const PACKAGE: &str = "spec.source.catalog.packageName";
    const WATCHED: &str = "spec.config.inline.watchNamespace";
    let package = fields.require(PACKAGE)?;
    let namespace = fields.require("spec.namespace")?;
    let watched = fields.take(WATCHED)?.map(|name| fields.label(WATCHED, name)).transpose()?;
    let timeout = minutes(fields, "spec.progressDeadlineMinutes")?;
    fields.drop("spec.serviceAccount", OWN_PERMISSIONS);
    fields.drop_unless("spec.source.sourceType", "Catalog", "packages come from Catalogs");
    fields.drop_unless("spec.config.configType", "Inline", "only inline settings are read");
    fields.drop_unless(
        "spec.source.catalog.upgradeConstraintPolicy",
        "CatalogProvided",
        "upgrades follow the channel, and spec.upgrade.ignoreGraphTo allows one jump",
    );
    fields.drop_unless(
        "spec.install.preflight.crdUpgradeSafety.enforcement",
        "Strict",
        "CRDs are always checked, and spec.upgrade.accept lets a finding pass",
    );
    Ok(SubscriptionSpec {
        package: Some(fields.label(PACKAGE, package)?),
        namespace: Some(fields.label("spec.namespace", namespace)?),
        catalog: source(fields, context)?,
        channel: channel(fields)?,
        version: fields.take("spec.source.catalog.version")?,
        watch_namespaces: watched.into_iter().collect(),
        config: fields.config("spec.config.inline.deploymentConfig")?,
        upgrade: timeout.map(|timeout| Upgrade { timeout: Some(timeout), ..Upgrade::default() }),
        ..SubscriptionSpec::default()
    })
}

fn minutes(fields: &mut Fields<'_>, field: &str) -> Result<Option<GoDuration>, Error> {
    Ok(fields.take::<u32>(field)?.map(|count| GoDuration::minutes(count.into())))
}

fn channel(fields: &mut Fields<'_>) -> Result<Option<String>, Error> {
    const CHANNELS: &str = "spec.source.catalog.channels";
    let channels: Vec<String> = fields.take(CHANNELS)?.unwrap_or_default();
    match &channels[..] {
        [] => fields.note(CHANNELS, "with none, OLM chose among all channels; oplift follows the default one, unless spec.channel is set"),
        [_] => {}
        [first, others @ ..] => fields.note(CHANNELS, format_args!("oplift follows one channel: {first}, and not {}", text::some_of(others))),
    }
    Ok(channels.into_iter().next())
}

/// The one catalog that the selector allows.
fn source(fields: &mut Fields<'_>, context: &[Object]) -> Result<Option<String>, Error> {
    const SELECTOR: &str = "spec.source.catalog.selector";
    let Some(selector) = fields.selector(SELECTOR)? else { return Ok(None) };
    // A catalog that the selector names is a candidate even if it was not given.
    let written = &fields.object.body()["spec"]["source"]["catalog"]["selector"];
    let named = json::items(&written["matchExpressions"])
        .iter()
        .filter(|expression| expression["key"] == NAME_LABEL)
        .flat_map(|expression| json::strings(&expression["values"]))
        .chain(written["matchLabels"][NAME_LABEL].as_str())
        .map(|name| (name, BTreeMap::new()));
    let given = all(context, CLUSTER_CATALOG)
        .map(|catalog| (catalog.id().name.as_str(), fields::metadata(catalog, "labels")));
    let mut selected = BTreeSet::new();
    for (name, mut labels) in named.chain(given) {
        labels.insert(NAME_LABEL.into(), name.into());
        if selector.matches(&labels) {
            selected.insert(name);
        }
    }
    if selected.len() == 1 {
        return Ok(selected.pop_first().map(Into::into));
    }
    let message = format!(
        "not carried over, so any Catalog may be used; set spec.catalog to one. Known to match: {}",
        text::some_of(selected)
    );
    fields.note(SELECTOR, message);
    Ok(None)
}

pub fn catalog(fields: &mut Fields<'_>) -> Result<Option<Value>, Error> {
    const AVAILABILITY: &str = "spec.availabilityMode";
    if fields.take(AVAILABILITY)? == Some(Availability::Unavailable) {
        return Ok(fields.skip_object(
            AVAILABILITY,
            "this catalog is disabled, and an oplift Catalog cannot be disabled",
        ));
    }
    fields.drop_unless("spec.source.type", "Image", "the image is used");
    let poll = minutes(fields, "spec.source.image.pollIntervalMinutes")?;
    let image_field = "spec.source.image.ref";
    let spec = catalog_spec(fields, image_field, poll)?;
    note_added_polling(fields, image_field, &spec);
    Ok(Some(spec))
}
