//! Reads Flux's HelmRelease and Argo CD's Application as the releases that they stand for.

use oplift_api::{
    CatalogSpec, ObjectId, SubscriptionSpec,
    json::{self, items, strings, text},
    kinds,
    version::{self, Constraint},
};
use oplift_format::object::Object;
use serde_json::Value;

use super::{
    chart::{ChartRelease, InstallOptions, ValueReuse},
    rules::{CrdPolicy, Method, Tool},
};
use crate::{
    adopt::gitops::HELM_RELEASE_LABELS,
    convert::{self, ChartCatalog, ChartInstall},
};

/// One chart of a HelmRelease or an Application.
pub struct DeclaredChart {
    /// Without its values, which may have to be read from the cluster.
    pub release: ChartRelease,
    /// Has `values` and `valuesFrom`.
    pub values: SubscriptionSpec,
    pub chart: String,
    pub range: Option<Constraint>,
    /// `None` if the source is neither given nor in the cluster.
    pub source: Option<ChartSource>,
}

pub struct ChartSource {
    pub catalog: CatalogSpec,
    /// Where its login is.
    pub namespace: String,
}

pub fn is_declaration(id: &ObjectId) -> bool {
    id.is(kinds::HELM_RELEASE) || id.is(kinds::APPLICATION)
}

/// Whether Flux has rendered an object.
pub fn is_from_flux(object: &Object) -> bool {
    object.body()["metadata"]["labels"][HELM_RELEASE_LABELS[0]].is_string()
}

pub fn is_source(id: &ObjectId) -> bool {
    convert::FLUX_SOURCE_KINDS.into_iter().any(|kind| id.is(kind))
}

/// The charts in repositories, and none for one in Git. `given` objects count before `live` ones.
pub fn charts(
    declaration: &Object,
    given: &[Object],
    live: &[Object],
) -> Result<Vec<DeclaredChart>, convert::Error> {
    let unreplaced = live.iter().filter(|old| given.iter().all(|new| new.id() != old.id()));
    let sources: Vec<Object> =
        given.iter().chain(unreplaced).filter(|it| is_source(it.id())).cloned().collect();
    let installs = convert::charts(declaration, &sources)?.spec;
    let status =
        &live.iter().find(|it| it.id() == declaration.id()).unwrap_or(declaration).body()["status"];
    let is_only_chart = installs.len() == 1
        && items(&declaration.body()["spec"]["sources"]).iter().all(|it| it["path"].is_null());

    let declared = |ChartInstall { spec: mut values, catalog, .. }| {
        let home = declaration.id().namespace.as_deref().unwrap_or("default");
        let is_flux = declaration.id().is(kinds::HELM_RELEASE);
        let (name, namespace) = (values.release_name.as_deref(), values.namespace.as_deref());
        let tool = if is_flux { Tool::Flux } else { Tool::ArgoCd };
        let mut release =
            ChartRelease::new(tool, name.unwrap_or_default(), namespace.unwrap_or(home));
        let chart = values.package.clone().unwrap_or_default();
        if is_flux {
            release.patches = values.config.take();
            read_helm_release(&mut release, declaration, home);
        } else {
            release.ignored = std::mem::take(&mut values.ignore_differences);
            read_application(&mut release, &declaration.body()["spec"], &chart);
            read_sync_status(&mut release, status, is_only_chart);
        }
        // A values file has become a reference that the declaration itself does not have.
        let files = values
            .values_from
            .len()
            .saturating_sub(items(&declaration.body()["spec"]["valuesFrom"]).len());
        if values.values_from.drain(..files).count() > 0 {
            release.note_unchecked(
                "its values files are not read, so it may render otherwise than was checked",
            );
        }
        let range = values.version.as_deref().and_then(|it| it.parse().ok());
        DeclaredChart {
            release,
            chart,
            range,
            source: catalog.and_then(|it| source(it, live)),
            values,
        }
    };
    Ok(installs.into_iter().map(declared).collect())
}

/// A manifest that is not applied yet must not send a Secret of the cluster to a host of its choice.
fn source(
    ChartCatalog { mut spec, origin, .. }: ChartCatalog,
    live: &[Object],
) -> Option<ChartSource> {
    json::drop_nulls(&mut spec);
    let mut catalog: CatalogSpec = json::typed(spec).ok()?;
    let is_same = |it: &Object| {
        let has_same = |key| it.body()["spec"][key] == origin.body()["spec"][key];
        it.id() == origin.id() && has_same("url") && has_same("secretRef")
    };
    if !live.iter().any(is_same) {
        catalog.pull_secret_ref = None;
    }
    Some(ChartSource { catalog, namespace: origin.id().namespace.clone().unwrap_or_default() })
}

fn read_helm_release(release: &mut ChartRelease, object: &Object, home: &str) {
    let spec = &object.body()["spec"];
    let (install, upgrade) = (&spec["install"], &spec["upgrade"]);
    let policy = |action: &Value, usual| match text(&action["crds"]) {
        "Skip" => CrdPolicy::Skip,
        "Create" => CrdPolicy::Create,
        "CreateReplace" => CrdPolicy::Apply,
        _ if action["skipCRDs"] == true => CrdPolicy::Skip,
        _ => usual,
    };
    release.storage_namespace = spec["storageNamespace"].as_str().unwrap_or(home).into();
    release.install = Some(InstallOptions {
        untemplated_crds: policy(install, CrdPolicy::Create),
        creates_namespace: install["createNamespace"] == true,
    });
    release.rules.untemplated_crds = policy(upgrade, CrdPolicy::Skip);
    release.rules.takes_ownership = upgrade["disableTakeOwnership"] != true;
    release.rules.method = match text(&upgrade["serverSideApply"]) {
        "enabled" => Method::ServerSide,
        _ if upgrade["force"] == true => Method::Replace,
        "disabled" => Method::ClientSide,
        _ => Method::AsBefore,
    };
    if upgrade["preserveValues"] == true {
        release.value_reuse = ValueReuse::Reuse;
    }
    release.runs_hooks = upgrade["disableHooks"] != true;
    release.skips_schema = upgrade["disableSchemaValidation"] == true;
    let origin = [object.id().name.clone(), home.into()];
    release.labels = HELM_RELEASE_LABELS.map(String::from).into_iter().zip(origin).collect();
    if !items(&spec["postRenderers"]).is_empty() {
        release
            .note_unchecked("of its post-renderers, only patches that merge no list are applied");
    }
}

fn read_application(release: &mut ChartRelease, spec: &Value, chart: &str) {
    let has_option = |name| strings(&spec["syncPolicy"]["syncOptions"]).any(|it| it == name);
    let mut sources = items(&spec["sources"]).iter();
    let helm = &sources.find(|it| it["chart"] == chart).unwrap_or(&spec["source"])["helm"];
    if helm["skipCrds"] == true {
        release.rules.untemplated_crds = CrdPolicy::Skip;
    }
    release.install = Some(InstallOptions {
        untemplated_crds: release.rules.untemplated_crds,
        creates_namespace: has_option("CreateNamespace=true"),
    });
    release.rules.prunes =
        spec["syncPolicy"]["automated"]["prune"] == true && !has_option("Prune=false");
    release.skips_schema = helm["skipSchemaValidation"] == true;
    if has_option("Replace=true") {
        release.rules.method = Method::Replace;
    } else if has_option("ServerSideApply=true") {
        release.rules.method = Method::ServerSide;
    }
    if has_option("Force=true") {
        release.note_unchecked("with Force=true, Argo CD deletes what it cannot change, and what goes with that was not searched");
    }
}

/// The status does not say which of several sources an object is from.
fn read_sync_status(release: &mut ChartRelease, status: &Value, is_only_chart: bool) {
    if !is_only_chart {
        return release
            .note_unchecked("it has several sources, so what Argo CD prunes is not known");
    }
    let synced = items(&status["history"]).last().unwrap_or(&status["sync"]);
    let mut revisions = strings(&synced["revisions"]).chain([text(&synced["revision"])]);
    release.installed = revisions.find_map(version::from_tag);
    let id = |it: &Value| ObjectId {
        api_version: format!("{}/{}", text(&it["group"]), text(&it["version"]))
            .trim_start_matches('/')
            .into(),
        kind: text(&it["kind"]).into(),
        namespace: it["namespace"].as_str().map(Into::into),
        name: text(&it["name"]).into(),
    };
    release.tracked =
        items(&status["resources"]).iter().filter(|it| it["hook"] != true).map(id).collect();
}
