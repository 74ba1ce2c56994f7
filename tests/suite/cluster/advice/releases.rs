//! Advice about a release that holds itself back.

use super::case_env::CaseEnv;
use crate::support::Widget;

fn patch(t: &CaseEnv<'_>, kind: &str, patch: &str) {
    t.edit(&format!("config: {{patches: [{{target: {{kind: {kind}}}, patch: '{patch}'}}]}}"));
}

pub fn pause_lifted(t: &CaseEnv<'_>) {
    let mut widget = t.widget("$OLD");
    widget.deployment["spec"]["paused"] = true.into();
    t.offer(&[widget]);
    t.start("upgrade: {timeout: 1s}");
    t.told("set its spec.paused to false with spec.config.patches");
    patch(t, "Deployment", "spec: {paused: false}");
    t.ends_at("$OLD");
}

/// The partition keeps the fix from the one pod.
pub fn partition_lowered(t: &CaseEnv<'_>) {
    let partitioned = |mut widget: Widget| {
        widget.deployment["kind"] = "StatefulSet".into();
        widget.deployment["spec"]["serviceName"] = t.name.clone().into();
        widget.deployment["spec"]["updateStrategy"]["rollingUpdate"]["partition"] = 1.into();
        widget
    };
    t.offer(&[t.widget("$OLD").never_ready(), t.widget("$NEW")].map(partitioned));
    t.start("version: $OLD, upgrade: {timeout: 1s}");
    t.ends_with("pod $N-0 -n $N-system");
    t.edit("version: $NEW");
    t.told("set its spec.updateStrategy.rollingUpdate.partition to 0 with spec.config.patches");
    patch(t, "StatefulSet", "spec: {updateStrategy: {rollingUpdate: {partition: 0}}}");
    t.ends_at("$NEW");
}

fn ships_an_invalid_resource(t: &CaseEnv<'_>) {
    let shipping = |version, size| {
        t.widget(version).with(&t.fill(&format!(
            "{{apiVersion: $N.example/v1, kind: Widget, metadata: {{name: a, namespace: $N-system}}, spec: {{size: {size}}}}}"
        )))
    };
    t.offer(&[shipping("$OLD", "big"), shipping("$NEW", "1")]);
    t.start("version: $OLD");
    let message = t.told("the release's own CRD refuses it");
    assert!(
        message.contains("choose a fixed version, or correct it with spec.config"),
        "{message}"
    );
}

pub fn shipped_resource_corrected(t: &CaseEnv<'_>) {
    ships_an_invalid_resource(t);
    patch(t, "Widget", "spec: {size: 1}");
    t.ends_at("$OLD");
}

pub fn fixed_version_chosen(t: &CaseEnv<'_>) {
    ships_an_invalid_resource(t);
    t.edit("version: $NEW");
    t.ends_at("$NEW");
}
