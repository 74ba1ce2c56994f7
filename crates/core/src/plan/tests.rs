use crate::{drift, recovery};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{SubscriptionStatus, json, kinds};
use oplift_format::object::Live;
use oplift_format::testing::{objects, release, yaml};

use super::{
    install::{Mode, Observed, PlanInput},
    *,
};
use crate::{render, rollout::Rollout};

const OPERATOR: &str = "
{apiVersion: apps/v1, kind: Deployment, metadata: {name: d, namespace: home}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: w}, webhooks: [
  {name: own, rules: [{apiGroups: [g.example]}]}, {name: pods, rules: [{apiGroups: ['']}]}]}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ks.g.example}, spec: {
  group: g.example, names: {kind: K, plural: ks}, versions: [{name: v1, served: true, storage: true}]}}";

fn labelled(version: &str) -> Vec<Object> {
    let mut objects = objects(OPERATOR);
    for object in &mut objects {
        render::add_labels(object, "p", "p", &release(version));
    }
    objects
}

fn live(objects: &[Object]) -> Live {
    objects
        .iter()
        .map(|object| {
            (object.id().clone(), json::typed(object.body()["metadata"].clone()).unwrap())
        })
        .collect()
}

#[test]
fn only_plain_objects_of_one_kind_are_applied_together() {
    let object =
        |kind: kinds::Kind, name| Object::generated(ObjectId::new(kind, None, name), yaml("{}"));
    let sizes = |steps: Vec<Step>| -> Vec<usize> {
        Plan { steps, ..Plan::default() }.step_groups().iter().map(|it| it.len()).collect()
    };
    let [secrets, accounts, deployments, crds] =
        [kinds::SECRET, kinds::SERVICE_ACCOUNT, kinds::DEPLOYMENT, kinds::CRD]
            .map(|kind| ["a", "b"].map(|name| object(kind, name)));
    let all = [secrets, accounts, deployments, crds].concat();
    assert_eq!(sizes(all.iter().cloned().map(Step::Update).collect()), [2, 2, 1, 1, 1, 1]);
    assert_eq!(sizes(all.into_iter().map(Step::Create).collect()), [2, 2, 1, 1, 1, 1]);
}

#[test]
fn an_owner_reference_is_put_back_only_once_its_owner_exists_again() {
    let resource = "{apiVersion: g.example/v1, kind: K, metadata: {name: a, namespace: home}}";
    let desired = [labelled("1.0.0"), objects(resource)].concat();
    let owner = desired.last().unwrap().id();
    let link = Detached {
        object: ObjectId::new(kinds::SECRET, Some("home"), "data"),
        owner: owner.clone(),
        controller: None,
        block_owner_deletion: None,
    };
    let input = PlanInput {
        package: "p",
        release: &release("1.0.0"),
        mode: Mode::Resume,
        is_installed: true,
        awaits_ca_bundles: false,
        inventory: &[owner.clone()].into(),
        detached: &[link.clone()].into(),
    };
    let last_step = |live| {
        let observed = Observed { live, ..Observed::default() };
        install::plan(desired.clone(), &observed, input).unwrap().steps.pop()
    };
    assert_eq!(last_step(Live::new()), Some(Step::Attach(link)));
    let terminating = json::typed(yaml("{uid: a, deletionTimestamp: '2020-01-01T00:00:00Z'}"));
    assert_eq!(last_step([(owner.clone(), terminating.unwrap())].into()), Some(Step::Recheck));
}

/// The webhook entries that have rules, at each write of the configuration.
fn active_entries(observed: &Observed) -> Vec<Vec<String>> {
    let input = PlanInput {
        package: "p",
        release: &release("2.0.0"),
        mode: Mode::Start,
        is_installed: !observed.live.is_empty(),
        awaits_ca_bundles: false,
        inventory: &observed.live.keys().cloned().collect(),
        detached: &BTreeSet::new(),
    };
    let plan = install::plan(labelled("2.0.0"), observed, input).unwrap();
    let configurations = plan.writes().filter(|object| object.id().name == "w");
    let entries = configurations.map(|object| webhooks::active_entries(object.id(), object.body()));
    entries.map(|entries| entries.map(|(_, name)| name).collect()).collect()
}

#[test]
fn a_webhook_gets_rules_only_once_pods_can_answer_for_them() {
    assert_eq!(active_entries(&Observed::default()), [vec!["own"], vec!["own", "pods"]]);
    let upgrade = |active_webhooks: &[&str], serving| Observed {
        live: live(&labelled("1.0.0")),
        owned: live(&labelled("1.0.0")).into_keys().collect(),
        active_webhooks: active_webhooks
            .iter()
            .map(|name| (labelled("1.0.0")[1].id().clone(), (*name).into()))
            .collect(),
        rollouts: [(labelled("1.0.0")[0].id().clone(), Rollout { pending: None, serving })].into(),
        ..Observed::default()
    };
    assert_eq!(active_entries(&upgrade(&[], true)), [vec![], vec!["own", "pods"]]);
    assert_eq!(active_entries(&upgrade(&["own", "pods"], true)), [vec!["own", "pods"]]);
    let namesake = (ObjectId::new(oplift_api::kinds::MUTATING_WEBHOOKS, None, "w"), "pods".into());
    let only_namesake = Observed { active_webhooks: [namesake].into(), ..upgrade(&[], true) };
    assert_eq!(active_entries(&only_namesake), [vec![], vec!["own", "pods"]]);
    assert_eq!(
        active_entries(&upgrade(&["own", "pods"], false)),
        [vec!["own"], vec!["own", "pods"]]
    );
}

#[test]
fn only_a_field_of_ours_that_another_took_is_drift() {
    let desired = objects("{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {ports: [{port: 80, name: web}]}}").remove(0);
    let with_applied_hash = drift::with_applied_hash(desired, None);
    let owning = |port_fields: &str| -> ObjectMeta {
        let fields = format!(
            r#"{{"f:metadata": {{"f:annotations": {{"f:oplift.dev/applied": {{}}}}}}, "f:spec": {{"f:ports": {{'k:{{"port":80,"protocol":"TCP"}}': {{{port_fields}}}}}}}}}"#
        );
        let annotations = &with_applied_hash.body()["metadata"]["annotations"];
        json::typed(yaml(&format!("{{annotations: {annotations}, managedFields: [{{manager: oplift, operation: Apply, fieldsV1: {fields}}}]}}"))).unwrap()
    };
    assert!(drift::is_current(&with_applied_hash, &owning("'f:port': {}, 'f:name': {}")));
    assert!(!drift::is_current(&with_applied_hash, &owning("'f:port': {}")));
}

#[test]
fn a_lost_status_resumes_a_transition_and_ignores_kept_crds() {
    let recovered = |objects: &[Object]| {
        let mut status = SubscriptionStatus::default();
        recovery::rebuild_status(&mut status, &live(objects), jiff::Timestamp::UNIX_EPOCH);
        (status.installed.map(|r| r.bundle), status.target.map(|t| t.release.bundle))
    };
    let (old, new) = (labelled("1.0.0"), labelled("2.0.0"));
    assert_eq!(
        recovered(&[&old[..1], &new[1..]].concat()),
        (Some("1.0.0".into()), Some("2.0.0".into()))
    );
    assert_eq!(recovered(&[&old[..2], &new[2..]].concat()), (Some("1.0.0".into()), None));
    assert_eq!(recovered(&old[2..]), (None, None));
}

#[test]
fn a_lost_status_takes_up_only_the_listed_tenants() {
    let instance = |tenant: &str| {
        let mut deployment = labelled("1.0.0").remove(0);
        deployment.set_namespace(Some(tenant));
        deployment.set_label(oplift_api::labels::TENANT, tenant);
        deployment
    };
    let (tenanted, red) = (live(&[instance("red"), instance("blue")]), ["red".to_owned()]);
    assert_eq!(recovery::for_tenants(tenanted.clone(), &red), Ok(live(&[instance("red")])));
    assert!(recovery::for_tenants(tenanted, &[]).is_err());
    assert!(recovery::for_tenants(live(&labelled("1.0.0")), &red).is_err());
}

#[test]
fn a_repair_prunes_only_the_hooks_whose_cleanup_was_left_out() {
    let hook = |policy| {
        format!(
            "{{apiVersion: batch/v1, kind: Job, metadata: {{name: {policy}, namespace: home,
              annotations: {{oplift.dev/hook-run: a, helm.sh/hook-delete-policy: {policy}}}}}}}"
        )
    };
    let live = live(&objects(&["hook-succeeded", "hook-failed"].map(hook).join("\n---\n")));
    let observed = Observed { owned: live.keys().cloned().collect(), live, ..Observed::default() };
    let pruned = |mode| -> Vec<String> {
        let obsolete = prune::ObsoleteObjects::find(&[], &observed, mode);
        obsolete.prunable.iter().map(|(id, _)| id.name.clone()).collect()
    };
    assert_eq!(pruned(Mode::Repair), ["hook-succeeded"]);
    assert_eq!(pruned(Mode::Resume), [""; 0]);
}
