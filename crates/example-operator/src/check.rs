//! `example-operator check`, the chart's hook: waits until the API server reaches the webhook.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use crate::cache::Cache;

const ATTEMPTS: usize = 120;
const PAUSE: Duration = Duration::from_millis(500);

/// Only the webhook refuses this size. A valid one would also pass if no webhook were registered.
pub async fn run(client: Client) -> Result<()> {
    let caches = Api::<Cache>::default_namespaced(client);
    let dry_run = PatchParams::apply("cache-check").dry_run();
    let invalid = Patch::Apply(json!({
        "apiVersion": "example.oplift.dev/v1alpha1",
        "kind": "Cache",
        "metadata": {"name": "check"},
        "spec": {"sizeMiB": 3},
    }));
    for _ in 0..ATTEMPTS {
        match caches.patch("check", &dry_run, &invalid).await {
            Err(kube::Error::Api(status)) if status.message.contains("power of two") => {
                println!("the webhook answers");
                return Ok(());
            }
            Err(error) => eprintln!("{error}"),
            Ok(_) => eprintln!("the webhook was not called"),
        }
        tokio::time::sleep(PAUSE).await;
    }
    bail!("the webhook does not answer; see the log of the operator's pod")
}
