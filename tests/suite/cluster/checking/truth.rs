//! Runs `oplift check`, then really runs `helm upgrade`, and reads everything back.

use std::time::Duration;

use serde_json::Value;
use testbed::eventually;

use super::{checks, report};
use crate::support::{ClusterEnv, TestEnv};

/// For the garbage collector, on a busy machine.
const COLLECTION: Duration = Duration::from_mins(1);

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Harmless,
    Failed,
    /// A value or an object is gone, or a resource could not be created again.
    Harmed,
}

pub struct Comparison {
    pub report: Value,
    pub outcome: Outcome,
}

/// `stored` are the arguments of `kubectl get` for each list or object that holds data. It panics
/// unless the check has blocked exactly if the upgrade then fails or does harm.
pub fn compare(env: &ClusterEnv, arguments: &str, stored: &[String]) -> Comparison {
    let before = read(env, stored).expect("the stored objects can be read before the upgrade");
    let offset = env.audit_offset();
    let report = report(env, &format!("check {arguments}"));
    env.assert_no_writes_since(offset);
    let is_blocked = !checks(&report, "block").is_empty();

    let upgraded = env.try_helm(&format!("upgrade {arguments}"));
    let is_affected = || {
        // A read fails once an object or its kind is gone.
        let Ok(after) = read(env, stored) else {
            return true;
        };
        let is_kept = |old: &Value| {
            let is_same = |new: &&Value| new["metadata"]["uid"] == old["metadata"]["uid"];
            after.iter().find(is_same).is_some_and(|new| keeps(new, old) && is_valid(env, new))
        };
        !before.iter().all(is_kept)
    };
    let outcome = match &upgraded {
        Err(_) => Outcome::Failed,
        Ok(_) if is_affected() => Outcome::Harmed,
        Ok(_)
            if is_blocked
                && eventually("harm", COLLECTION, || Ok(is_affected().then_some(()))).is_ok() =>
        {
            Outcome::Harmed
        }
        Ok(_) => Outcome::Harmless,
    };
    assert_eq!(
        is_blocked,
        outcome != Outcome::Harmless,
        "{arguments}: {outcome:?}\n{upgraded:?}\n{:#}",
        report["findings"]
    );
    Comparison { report, outcome }
}

fn read(env: &ClusterEnv, stored: &[String]) -> anyhow::Result<Vec<Value>> {
    let mut all = Vec::new();
    for what in stored {
        let found = env.cluster.get(&what.split_whitespace().collect::<Vec<_>>())?;
        all.extend(found["items"].as_array().cloned().unwrap_or_else(|| vec![found]));
    }
    all.retain(|it| it.is_object() && it["metadata"]["deletionTimestamp"].is_null());
    Ok(all)
}

fn keeps(new: &Value, old: &Value) -> bool {
    fn contains(new: &Value, old: &Value) -> bool {
        match old {
            Value::Object(fields) => fields.iter().all(|(key, it)| contains(&new[key], it)),
            Value::Array(list) => list.iter().enumerate().all(|(at, it)| contains(&new[at], it)),
            _ => new == old,
        }
    }
    ["spec", "data"].iter().all(|key| old[key].is_null() || contains(&new[key], &old[key]))
}

fn is_valid(env: &ClusterEnv, live: &Value) -> bool {
    let mut copy = live.clone();
    copy["metadata"] =
        serde_json::json!({"name": "copy", "namespace": live["metadata"]["namespace"]});
    let file = env.write("copy.json", copy.to_string());
    env.try_kubectl(&format!("create --dry-run=server --validate=false -f {}", file.display()))
        .is_ok()
}
