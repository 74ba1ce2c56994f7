//! The advice of findings about names, permissions, immutable fields and providers.

use serde_json::json;

use super::case_env::CaseEnv;

const SECRET: &str = "secret typed -n $N-system";

pub fn colliding_crd_removed(t: &CaseEnv<'_>) {
    let mut other = t.widget("$OLD").crd;
    other["metadata"]["name"] = t.fill("gadgets.$N.example").into();
    other["spec"]["names"]["plural"] = "gadgets".into();
    t.apply(&other.to_string());
    t.run("kubectl wait crd/gadgets.$N.example --for=condition=Established");
    t.offer(&[t.widget("$OLD")]);
    t.start("");
    t.told("so this would not be served; remove one");
    t.run("kubectl delete crd gadgets.$N.example");
    t.ends_at("$OLD");
}

pub fn takeover_declined(t: &CaseEnv<'_>) {
    let mut greedy = t.widget("$NEW");
    greedy.role["rules"] = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]);
    t.offer(&[t.widget("$OLD"), greedy]);
    t.install("");
    t.edit("version: $NEW");
    t.told("Stay on this version");
    t.edit("version: $OLD");
    t.ends_at("$OLD");
}

/// The new version changes the immutable type of a Secret.
fn secret_changes_type(t: &CaseEnv<'_>, annotations: &str) {
    t.offer(&["$OLD", "$NEW"].map(|version| {
        t.widget(version).with(&t.fill(&format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: typed, annotations: {{{annotations}}}}}, type: a.example/{version}}}"
        )))
    }));
    t.install("");
}

fn filled_secret_blocks(t: &CaseEnv<'_>, advice: &str) {
    secret_changes_type(t, "");
    t.change(SECRET, "stringData: {key: only copy}");
    t.edit("version: $NEW");
    t.told(advice);
}

pub fn immutable_value_kept(t: &CaseEnv<'_>) {
    filled_secret_blocks(t, "keep the old value with spec.config.patches");
    t.edit("config: {patches: [{target: {kind: Secret}, patch: 'type: a.example/$OLD'}]}");
    t.ends_at("$NEW");
    assert!(t.get(SECRET)["data"]["key"].is_string());
}

pub fn immutable_object_deleted(t: &CaseEnv<'_>) {
    filled_secret_blocks(t, "delete it yourself");
    t.delete(&t.fill(SECRET));
    t.ends_at("$NEW");
}

/// The release itself sets the annotation, so a repair would undo a removal with kubectl.
pub fn keep_annotation_removed(t: &CaseEnv<'_>) {
    secret_changes_type(t, "helm.sh/resource-policy: keep");
    t.edit("version: $NEW");
    t.told("remove that annotation, with spec.config.patches if the release sets it");
    let patch = "metadata: {annotations: {helm.sh/resource-policy: null}}";
    t.edit(&format!("config: {{patches: [{{target: {{kind: Secret}}, patch: '{patch}'}}]}}"));
    t.ends_at("$NEW");
}

pub fn users_keep_annotation_removed(t: &CaseEnv<'_>) {
    secret_changes_type(t, "");
    t.run(&format!("kubectl annotate {SECRET} helm.sh/resource-policy=keep"));
    t.edit("version: $NEW");
    t.told("remove that annotation");
    t.run(&format!("kubectl annotate {SECRET} helm.sh/resource-policy-"));
    t.ends_at("$NEW");
}

pub fn provider_subscribed(t: &CaseEnv<'_>) {
    t.offer_with_provider(|provider| provider);
    t.start("dependencies: {install: false}");
    t.told("needs $N-db 1.0.0; subscribe to each");
    t.run("oplift install $N-db");
    t.ends_at("$OLD");
}
