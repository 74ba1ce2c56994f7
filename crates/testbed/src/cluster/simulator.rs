//! Simulates the scheduler and kubelet: reports pods as running, and a Job's as finished, without
//! running them.
//!
//! Pods are bound to no node, so the API server deletes them at once when asked to.

use std::fs;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::api_client::{ApiClient, Patch};
use super::injector;
use crate::scratch::Scratch;

const UNPULLABLE: &str = "never-ready";
const FAILING: &str = "exits-with-error";
/// Pods have been ready since then, so that no rollout waits for its `minReadySeconds`.
const LONG_AGO: &str = "2000-01-01T00:00:00Z";
const ATTEMPTS: usize = 3;
const PAUSE_BETWEEN_WATCHES: Duration = Duration::from_secs(1);

/// It runs until the cluster's proxy ends.
pub(super) fn start(scratch: &Scratch, client: &ApiClient) -> Result<()> {
    watch(client, "/api/v1/pods", "", start_pod);
    for path in injector::COLLECTIONS {
        let authority = fs::read(scratch.path().join("ca.crt"))?;
        let inject =
            move |client: &ApiClient, it: &Value| injector::inject(client, &authority, path, it);
        watch(client, path, "oplift.dev/subscription", inject);
    }
    Ok(())
}

fn watch(
    client: &ApiClient,
    collection: &str,
    selector: &str,
    handle: impl Fn(&ApiClient, &Value) + Send + 'static,
) {
    // Without a resourceVersion, the server ends the watch if its cache of a quiet kind is behind etcd.
    let path = format!("{collection}?watch=true&resourceVersion=0&labelSelector={selector}");
    let client = client.clone();
    thread::spawn(move || {
        // The API server ends every watch after a while, and may be restarted.
        while let Ok(events) = client.watch(&path) {
            let changes = events.filter(|it| it["type"] == "ADDED" || it["type"] == "MODIFIED");
            changes.for_each(|event| handle(&client, &event["object"]));
            thread::sleep(PAUSE_BETWEEN_WATCHES);
        }
    });
}

fn start_pod(client: &ApiClient, pod: &Value) {
    let (status, phase) = (status(pod), &pod["status"]["phase"]);
    let has_ended = phase == "Succeeded" || phase == "Failed";
    if has_ended || (*phase == status["phase"] && pod["status"]["containerStatuses"].is_array()) {
        return;
    }
    let metadata = |field| pod["metadata"][field].as_str().unwrap_or_default();
    let (namespace, name) = (metadata("namespace"), metadata("name"));
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/status");
    // A StatefulSet's next pod has the same name.
    let patch = json!({"metadata": {"uid": metadata("uid")}, "status": status});
    for attempt in 1..=ATTEMPTS {
        match client.patch(&path, "kubelet", Patch::Merge, &patch) {
            Ok(_) => break,
            Err(error) => eprintln!("attempt {attempt} to start a simulated pod: {error:#}"),
        }
    }
}

fn status(pod: &Value) -> Value {
    let containers = |field| pod["spec"][field].as_array().into_iter().flatten();
    let image_with = |word| {
        let all = containers("initContainers").chain(containers("containers"));
        all.filter_map(|container| container["image"].as_str()).find(|image| image.contains(word))
    };
    let ended = |reason, code| json!({"terminated": {"reason": reason, "exitCode": code}});

    let (phase, ready, state) = match image_with(UNPULLABLE) {
        None if image_with(FAILING).is_some() => ("Failed", "False", ended("Error", 1)),
        None if pod["metadata"]["ownerReferences"][0]["kind"] == "Job" => {
            ("Succeeded", "False", ended("Completed", 0))
        }
        None => ("Running", "True", json!({"running": {"startedAt": LONG_AGO}})),
        Some(image) => {
            let message = format!("Back-off pulling image {image:?}");
            let waiting = json!({"reason": "ImagePullBackOff", "message": message});
            ("Pending", "False", json!({"waiting": waiting}))
        }
    };
    let conditions = ["ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": ready, "lastTransitionTime": LONG_AGO}));
    let statuses: Vec<_> = containers("containers")
        .map(|container| {
            json!({
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "ready": ready == "True",
                "restartCount": 0,
                "state": state,
            })
        })
        .collect();
    json!({"phase": phase, "conditions": conditions, "containerStatuses": statuses})
}
