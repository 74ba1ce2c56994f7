//! The advice of findings that block.

use serde_json::json;

use super::{
    case_env::{CaseEnv, advised_command},
    health::{roll_back, serving},
};
use crate::support::{Widget, assert_mentions};

const CRD: &str = "crd widgets.$N.example";
const RESOURCE: &str = "widgets.$N.example a";

/// Installs `old`, and stores a resource. The spec then asks for `new`.
fn upgrade_over(t: &CaseEnv<'_>, [old, new]: [Widget; 2], resource: &str) {
    t.offer(&[old, new]);
    t.install("");
    t.create_resource(resource);
    t.edit("version: $NEW");
}

/// The new version drops v1, and a policy admits an update only if `expression` holds.
fn migration_under_policy(t: &CaseEnv<'_>, expression: &str) {
    t.offer(&[serving(t.widget("$OLD"), &["v1"]), serving(t.widget("$NEW"), &["v2"])]);
    t.install("");
    t.create_resource("{size: 1}");
    t.admit_only(
        "apiGroups: [$N.example], apiVersions: ['*'], resources: [widgets], operations: [UPDATE]",
        &format!("!has(object.metadata.annotations) || !('probe' in object.metadata.annotations) ? ({expression}) : false"),
        "annotate widgets.$N.example a probe=b --dry-run=server",
    );
}

pub fn migration_corrected(t: &CaseEnv<'_>) {
    migration_under_policy(t, "has(object.metadata.labels)");
    t.edit("version: $NEW");
    let message = t.told("the admission policy $N refuses");
    assert_eq!(t.get(CRD)["spec"]["versions"][0]["name"], "v1");
    let why = advised_command(&message, "kubectl patch").trim_start_matches("kubectl ");
    assert_mentions(&t.try_kubectl(why).unwrap_err().to_string(), &["has(object.metadata.labels)"]);
    t.run("kubectl label widgets.$N.example a team=data");
    t.ends_at("$NEW");
}

fn refused_migration_is_left(t: &CaseEnv<'_>, phrase: &str, stored: &[&str]) {
    t.edit("version: $NEW, upgrade: {timeout: 1s}");
    let message = t.told(phrase);
    assert_eq!(t.get(CRD)["status"]["storedVersions"], json!(stored));
    roll_back(t, &message);
    assert_eq!(t.get("widgets.v1.$N.example a")["spec"]["size"], 1);
}

/// The plan cannot write in a version that is not served yet.
pub fn migration_refused_before_the_switch(t: &CaseEnv<'_>) {
    migration_under_policy(t, "request.kind.version == 'v1'");
    refused_migration_is_left(t, "the admission policy $N refuses", &["v1"]);
}

/// As if the policy had been created between the last dry run and the writes.
pub fn migration_refused_after_the_switch(t: &CaseEnv<'_>) {
    migration_under_policy(t, "request.dryRun");
    refused_migration_is_left(t, "migrating", &["v1", "v2"]);
    t.run("kubectl delete validatingadmissionpolicybinding $N");
    t.edit("version: $NEW");
    t.ends_at("$NEW");
    assert_eq!(t.get(CRD)["status"]["storedVersions"], json!(["v2"]));
}

fn erased_field(t: &CaseEnv<'_>) -> String {
    let narrower = t.widget("$NEW").fields("{size: {type: integer}}");
    upgrade_over(t, [t.widget("$OLD"), narrower], "{colour: red}");
    t.told("remove the field")
}

pub fn erased_field_accepted(t: &CaseEnv<'_>) {
    t.follow_edit(&erased_field(t), "spec.upgrade.accept");
    t.ends_at("$NEW");
}

pub fn erased_field_removed(t: &CaseEnv<'_>) {
    erased_field(t);
    t.change(RESOURCE, "spec: {colour: null}");
    t.ends_at("$NEW");
}

/// The colour is invalid before and after, in other words, and so only the size blocks.
pub fn invalid_resource_corrected(t: &CaseEnv<'_>) {
    let allowing = |version, colours, size| {
        t.widget(version).fields(&format!(
            "{{size: {{type: integer, {size}}}, colour: {{type: string, enum: {colours}}}}}"
        ))
    };
    t.offer(&[
        t.widget("1.0.0-rc.1"),
        allowing("$OLD", "[red]", ""),
        allowing("$NEW", "[red, blue]", "maximum: 5"),
    ]);
    t.start("version: 1.0.0-rc.1");
    t.ends_at("1.0.0-rc.1");
    t.create_resource("{colour: green, size: 9}");
    t.edit("version: $OLD, upgrade: {ignoreGraphTo: $OLD}");
    t.follow_edit(&t.told("spec.colour would be invalid"), "spec.upgrade.accept");
    t.ends_at("$OLD");
    t.edit("version: $NEW");
    assert!(!t.told("spec.size would be invalid").contains("more finding"));
    t.change(RESOURCE, "spec: {size: 5}");
    t.ends_at("$NEW");
}

pub fn storage_has_moved(t: &CaseEnv<'_>) {
    upgrade_over(t, [t.widget("$OLD"), serving(t.widget("$NEW"), &["v2", "v1"])], "{size: 1}");
    t.ends_at("$NEW");
    t.edit("version: $OLD, upgrade: {ignoreGraphTo: $OLD}");
    t.told("choose $NEW or later");
    t.edit("version: '>=$NEW'");
    t.ends_at("$NEW");
}

pub fn scope_changed(t: &CaseEnv<'_>) {
    let mut global = t.widget("$NEW");
    global.crd["spec"]["scope"] = "Cluster".into();
    upgrade_over(t, [t.widget("$OLD"), global], "{size: 1}");
    t.told("back them up, uninstall, and install this version");
    t.run("oplift uninstall $N --policy DeleteAll --yes");
    t.run("oplift install $N --catalog $N --version $NEW");
}

pub fn missing_api_installed(t: &CaseEnv<'_>) {
    t.offer(&[t
        .widget("$OLD")
        .with(&t.fill("{apiVersion: $N-api.example/v1, kind: Widget, metadata: {name: b}}"))]);
    t.start("");
    t.told("install that API first");
    t.apply(&Widget::for_package(&t.fill("$N-api"), "1.0.0").crd.to_string());
    t.ends_at("$OLD");
}

pub fn refused_object_configured(t: &CaseEnv<'_>) {
    let mut negative = t.widget("$OLD");
    negative.deployment["spec"]["replicas"] = (-1).into();
    t.offer(&[negative]);
    t.start("");
    t.told("correct it with spec.config");
    t.edit("config: {replicas: 1}");
    t.ends_at("$OLD");
}

pub fn refused_object_beside_drift(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("");
    t.admit_only(
        "apiGroups: [''], apiVersions: [v1], resources: [services], operations: [CREATE]",
        "request.namespace != '$N-system' || has(object.metadata.labels) && 'team' in object.metadata.labels",
        "create service clusterip probe --tcp=1 -n $N-system --dry-run=server",
    );
    for kind in ["service", "deployment"] {
        t.delete(&t.fill(&format!("{kind} $N -n $N-system")));
    }
    t.told("correct it with spec.config");
    t.ends_with("deployment $N -n $N-system");
    t.edit(
        "config: {patches: [{target: {kind: Service}, patch: 'metadata: {labels: {team: data}}'}]}",
    );
    t.ends_at("$OLD");
}

pub fn provider_declared_external(t: &CaseEnv<'_>) {
    t.offer_with_provider(|provider| Widget { version: "0.1.0".into(), ..provider });
    t.start("");
    let message = t.told("say so in spec.dependencies with");
    t.edit(&format!("dependencies: {{{}}}", message.rsplit_once(" with ").unwrap().1));
    t.ends_at("$OLD");
}

pub fn provider_allowed(t: &CaseEnv<'_>) {
    t.offer_with_provider(|provider| provider);
    t.start("dependencies: {install: false}");
    t.told("remove `install: false` from spec.dependencies");
    t.edit("dependencies: {install: null}");
    t.ends_at("$OLD");
}

pub fn stalled_provider_declared_external(t: &CaseEnv<'_>) {
    t.offer_with_provider(|provider| {
        provider.with("{apiVersion: absent.example/v1, kind: K, metadata: {name: b}}")
    });
    t.start("");
    t.follow_edit(&t.told("is stalled"), "spec.dependencies.externalPackages");
    t.ends_at("$OLD");
}
