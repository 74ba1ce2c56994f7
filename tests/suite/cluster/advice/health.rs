//! Advice for an operator that does not become or stay healthy.

use serde_json::json;

use super::case_env::{CaseEnv, advised_command};
use crate::support::{TestEnv, Widget, condition};

const FIELDS: &str = "{size: {type: integer}}";
const IMPATIENT: &str = "upgrade: {timeout: 1s}";

/// Its CRD has these versions, and stores the first.
pub fn serving(widget: Widget, names: &[&str]) -> Widget {
    widget.versions(names.iter().map(|name| Widget::api_version(name, *name == names[0], FIELDS)))
}

pub fn resumed(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.start("suspend: true");
    t.follow_edit(&t.told(""), "spec.suspend");
    t.ends_at("$OLD");
}

fn failed_first_install(t: &CaseEnv<'_>, versions: &[&str]) -> String {
    t.offer(&[t.widget("$OLD"), serving(t.widget("$NEW"), versions).never_ready()]);
    t.start(IMPATIENT);
    t.told("waiting for Deployment")
}

pub fn first_install_left(t: &CaseEnv<'_>) {
    t.follow_edit_with(&failed_first_install(t, &["v2", "v1"]), "spec.version", "$OLD");
    t.ends_at("$OLD");
    assert_eq!(t.get("crd widgets.$N.example")["status"]["storedVersions"], json!(["v1"]));
}

pub fn first_install_left_with_resources(t: &CaseEnv<'_>) {
    let message = failed_first_install(t, &["v1", "v2"]);
    t.create_resource("{size: 1}");
    t.follow_edit_with(&message, "spec.version", "$OLD");
    t.ends_at("$OLD");
    assert_eq!(t.get("widgets.v1.$N.example a")["spec"]["size"], 1);
}

pub fn missed_deadline_left(t: &CaseEnv<'_>) {
    let mut late = t.widget("$NEW").never_ready();
    late.deployment["spec"]["progressDeadlineSeconds"] = 1.into();
    t.offer(&[t.widget("$OLD"), late]);
    t.start("");
    t.follow_edit_with(&t.told(""), "spec.version", "$OLD");
    t.ends_at("$OLD");
}

fn failed_upgrade(t: &CaseEnv<'_>, new: Widget) -> String {
    t.offer(&[t.widget("$OLD"), new.never_ready()]);
    t.install("");
    t.edit(&format!("version: null, {IMPATIENT}"));
    t.told("waiting for Deployment")
}

/// The timeout that made the upgrade fail at once would make the way back fail too.
pub fn roll_back(t: &CaseEnv<'_>, message: &str) -> String {
    t.edit("upgrade: {timeout: null}");
    let run = t.oplift(advised_command(message, "oplift rollback").trim_start_matches("oplift "));
    let said = run.stderr.clone();
    run.ok();
    t.ends_at("$OLD");
    said
}

pub fn rolled_back(t: &CaseEnv<'_>) {
    roll_back(t, &failed_upgrade(t, t.widget("$NEW")));
}

pub fn superseded(t: &CaseEnv<'_>) {
    assert!(failed_upgrade(t, t.widget("$NEW")).contains("publish a later version"));
    let (minor, _) = t.new.rsplit_once('.').unwrap();
    let later = format!("{minor}.9");
    t.offer(&[t.widget(&later)]);
    t.ends_at(&later);
}

pub fn newer_crd_restored(t: &CaseEnv<'_>) {
    let wider = "{size: {type: integer}, colour: {type: string}, shape: {type: string}}";
    let message = failed_upgrade(t, t.widget("$NEW").fields(wider));
    t.create_resource("{shape: round}");
    let warning = roll_back(t, &message);
    t.change("widgets.$N.example a", "spec: {shape: null}");
    t.follow_command(&warning, "oplift rollback", "");
    assert!(!t.get("crd widgets.$N.example")["spec"].to_string().contains("shape"));
}

pub fn configuration_corrected(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("");
    let patch = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "registry.example/never-ready"}]);
    t.edit(&format!(
        "{IMPATIENT}, config: {{patches: [{{target: {{kind: Deployment}}, patch: '{patch}'}}]}}"
    ));
    t.told("spec.config");
    t.edit("config: null");
    t.ends_at("$OLD");
}

pub fn bookkeeping_refused(t: &CaseEnv<'_>) {
    t.offer_both();
    t.install("");
    t.admit_only(
        "apiGroups: [oplift.dev], apiVersions: ['*'], resources: [installplans], operations: [CREATE, UPDATE]",
        "object.spec.subscription != '$N'",
        "annotate opplan -l oplift.dev/subscription=$N a=b --dry-run=server",
    );
    t.edit("version: $NEW");
    t.told("cannot create installplans");
    t.edit("version: $OLD");
    t.ends_at("$OLD");
}

/// A controller makes this change `times` times, and each but the last is seen to be repaired.
fn contested_field_ignored(
    t: &CaseEnv<'_>,
    (kind, object): (&str, &str),
    pointer: &str,
    patch: &str,
    times: usize,
) {
    t.offer(&[t.widget("$OLD")]);
    t.install("config: {replicas: 1}");
    let shipped = t.get(object).pointer(pointer).cloned();
    for _ in 0..times {
        t.await_object(&t.fill(object), |it| it.pointer(pointer) == shipped.as_ref());
        t.change(&format!("{object} --field-manager=operator"), patch);
    }
    assert!(t.told(pointer).contains("add the field to spec.ignoreDifferences"));
    t.edit(&format!("ignoreDifferences: [{{kind: {kind}, name: $N, jsonPointers: [{pointer}]}}]"));
    t.ends_at("$OLD");
    t.await_object(&t.fill("opsub $N"), |it| condition(it, "Contested").is_null());
}

pub fn yielded_field_ignored(t: &CaseEnv<'_>) {
    let deployment = ("Deployment", "deployment $N -n $N-system");
    contested_field_ignored(t, deployment, "/spec/replicas", "spec: {replicas: 2}", 2);
}

pub fn repeated_repair_ended(t: &CaseEnv<'_>) {
    let rules = "rules: [{apiGroups: [a], resources: [b], verbs: [get]}]";
    contested_field_ignored(t, ("ClusterRole", "clusterrole $N"), "/rules", rules, 3);
}
