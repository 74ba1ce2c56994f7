//! Advice about a Catalog's own settings.

use super::case_env::{CaseEnv, advised_command};
use crate::support::{ClusterEnv, TestEnv, assert_mentions};

const INSTALL: &str = "install -f $N.yaml --plain-http";

fn write_manifests(t: &CaseEnv<'_>, catalog: &str) {
    let manifests = format!(
        "---\n{{apiVersion: oplift.dev/v1alpha1, kind: Catalog, metadata: {{name: {catalog}}}, spec: {{plainHTTP: true, priority: -2, repositories: [{}/$N]}}}}\n---\n{}",
        t.host(),
        ClusterEnv::subscription("$N", &format!("catalog: {catalog}")),
    );
    t.write(&t.fill("$N.yaml"), t.fill(&manifests));
}

fn contradicted(t: &CaseEnv<'_>) -> String {
    t.publish(&t.widget("$OLD"));
    t.serve("$N", "priority: -1, repositories: [$R/$N]");
    write_manifests(t, "$N");
    t.said(INSTALL, 1, "exists with other settings; rename the one in $N.yaml")
}

pub fn renamed_in_the_file(t: &CaseEnv<'_>) {
    contradicted(t);
    write_manifests(t, "$N-new");
    t.said(INSTALL, 0, "");
    t.ends_at("$OLD");
}

pub fn edited_in_the_cluster(t: &CaseEnv<'_>) {
    t.run_with_editor(advised_command(&contradicted(t), "kubectl edit"), "/priority:/s/-1/-2/");
    t.said(INSTALL, 0, "");
    t.ends_at("$OLD");
}

pub fn tag_left_out(t: &CaseEnv<'_>) {
    t.publish(&t.widget("$OLD"));
    t.catalog(&t.name, &t.fill("repositories: ['$R/$N:$OLD']"));
    let message = t.await_reason(&t.fill("opcat $N"), "InvalidSpec");
    assert_mentions(&message, &["leave out the tag or digest"]);
    t.serve("$N", "repositories: [$R/$N]");
    t.install("");
}

/// The API server takes a larger number than oplift can read.
pub fn unreadable_corrected(t: &CaseEnv<'_>) {
    t.publish(&t.widget("$OLD"));
    t.catalog(&t.name, &t.fill("repositories: [$R/$N], priority: 9999999999"));
    let message = t.await_reason(&t.fill("opcat $N"), "InvalidSpec");
    t.run_with_editor(advised_command(&message, "kubectl edit"), "/priority:/s/9999999999/-1/");
    t.install("");
    t.serve("$N", "repositories: [$R/$N]");
}

/// An unfinished install moves to a Catalog that has another build, and the first one is deleted.
/// The preview has an empty cache, as a controller has after it moves to another node.
fn deleted(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD").never_ready()]);
    t.start("version: $OLD");
    t.await_object(&t.fill("opsub $N"), |it| it["status"]["target"].is_object());
    t.push(t.build(&t.widget("$OLD")), &t.fill("$N-rebuilt:$OLD"));
    t.serve("$N-rebuilt", "repositories: [$R/$N-rebuilt]");
    t.edit("catalog: $N-rebuilt");
    t.run("kubectl delete opcat $N");
    t.said(
        "plan $N --cache-dir $N-cache",
        1,
        "create it again, or set spec.catalog to one that has the same bundle",
    );
}

pub fn created_again(t: &CaseEnv<'_>) {
    deleted(t);
    t.offer(&[]);
    t.run("oplift plan $N --cache-dir $N-cache");
}

pub fn replaced_by_another(t: &CaseEnv<'_>) {
    deleted(t);
    t.serve("$N-other", "repositories: [$R/$N]");
    t.edit("catalog: $N-other");
    t.run("oplift plan $N --cache-dir $N-cache");
}
