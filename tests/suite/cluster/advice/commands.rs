//! The advice of commands that refuse to change a Subscription.

use super::trial::{Trial, advised_command};
use crate::support::{ClusterEnv, TestEnv};

/// Expects the command to end with this code and advice, and returns what it said.
#[track_caller]
fn said(t: &Trial<'_>, line: &str, code: i32, advice: &str) -> String {
    let run = t.oplift(&t.fill(line));
    let message = run.stderr.clone();
    run.exits(code, &[&t.fill(advice)]);
    message
}

pub fn approved_ahead(t: &Trial<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("upgrade: {approval: Manual}");
    t.edit("version: '<2'");
    said(t, "approve $N", 1, "to approve one ahead of time, give --to");
    t.run("oplift approve $N --to $NEW");
    t.offer(&[t.widget("$NEW")]);
    t.ends_at("$NEW");

    t.offer(&[t.widget("2.0.0")]);
    let message = said(t, "approve $N --to 2.0.0", 1, "is outside spec.version");
    t.follow_command(&message, "oplift upgrade", "");
    t.ends_at("2.0.0");
}

pub fn blocked_path_followed_in_part(t: &Trial<'_>) {
    let narrower = t.widget("1.2.0").fields("{size: {type: integer}}");
    t.offer(&[t.widget("1.0.0"), t.widget("1.1.0"), narrower]);
    t.run("oplift install $N --version 1.0.0");
    t.create_resource("{colour: red}");
    let message = said(t, "upgrade $N --to 1.2.0", 1, "goes as far as is possible now");
    t.follow_command(&message, "oplift upgrade", "");
    t.ends_at("1.1.0");
}

pub fn existing_subscription_changed(t: &Trial<'_>) {
    t.offer_both();
    let both = ["$N", "$N-other"].map(|name| ClusterEnv::subscription(name, "catalog: $N"));
    t.write(&t.name, t.fill(&both.join("\n---\n")));
    let message = said(t, "plan -f $N", 1, "has several Subscriptions; name one");
    t.run(&advised_command(&message, "oplift plan").replace("NAME", "$N").replace("FILE", "$N"));

    let message = said(t, "adopt $N", 1, "no workload of $N runs");
    t.follow_command(&message, "oplift install", "--version $OLD");
    t.follow_command(&said(t, "adopt $N", 1, "already"), "oplift status", "");
    let message = said(t, "install $N --version $NEW", 1, "exists with other settings");
    t.follow_command(&message, "oplift upgrade", "--to $NEW");
    t.ends_at("$NEW");
}

pub fn rollback_version_named(t: &Trial<'_>) {
    t.offer_both();
    t.run("oplift install $N");
    said(t, "rollback $N", 1, "name one with --to");
    t.run("oplift rollback $N --to $OLD");
    t.ends_at("$OLD");
    said(t, "rollback $N --to $NEW", 1, "use `oplift upgrade`");
    t.run("oplift upgrade $N --to $NEW");
    t.ends_at("$NEW");
}

pub fn backup_file_restored(t: &Trial<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("");
    t.create_resource("{size: 1}");
    t.write(&t.name, "");
    let uninstall = "uninstall $N --policy DeleteAll";
    said(t, uninstall, 1, "Pass --yes");
    said(t, &format!("{uninstall} --yes --backup $N"), 1, "name a new file with --backup");
    let line = format!("{uninstall} --yes --backup $N.yaml");
    let message = said(t, &line, 0, "install the operator again, then");
    t.install("");
    t.follow_command(&message, "oplift restore", "--yes");
    assert_eq!(t.get("widgets.$N.example a")["spec"]["size"], 1);
}
