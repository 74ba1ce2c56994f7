//! Helm charts as a source, rendered by the real `helm`.

mod adoption;
mod bad_input;
mod comparison;
mod corpus;
mod hooks;
mod lifecycle;
mod repositories;
mod values;

use serde_json::Value;

use crate::support::ClusterEnv;

fn data(env: &ClusterEnv, what: &str) -> Value {
    env.find(&format!("{what} -n widget-system"))["data"].take()
}

/// The Jobs that oplift has created since an offset in the audit log, in order.
fn jobs_run(env: &ClusterEnv, offset: usize) -> Vec<String> {
    let writes = env.writes_since(offset).into_iter();
    writes.filter(|it| it.resource == "jobs" && it.verb != "delete").map(|it| it.name).collect()
}

/// All that a user who may not read Secrets could see of an operator.
fn public_record(env: &ClusterEnv) -> String {
    env.kubectl("get oplift,events -A -o yaml") + &env.controller_log()
}
