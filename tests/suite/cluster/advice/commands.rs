//! The advice of commands that refuse to change a Subscription.

use super::case_env::{CaseEnv, advised_command};
use crate::support::{ClusterEnv, TestEnv, assert_mentions, wait};

pub fn approved_ahead(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("upgrade: {approval: Manual}");
    t.edit("version: '<2'");
    t.said("approve $N", 1, "to approve one ahead of time, give --to");
    t.run("oplift approve $N --to $NEW");
    t.offer(&[t.widget("$NEW")]);
    t.ends_at("$NEW");

    t.offer(&[t.widget("2.0.0")]);
    let message = t.said("approve $N --to 2.0.0", 1, "is outside spec.version");
    t.follow_command(&message, "oplift upgrade", "");
    t.ends_at("2.0.0");
}

pub fn blocked_path_followed_in_part(t: &CaseEnv<'_>) {
    let narrower = t.widget("1.2.0").fields("{size: {type: integer}}");
    t.offer(&[t.widget("1.0.0"), t.widget("1.1.0"), narrower]);
    t.run("oplift install $N --version 1.0.0");
    t.create_resource("{colour: red}");
    let message = t.said("upgrade $N --to 1.2.0", 1, "goes as far as is possible now");
    t.follow_command(&message, "oplift upgrade", "");
    t.ends_at("1.1.0");
}

pub fn existing_subscription_changed(t: &CaseEnv<'_>) {
    t.offer_both();
    let both = ["$N", "$N-other"].map(|name| ClusterEnv::subscription(name, "catalog: $N"));
    t.write(&t.name, t.fill(&both.join("\n---\n")));
    let message = t.said("plan -f $N", 1, "has several Subscriptions; name one");
    t.run(&advised_command(&message, "oplift plan").replace("NAME", "$N").replace("FILE", "$N"));

    let message = t.said("adopt $N", 1, "no workload of $N runs");
    t.follow_command(&message, "oplift install", "--version $OLD");
    t.follow_command(&t.said("adopt $N", 1, "already"), "oplift status", "");
    let message = t.said("install $N --version $NEW", 1, "exists with other settings");
    t.follow_command(&message, "oplift upgrade", "--to $NEW");
    t.ends_at("$NEW");
}

pub fn rollback_version_named(t: &CaseEnv<'_>) {
    t.offer_both();
    t.run("oplift install $N");
    t.said("rollback $N", 1, "name one with --to");
    let note = t.said("rollback $N --to $OLD", 0, "follows newer versions again");
    t.ends_at("$OLD");
    t.said("rollback $N --to $NEW", 1, "use `oplift upgrade`");
    // The shell would remove the quotes.
    t.follow_command(&note.replace('\'', ""), "oplift upgrade", "");
    t.ends_at("$NEW");
}

pub fn backup_file_restored(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("");
    t.create_resource("{size: 1}");
    t.write(&t.name, "");
    let uninstall = "uninstall $N --policy DeleteAll";
    t.said(uninstall, 1, "Pass --yes");
    t.said(&format!("{uninstall} --yes --backup $N"), 1, "name a new file with --backup");
    let line = format!("{uninstall} --yes --backup $N.yaml");
    let message = t.said(&line, 0, "install the operator again, then");
    t.install("");
    t.follow_command(&message, "oplift restore", "--yes");
    assert_eq!(t.get("widgets.$N.example a")["spec"]["size"], 1);
}

/// What the `oplift status` command in the message prints.
#[track_caller]
fn status(t: &CaseEnv<'_>, message: &str) -> String {
    t.oplift(advised_command(message, "oplift status").trim_start_matches("oplift ")).ok()
}

pub fn unfinished_upgrade_shown(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("1.0.0"), t.widget("1.1.0").never_ready()]);
    t.run("oplift install $N --version 1.0.0");
    t.edit("upgrade: {timeout: 1s}");
    let message = t.said("upgrade $N --to 1.1.0", 1, "The edit stays");
    assert_mentions(&status(t, &message), &["TimedOut", "1.1.0"]);
}

pub fn unfinished_install_shown(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD").never_ready()]);
    let message = t.said("install $N --timeout 1s", 1, "the controller continues");
    t.await_reason(&t.fill("opsub $N"), "Installing");
    assert_mentions(&status(t, &message), &["Installing", &t.old]);
}

pub fn unfinished_deletion_shown(t: &CaseEnv<'_>) {
    super::removal::in_use(t);
    for line in ["upgrade $N", "install $N"] {
        let message = t.said(line, 1, "is being deleted");
        assert_mentions(&status(t, &message), &["Widget default/a"]);
    }
}

pub fn graph_ignored_for_one_version(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("1.2.3"), t.widget("1.3.0")]);
    t.run("oplift install $N");
    t.said("upgrade $N --to ~1.2 --ignore-graph", 1, "write a full version, such as 1.2.3");
    t.run("oplift upgrade $N --to 1.2.3 --ignore-graph");
    t.ends_at("1.2.3");
}

/// A policy admits the change to `KeepData`, but neither the deletion after it nor the way back.
pub fn uninstall_policy_corrected(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("uninstall: {policy: Orphan}");
    let probe = "label opsub $N probe=1 --dry-run=server";
    t.admit_only(
        "apiGroups: [oplift.dev], apiVersions: ['*'], resources: [subscriptions], resourceNames: [$N], operations: [UPDATE, DELETE]",
        "object != null && has(object.metadata.labels) && 'probe' in object.metadata.labels ? false : oldObject.spec.uninstall.policy != 'KeepData' || object != null && object.spec.uninstall.policy == 'KeepData'",
        probe,
    );
    let message = t.said("uninstall $N --policy KeepData --yes", 1, "could not be put back");
    t.run("kubectl delete validatingadmissionpolicybinding $N");
    wait("the end of the policy", || t.try_kubectl(&t.fill(probe)).is_ok());
    t.run_with_editor(advised_command(&message, "kubectl edit"), "s/KeepData/Orphan/");
    assert_eq!(t.get("opsub $N")["spec"]["uninstall"]["policy"], "Orphan");
}

pub fn changes_followed_later(t: &CaseEnv<'_>) {
    t.offer_both();
    for (line, version) in [("install $N --version", &t.old), ("upgrade $N --to", &t.new)] {
        let message = t.said(&format!("{line} {version} --no-wait"), 0, "to follow it");
        t.ends_at(version);
        assert_mentions(&status(t, &message), &[version]);
    }
}

pub fn failed_install_left(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD").never_ready(), t.widget("$NEW")]);
    let fail = || {
        let spec = "catalog: $N, version: $OLD, upgrade: {timeout: 1s}";
        t.write(&t.name, t.fill(&format!("---\n{}", ClusterEnv::subscription("$N", spec))));
        t.said("install -f $N", 1, "so the Subscription stays")
    };
    // The short timeout would also stall the commands that follow, so they do not wait.
    t.follow_command(&fail(), "oplift uninstall", "--yes --no-wait");
    t.ends_without("opsub $N");
    t.ends_without("namespace $N-system");

    fail();
    let message = t.said("rollback $N", 1, "was ever installed; choose another with");
    t.run(&advised_command(&message, "oplift upgrade").replace("VERSION", "$NEW --no-wait"));
    t.ends_at("$NEW");
}

pub fn uninstall_followed_later(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("");
    t.change("deployment $N -n $N-system", "metadata: {finalizers: [example.com/held]}");
    let message = t.said("uninstall $N --yes --no-wait", 0, "to follow it");
    wait("its progress", || status(t, &message).contains("example.com/held"));
}

/// The release is refused once its provider has been installed.
pub fn providers_of_a_refused_install_removed(t: &CaseEnv<'_>) {
    t.offer_with_provider(|provider| provider);
    t.run("kubectl create clusterrole $N --verb=get --resource=pods");
    let message = t.said("install $N", 1, "Those of its dependencies stay: $N-db");
    t.follow_command(&message, "oplift uninstall", "$N-db --yes");
    t.ends_without("opsub $N-db");
}
