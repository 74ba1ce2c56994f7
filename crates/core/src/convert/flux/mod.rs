//! Converts Flux's HelmRelease, of the versions v2, v2beta2 and v2beta1.

mod kustomize;
mod source;

use oplift_api::{
    Config, GoDuration, HookPolicy, ObjectId, SubscriptionSpec, Upgrade, ValuesReference,
    digest::Digest, text,
};
use oplift_format::{
    chart::{Typing, set},
    object::Object,
};
use serde_json::{Map, Value, json};

pub use self::source::standalone_catalog;
use super::{
    Error,
    chart::{self, ChartInstall, DRIFT, RELEASE_NAME_LENGTH, RETRIES, SCHEMA, SKIPPED_CRDS},
    common::OWN_PERMISSIONS,
    fields::Fields,
};

/// The Helm actions that a HelmRelease has a section for.
const ACTIONS: [&str; 4] = ["install", "upgrade", "rollback", "uninstall"];

/// Returns `None` for a chart that oplift cannot fetch. Adds the sources that it reads to `used`.
pub fn release(
    fields: &mut Fields<'_>,
    context: &[Object],
    used: &mut Vec<ObjectId>,
) -> Result<Option<ChartInstall>, Error> {
    const TARGET: &str = "spec.targetNamespace";
    let id = fields.object.id();
    let interval = fields.take::<GoDuration>("spec.interval")?;
    let Some(chart) = source::chart(fields, context, interval, used)? else { return Ok(None) };
    let target = fields.take(TARGET)?.map(|name| fields.label(TARGET, name)).transpose()?;
    let release_name = release_name(fields, target.as_deref())?;
    let namespace = target.or_else(|| id.namespace.clone());
    if namespace.is_none() {
        let advice = "there is none; set it, or give the output of `kubectl kustomize`";
        fields.note("metadata.namespace", advice);
    }
    let mut values = chart::inline_values(fields, "spec.values")?.unwrap_or_default();
    let mut values_from = chart.values_files;
    values_from.extend(references(fields, &mut values)?);
    let patches = kustomize::patches(fields, namespace.as_deref())?;
    let spec = SubscriptionSpec {
        package: Some(chart.name),
        catalog: Some(chart.catalog_name),
        version: chart.version,
        release_name: Some(release_name),
        values: chart::unless_empty(values),
        values_from,
        hooks: hooks(fields)?,
        suspend: fields.take("spec.suspend")?.filter(|is_set| *is_set),
        ignore_differences: kustomize::ignore_rules(fields)?,
        config: (!patches.is_empty()).then(|| Config { patches, ..Config::default() }),
        upgrade: timeout(fields)?,
        namespace,
        ..SubscriptionSpec::default()
    };
    report_dependencies(fields)?;
    report_settings(fields, spec.namespace.as_deref());
    report_actions(fields);
    Ok(Some(ChartInstall { name: id.name.clone(), spec, catalog: chart.catalog }))
}

/// Charts name their objects after the release, so this must be exactly what Flux has used.
fn release_name(fields: &mut Fields<'_>, target: Option<&str>) -> Result<String, Error> {
    const FIELD: &str = "spec.releaseName";
    const HASH_LENGTH: usize = 12;
    let own = &fields.object.id().name;
    let default = || target.map_or_else(|| own.clone(), |target| format!("{target}-{own}"));
    let mut name: String = fields.take(FIELD)?.unwrap_or_else(default);
    if name.len() > RELEASE_NAME_LENGTH {
        let hash = Digest::sha256(&name).hex();
        let kept = name.floor_char_boundary(RELEASE_NAME_LENGTH - HASH_LENGTH - 1);
        name = format!("{}-{}", &name[..kept], &hash[..HASH_LENGTH]);
    }
    chart::release_name(fields, FIELD, name)
}

fn references(
    fields: &mut Fields<'_>,
    values: &mut Map<String, Value>,
) -> Result<Vec<ValuesReference>, Error> {
    const FIELD: &str = "spec.valuesFrom";
    let namespace = &fields.object.id().namespace;
    let references = fields.each(FIELD, |entry| {
        let reference = ValuesReference {
            kind: entry.require("kind")?,
            name: entry.require("name")?,
            namespace: namespace.clone(),
            values_key: entry.take("valuesKey")?,
            target_path: entry.take("targetPath")?,
            optional: entry.take("optional")?.unwrap_or_default(),
        };
        if let Some(path) = &reference.target_path {
            uncover(entry, path, reference.optional, values)?;
        }
        Ok(reference)
    })?;
    if namespace.is_none() && !references.is_empty() {
        let advice = "the HelmRelease has no namespace, so these are read from the controller's; set namespace in each entry";
        fields.note(FIELD, advice);
    }
    Ok(references)
}

/// In Flux a `targetPath` wins over the inline values, and in oplift the inline values win.
fn uncover(
    entry: &mut Fields<'_>,
    path: &str,
    is_optional: bool,
    values: &mut Map<String, Value>,
) -> Result<(), Error> {
    const FIELD: &str = "targetPath";
    let mut target = Map::new();
    set(&mut target, &format!("{path}=0"), Typing::Inferred)
        .map_err(|cause| entry.error(FIELD, cause))?;
    let (mut target, mut inline) = (&target, values);
    while let Some((key, wanted)) = target.iter().next() {
        // An optional entry falls back on the inline value, so that has to stay.
        if wanted.is_number() && !is_optional && inline.remove(key).is_some() {
            entry.note(FIELD, format_args!("{path} is left out of spec.values, which it overrode"));
            break;
        }
        match (wanted, inline.get_mut(key)) {
            (_, None) => break,
            (Value::Object(wanted), Some(Value::Object(nested))) => {
                (target, inline) = (wanted, nested);
            }
            _ => {
                entry.note(FIELD, format_args!(
                    "spec.values now overrides {path}; move {key} from there to an earlier entry of spec.valuesFrom"
                ));
                break;
            }
        }
    }
    Ok(())
}

/// Flux has a switch for each action, and oplift has one for all.
fn hooks(fields: &mut Fields<'_>) -> Result<Option<HookPolicy>, Error> {
    let mut disabled = Vec::new();
    for action in ACTIONS {
        if fields.take(&format!("spec.{action}.disableHooks"))? == Some(true) {
            disabled.push(action);
        }
    }
    let Some(first) = disabled.first() else { return Ok(None) };
    let skips = matches!(*first, "install" | "upgrade");
    if disabled.len() < ACTIONS.len() {
        let message = if skips {
            "spec.hooks is Skip, which holds for every action; set it to Run when one needs its hooks"
        } else {
            "not carried over, since spec.hooks holds for every action; set it to Skip before this one"
        };
        fields.note(&format!("spec.{first}.disableHooks"), message);
    }
    Ok(skips.then_some(HookPolicy::Skip))
}

/// The longest of the timeouts, since oplift has one for every action.
fn timeout(fields: &mut Fields<'_>) -> Result<Option<Upgrade>, Error> {
    let mut timeouts = vec![fields.take::<GoDuration>("spec.timeout")?];
    for action in ["install", "upgrade", "rollback"] {
        timeouts.push(fields.take::<GoDuration>(&format!("spec.{action}.timeout"))?);
    }
    let longest = timeouts.into_iter().flatten().max_by_key(|timeout| timeout.duration());
    Ok(longest.map(|timeout| Upgrade { timeout: Some(timeout), ..Upgrade::default() }))
}

fn report_dependencies(fields: &mut Fields<'_>) -> Result<(), Error> {
    const FIELD: &str = "spec.dependsOn";
    let needed: Vec<Value> = fields.take(FIELD)?.unwrap_or_default();
    if !needed.is_empty() {
        let names = text::some_of(needed.iter().filter_map(|release| release["name"].as_str()));
        fields.note(FIELD, format_args!(
            "not carried over; to wait for {names}, apply this Subscription from a Kustomization that depends on theirs"
        ));
    }
    Ok(())
}

fn report_settings(fields: &mut Fields<'_>, namespace: Option<&str>) {
    fields.drop("spec.kubeConfig", "apply the Subscription to that cluster, with oplift on it");
    fields.drop("spec.serviceAccountName", OWN_PERMISSIONS);
    fields.drop_unless("spec.storageNamespace", namespace, "oplift keeps no Helm release Secrets");
    fields.drop("spec.maxHistory", "oplift keeps its own history");
    fields.drop_unless("spec.persistentClient", true, "it is a setting of Flux's own client");
    fields.drop_unless("spec.driftDetection.mode", "enabled", DRIFT);
    fields.drop_unless("spec.test", json!({"enable": false}), "oplift runs no test hooks");
    fields.drop("spec.commonMetadata", "use the chart's values, or spec.config.patches");
    for field in ["spec.healthCheckExprs", "spec.waitStrategy"] {
        fields.drop(field, "oplift waits for workloads, APIServices and webhooks");
    }
}

fn report_actions(fields: &mut Fields<'_>) {
    const WAITS: &str = "oplift always waits; spec.upgrade.timeout says how long";
    const RECREATES: &str = "oplift recreates an object only if an immutable field changes";
    const UNINSTALLS: &str = "spec.uninstall.policy says what an uninstall deletes";
    for action in ACTIONS {
        let field = |name: &str| format!("spec.{action}.{name}");
        for (name, cause) in [
            ("disableWait", WAITS),
            ("disableWaitForJobs", WAITS),
            ("disableSchemaValidation", SCHEMA),
            ("disableOpenAPIValidation", "the API server checks every object"),
            ("force", RECREATES),
            ("recreate", RECREATES),
            ("replace", RETRIES),
            ("cleanupOnFail", RETRIES),
            ("preserveValues", "only spec.values and spec.valuesFrom count; add the rest there"),
            ("keepHistory", UNINSTALLS),
            ("skipCRDs", SKIPPED_CRDS),
        ] {
            fields.drop_unless(&field(name), false, cause);
        }
        for name in ["remediation", "strategy"] {
            fields.drop(&field(name), RETRIES);
        }
        fields.accept(&field("disableTakeOwnership"), true);
    }
    fields.accept("spec.install.crds", "CreateReplace");
    fields.drop_unless("spec.install.crds", "Create", SKIPPED_CRDS);
    fields.drop_unless(
        "spec.upgrade.crds",
        "CreateReplace",
        "oplift upgrades CRDs after checking them, unless spec.dependencies.externalAPIGroups lists their groups",
    );
    fields.drop_unless("spec.install.createNamespace", true, "oplift creates a missing namespace");
    fields.drop_unless("spec.uninstall.deletionPropagation", "background", UNINSTALLS);
    fields.drop("spec.uninstall.timeout", "an uninstall waits for as long as it takes");
}
