//! Advice about an operator that is installed: a held upgrade, a backup, a stopped workload.

use super::case_env::{CaseEnv, advised_command};
use crate::support::{TestEnv, assert_mentions, example, items};

pub fn hold_overridden(t: &CaseEnv<'_>) {
    for version in ["1.0.0", "1.0.1"] {
        let out = t.fill(&format!("$N-{version}"));
        t.run(&format!("oplift bundle build '{}' --package $N --out {out}", example(version)));
        t.push(out, &format!("{}:{version}", t.name));
    }
    t.offer(&[]);
    t.start("version: 1.0.0");
    t.ends_at("1.0.0");
    let object = "operatorcondition cache.v1.0.0 -n cache-system";
    t.change(object, "spec: {conditions: [{type: Upgradeable, status: 'False'}]}");
    t.edit("version: 1.0.1");
    t.told(
        "set Upgradeable to True in spec.overrides of OperatorCondition cache-system/cache.v1.0.0",
    );
    t.change(object, "spec: {overrides: [{type: Upgradeable, status: 'True'}]}");
    t.ends_at("1.0.1");
}

pub fn backup_restored(t: &CaseEnv<'_>) {
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: old}, data: {key: b2xk}}";
    t.offer(&[t.widget("$OLD").with(secret), t.widget("$NEW")]);
    t.install("");
    t.edit("version: $NEW");
    t.ends_at("$NEW");
    t.ends_without("secret old -n $N-system");
    let saved = t.fill("events -A --field-selector=reason=Saved,involvedObject.name=$N");
    let events = t.await_object(&saved, |it| !items(&it["items"]).is_empty());
    let message = events["items"][0]["message"].as_str().unwrap();
    let print = advised_command(message, "oplift backups").trim_start_matches("oplift ");
    assert_mentions(&t.oplift(print).ok(), &["b2xk"]);
    t.follow_command(message, "oplift restore", "--yes");
    assert_eq!(t.get("secret old -n $N-system")["data"]["key"], "b2xk");
}

pub fn scaled_up_again(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("");
    t.run("kubectl scale deployment $N -n $N-system --replicas=0");
    t.edit("upgrade: {timeout: 1s}");
    t.told("scale it up again");
    t.run("kubectl scale deployment $N -n $N-system --replicas=1");
    t.ends_at("$OLD");
}

pub fn paused_rollout_resumed(t: &CaseEnv<'_>) {
    t.offer_both();
    t.install("");
    t.run("kubectl rollout pause deployment $N -n $N-system");
    t.edit("version: $NEW, upgrade: {timeout: 1s}");
    t.follow_command(&t.told("resume it"), "kubectl rollout resume", "deployment $N -n $N-system");
    t.ends_at("$NEW");
}
