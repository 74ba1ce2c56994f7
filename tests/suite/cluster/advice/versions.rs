//! Advice about the fields that choose a version.

use super::case_env::{CaseEnv, example};

pub fn unknown_channel(t: &CaseEnv<'_>) {
    t.offer_both();
    t.start("channel: beta");
    t.follow_edit(&t.told(""), "spec.channel");
    t.ends_at("$NEW");
}

pub fn unknown_version(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("0.9.0"), t.widget("$OLD"), t.widget("$NEW")]);
    t.install("");
    t.edit("version: 9.0.0");
    t.ends_at(&t.follow_edit(&t.told(""), "spec.version"));
}

fn awaiting_approval(t: &CaseEnv<'_>) -> String {
    t.offer_both();
    t.install("upgrade: {approval: Manual}");
    t.edit("version: '>=$NEW'");
    t.told("")
}

pub fn approved_by_edit(t: &CaseEnv<'_>) {
    let message = awaiting_approval(t);
    t.follow_command(&message, "oplift plan", "");
    t.follow_edit(&message, "spec.upgrade.approvedVersion");
    t.ends_at("$NEW");
}

pub fn approved_by_command(t: &CaseEnv<'_>) {
    t.follow_command(&awaiting_approval(t), "oplift approve", "");
    t.ends_at("$NEW");
}

fn downgrade(t: &CaseEnv<'_>) -> String {
    t.offer_both();
    t.start("");
    t.ends_at("$NEW");
    t.edit("version: $OLD");
    t.told("is a downgrade")
}

pub fn downgrade_allowed(t: &CaseEnv<'_>) {
    t.follow_edit(&downgrade(t), "spec.upgrade.ignoreGraphTo");
    t.ends_at("$OLD");
}

pub fn downgrade_given_up(t: &CaseEnv<'_>) {
    t.follow_edit(&downgrade(t), "spec.version");
    t.ends_at("$NEW");
}

pub fn new_major(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD"), t.widget("2.0.0")]);
    t.install("");
    t.edit("version: null");
    t.follow_edit(&t.told("new major version"), "spec.version");
    t.ends_at("2.0.0");
}

fn invalid(t: &CaseEnv<'_>, spec: &str, phrase: &str) -> String {
    t.offer(&[t.widget("1.2.3")]);
    t.start(spec);
    t.told(phrase)
}

pub fn no_watch_variable(t: &CaseEnv<'_>) {
    let message = invalid(t, "watchNamespaces: [default]", "--watch-variable");
    t.follow_edit(&message, "spec.watchNamespaces");
    t.ends_at("1.2.3");
}

pub fn unknown_time_zone(t: &CaseEnv<'_>) {
    let window = "upgrade: {window: {start: '02:00', duration: 1h, timeZone: Mars/Olympus}}";
    let message = invalid(t, window, "time zone");
    t.edit(&format!("upgrade: {{window: {{timeZone: {}}}}}", example(&message, "such as")));
    t.ends_at("1.2.3");
}

pub fn range_for_one_version(t: &CaseEnv<'_>) {
    let message = invalid(t, "upgrade: {ignoreGraphTo: '>1'}", "spec.upgrade.ignoreGraphTo");
    t.edit(&format!("upgrade: {{ignoreGraphTo: {}}}", example(&message, "such as")));
    t.ends_at("1.2.3");
}

pub fn malformed_range(t: &CaseEnv<'_>) {
    let message = invalid(t, "version: newest", "spec.version");
    let range = example(&message, "write it like").split('"').next().unwrap();
    t.edit(&format!("version: '{range}'"));
    t.ends_at("1.2.3");
}
