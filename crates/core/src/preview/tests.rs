//! Objects in, printed plan out. `INSTA_UPDATE=always` rewrites the snapshots.

use std::collections::{BTreeMap, BTreeSet};

use insta::assert_snapshot;
use oplift_api::{Check, Class, ObjectId, Severity, UninstallPolicy, json, kinds, labels};
use oplift_format::{
    object::{Crd, Live, Object},
    testing::{objects, release, v},
};
use serde_json::{Value, json};

use super::{Hop, Preview};
use crate::{
    checks,
    checks::gate::{AcceptableBlocks, Gate},
    deletion::{Analysis, DeletionRequest, DependentSearch, ListableKind},
    diff, drift,
    plan::{
        self,
        install::{self, Mode, Observed, PlanInput},
        lifted_schema,
        uninstall::{self, UninstallState},
    },
    render,
    rollout::Rollout,
};

const V1: &str = include_str!("fixtures/operator-1.0.0.yaml");
const V2: &str = include_str!("fixtures/operator-2.0.0.yaml");
const USERS: &str = include_str!("fixtures/users.yaml");

fn rendered(manifests: &str, version: &str) -> Vec<Object> {
    let mut rendered = objects(manifests);
    for object in &mut rendered {
        render::add_labels(object, "db", "db", &release(version));
    }
    rendered
}

/// The metadata that objects have after oplift has applied them. An object's uid is `kind/name`.
fn applied(objects: &[Object]) -> Live {
    fn owned(value: &Value) -> Value {
        let fields = value.as_object().into_iter().flatten();
        Value::Object(fields.map(|(key, value)| (format!("f:{key}"), owned(value))).collect())
    }
    let live = |object: &Object| {
        let object = drift::with_applied_hash(object.clone(), None);
        let mut metadata = object.body()["metadata"].clone();
        let tenant =
            object.body()["metadata"]["labels"][labels::TENANT].as_str().unwrap_or_default();
        metadata["uid"] = format!("{}/{}{tenant}", object.id().kind, object.id().name).into();
        metadata["managedFields"] =
            json!([{"manager": "oplift", "operation": "Apply", "fieldsV1": owned(object.body())}]);
        (object.id().clone(), json::typed(metadata).unwrap())
    };
    objects.iter().map(live).collect()
}

fn running(objects: &[Object]) -> Observed {
    let workloads = objects.iter().filter(|object| object.class() == Class::Workload);
    let rolled_out =
        |object: &Object| (object.id().clone(), Rollout { pending: None, serving: true });
    let entries = objects
        .iter()
        .flat_map(|object| plan::webhooks::active_entries(object.id(), object.body()));
    Observed {
        live: applied(objects),
        owned: applied(objects).into_keys().collect(),
        rollouts: workloads.map(rolled_out).collect(),
        active_webhooks: entries.collect(),
        ..Observed::default()
    }
}

/// As if the cluster held only these objects, all of one listable kind.
fn analyze(request: DeletionRequest, cluster: &Live) -> Analysis {
    let mut search = DependentSearch::new(request);
    search.set_kinds(vec![ListableKind { name: "objects".into(), is_namespaced: true }]);
    while let Some(list) = search.next_lists().pop() {
        for (id, live) in cluster {
            search.add(&list, id.clone(), live);
        }
    }
    search.finish()
}

fn stored_crd(objects: &[Object]) -> (ObjectId, Value) {
    let crd = objects.iter().find(|object| object.class() == Class::Crd).unwrap();
    let mut body = crd.body().clone();
    body["status"] = json!({"storedVersions": [Crd::read(crd.body()).storage]});
    (crd.id().clone(), body)
}

/// The plan from what is `installed` to `desired`, which is this version.
fn preview(
    installed: &[Object],
    observed: &Observed,
    desired: &[Object],
    version: &str,
    mode: Mode,
) -> Preview {
    let inventory = installed.iter().map(|object| object.id().clone()).collect();
    let (release, is_installed) = (&release(version), !installed.is_empty());
    let input = PlanInput {
        package: "db",
        release,
        mode,
        is_installed,
        awaits_ca_bundles: false,
        inventory: &inventory,
        detached: &BTreeSet::new(),
    };
    let deletions = analyze(install::deletion_request(desired, observed, input), &observed.live);
    let observed = &Observed { deletions, ..observed.clone() };
    let mut plan = install::plan(desired.to_vec(), observed, input).unwrap();
    plan.findings = checks::finalize(plan.findings, &release.version, &[]);
    let mut changes = BTreeMap::new();
    if mode == Mode::Start {
        for old in installed {
            let new = desired.iter().find(|new| new.id() == old.id());
            changes.extend(new.map(|new| (old.id().clone(), diff::between(old, new))));
        }
    }
    let mut preview = Preview {
        from: installed
            .first()
            .and_then(|old| labels::release(&json::metadata(old.body())))
            .map(|it| it.version),
        path: if mode == Mode::Start { vec![v(version)] } else { Vec::new() },
        ..Preview::default()
    };
    preview.add_hop(
        Hop { version: &release.version, plan: &plan, objects: desired, changes: &changes },
        &[],
    );
    preview
}

fn upgrade() -> Preview {
    let old = rendered(V1, "1.0.0");
    let observed = Observed { crds: [stored_crd(&old)].into(), ..running(&old) };
    preview(&old, &observed, &rendered(V2, "2.0.0"), "2.0.0", Mode::Start)
}

fn repair(drift: impl FnOnce(&mut Observed)) -> String {
    let installed = rendered(V1, "1.0.0");
    let mut observed = running(&installed);
    drift(&mut observed);
    preview(&installed, &observed, &installed, "1.0.0", Mode::Repair).to_text("db")
}

fn uninstall_state(installed: &[Object], users: &str) -> UninstallState {
    let (owned, crds) = (applied(installed), Crd::among(installed));
    let mut resources = applied(&objects(users));
    let whole = resources.extract_if(.., |id, _| id.class() == Class::Webhooks).collect();
    resources.extend(owned.clone());
    resources.retain(|id, _| crds[0].defines(id));
    UninstallState {
        inventory: owned.keys().cloned().collect(),
        namespace: Some("home".into()),
        owned,
        crds,
        resources,
        callers: plan::callers::Callers { whole, partial: Vec::new() },
        ..UninstallState::default()
    }
}

fn uninstall(state: &UninstallState, policy: UninstallPolicy, tenant: Option<&str>) -> String {
    let mut cluster =
        applied(&objects(if state.resources.len() > 1 || tenant.is_some() { USERS } else { "" }));
    cluster.extend(state.owned.clone());
    let analysis = analyze(state.deletion_request(policy), &cluster);
    let in_use = match tenant {
        Some(tenant) => uninstall::tenant_in_use(tenant, &analysis.in_use()),
        None => uninstall::in_use("db", &analysis.in_use()),
    };
    let mut preview = Preview::default();
    match in_use {
        Some(cause) => preview.note(Severity::Block, "db", &cause),
        None => preview.add_plan(&uninstall::plan(state, policy, &analysis)),
    }
    preview.to_text("db")
}

fn uninstall_in_use(policy: UninstallPolicy) -> String {
    uninstall(&uninstall_state(&rendered(V1, "1.0.0"), USERS), policy, None)
}

fn remove_tenant_blue(policy: UninstallPolicy) -> String {
    let mut installed = rendered(V1, "1.0.0");
    let per_tenant =
        |object: &mut Object| object.id().namespace.is_some() && object.id().kind != "Database";
    for object in installed.extract_if(.., per_tenant).collect::<Vec<_>>() {
        for tenant in ["red", "blue"] {
            let mut copy = object.clone();
            copy.set_namespace(Some(tenant));
            copy.set_label(labels::TENANT, tenant);
            installed.push(copy);
        }
    }
    let mut state = uninstall_state(&installed, USERS);
    state.narrow_to_tenant("blue");
    state.resources.retain(|id, _| id.namespace.as_deref() == Some("blue"));
    state.callers.whole.clear();
    uninstall(&state, policy, Some("blue"))
}

#[test]
fn install() {
    let plan = preview(&[], &Observed::default(), &rendered(V1, "1.0.0"), "1.0.0", Mode::Start);
    assert_snapshot!(plan.to_text("db"));
}

#[test]
fn upgrade_as_text() {
    assert_snapshot!(upgrade().to_text("db"));
}

#[test]
fn upgrade_as_markdown() {
    assert_snapshot!(upgrade().to_markdown("db"));
}

#[test]
fn upgrade_as_json() {
    assert_snapshot!(format!("{:#}", json::to_value(&upgrade())));
}

#[test]
fn downgrade_after_storage_has_moved() {
    let newer = rendered(V2, "2.0.0");
    let observed = Observed { crds: [stored_crd(&newer)].into(), ..running(&newer) };
    let plan = preview(&newer, &observed, &rendered(V1, "1.0.0"), "1.0.0", Mode::Start);
    assert_snapshot!(Preview { steps: Vec::new(), ..plan }.to_text("db"));
}

#[test]
fn repair_without_drift() {
    assert_snapshot!(repair(|_| {}));
}

#[test]
fn repair_of_a_deleted_and_an_edited_object() {
    assert_snapshot!(repair(|observed| {
        observed.live.retain(|id, _| !id.is(kinds::SERVICE));
        let role = ObjectId::new(kinds::CLUSTER_ROLE, None, "db");
        observed.live.get_mut(&role).unwrap().managed_fields = None;
    }));
}

#[test]
fn uninstall_delete_if_unused_when_unused() {
    let state = uninstall_state(&rendered(V1, "1.0.0"), "");
    assert_snapshot!(uninstall(&state, UninstallPolicy::DeleteIfUnused, None));
}

#[test]
fn uninstall_delete_if_unused_when_in_use() {
    assert_snapshot!(uninstall_in_use(UninstallPolicy::DeleteIfUnused));
}

#[test]
fn uninstall_delete_all() {
    assert_snapshot!(uninstall_in_use(UninstallPolicy::DeleteAll));
}

#[test]
fn uninstall_keep_data() {
    assert_snapshot!(uninstall_in_use(UninstallPolicy::KeepData));
}

#[test]
fn uninstall_after_an_interrupted_migration() {
    let installed = rendered(V1, "1.0.0");
    let (_, mut crd) = stored_crd(&installed);
    lifted_schema::lift(&mut crd);
    let state = UninstallState { crds: vec![Crd::read(&crd)], ..uninstall_state(&installed, "") };
    let policies = [UninstallPolicy::KeepData, UninstallPolicy::Orphan];
    assert_snapshot!(policies.map(|policy| uninstall(&state, policy, None)).join("\n"));
}

#[test]
fn uninstall_orphan() {
    assert_snapshot!(uninstall_in_use(UninstallPolicy::Orphan));
}

#[test]
fn tenant_removal_delete_all() {
    assert_snapshot!(remove_tenant_blue(UninstallPolicy::DeleteAll));
}

#[test]
fn tenant_removal_when_in_use() {
    assert_snapshot!(remove_tenant_blue(UninstallPolicy::DeleteIfUnused));
}

#[test]
fn abandoned_adoption() {
    let csv = "{apiVersion: operators.coreos.com/v1alpha1, kind: ClusterServiceVersion, metadata: {name: db.v1.0.0, namespace: home}}";
    let inventory: BTreeSet<ObjectId> = applied(&objects(V1)).into_keys().collect();
    let mut preview = Preview::default();
    preview.add_plan(&plan::adoption::abandon("db", &applied(&objects(csv)), &inventory));
    assert_snapshot!(preview.to_text("db"));
}

#[test]
fn an_accepted_block_is_not_counted_as_a_warning() {
    let mut findings = vec![Check::ErasedField.block(&"a", ""), Check::Rights.warn(&"a", "")];
    let gate = Gate { fail_on: Severity::Warn, accepted: vec![findings[0].id.clone()] };
    gate.accept(&mut findings, AcceptableBlocks::Any);
    let tally = Preview { findings, ..Preview::default() }.tally();
    assert_eq!(tally, "Nothing blocks; 1 warning, 0 unchecked, 1 accepted.");
}
