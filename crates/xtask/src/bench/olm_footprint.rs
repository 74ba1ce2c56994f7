//! Measures the controller's memory and idle cost with operators that came through OLM's API.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::operators::{Operator, add_namespaces, publish, stream};
use super::{BenchEnv, measure};

pub(super) const FLAGS: [&str; 2] = ["--olm-api", "--plain-http"];
const OPERATORS: usize = 20;
const NAMESPACES: usize = 200;
const SETTLING: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(15);

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    let operators: Vec<Operator> = (0..OPERATORS).map(Operator).collect();
    publish(env, &operators)?;
    env.cluster.kubectl(&["delete", "opcat/main"])?;
    add_namespaces(env, 0..NAMESPACES)?;
    let image = format!("{}/index", env.cluster.registry().host());
    let source =
        object("v1alpha1", "CatalogSource", "olm", &json!({"sourceType": "grpc", "image": image}));
    let subscriptions = operators.iter().map(Operator::name).flat_map(|name| {
        let spec = json!({"name": name, "source": "olm", "sourceNamespace": "olm"});
        [
            object("v1", "OperatorGroup", &name, &json!({})),
            object("v1alpha1", "Subscription", &name, &spec),
        ]
    });
    env.cluster.apply(&stream(subscriptions.chain([source])))?;
    let done = "--for=jsonpath={.status.state}=AtLatestKnown";
    env.cluster.kubectl(&["wait", "sub", "--all", "--all-namespaces", done, "--timeout=5m"])?;

    sleep(SETTLING);
    let offset = env.cluster.audit()?.len();
    sleep(IDLE);
    let idle = env.cluster.audit()?[offset..].iter().filter(|it| it.is_oplift_request()).count();
    let memory =
        |field| measure::mebibytes(env.controller.id(), field).context("the controller has ended");
    println!(
        "| Operators | Namespaces | RSS / anonymous, MiB | Idle requests in {IDLE:?} |\n|--:|--:|--:|--:|\n\
         | {OPERATORS} | {NAMESPACES} | {} / {} | {idle} |",
        memory(measure::RESIDENT)?,
        memory(measure::ANONYMOUS)?,
    );
    Ok(())
}

/// It has the name of its namespace.
fn object(version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": format!("operators.coreos.com/{version}"),
        "kind": kind,
        "metadata": {"name": name, "namespace": name},
        "spec": spec,
    })
}
