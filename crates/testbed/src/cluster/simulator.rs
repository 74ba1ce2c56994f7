//! Simulates the scheduler and kubelet: reports pods as running, and a Job's as finished, without
//! running them.
//!
//! Pods are bound to no node, so the API server deletes them at once when asked to.

use std::fs;
use std::io::BufReader;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use serde_json::{Deserializer, Value, json};

use super::injector;
use crate::Daemon;
use crate::scratch::Scratch;
use crate::shell::Shell;

const UNPULLABLE: &str = "never-ready";
const FAILING: &str = "exits-with-error";
/// Pods have been ready since then, so that no rollout waits for its `minReadySeconds`.
const LONG_AGO: &str = "2000-01-01T00:00:00Z";
const ATTEMPTS: usize = 3;

#[derive(Debug)]
pub(super) struct Simulator {
    watches: Vec<(Daemon, JoinHandle<()>)>,
}

impl Simulator {
    pub fn start(scratch: &Arc<Scratch>, shell: &Shell) -> Result<Self> {
        let mut simulator = Self { watches: Vec::new() };
        simulator.watch(scratch, shell, "pods", "--all-namespaces", start_pod)?;
        for kind in injector::KINDS {
            let authority = fs::read(scratch.path().join("ca.crt"))?;
            let inject =
                move |shell: &Shell, it: &Value| injector::inject(shell, &authority, kind, it);
            simulator.watch(scratch, shell, kind, "--selector=oplift.dev/subscription", inject)?;
        }
        Ok(simulator)
    }

    fn watch(
        &mut self,
        scratch: &Arc<Scratch>,
        shell: &Shell,
        kind: &str,
        scope: &str,
        handle: impl Fn(&Shell, &Value) + Send + 'static,
    ) -> Result<()> {
        // The API server ends every watch after a while.
        let script =
            format!("while :; do kubectl get {kind} {scope} --watch --output=json; sleep 1; done");
        let mut command = shell.command("sh");
        command.args(["-c", &script]);
        let (watch, output) = Daemon::spawn_piped(scratch, &format!("watch-{kind}"), command)?;
        let shell = shell.clone();
        let thread = thread::spawn(move || {
            let objects = Deserializer::from_reader(BufReader::new(output)).into_iter::<Value>();
            for object in objects.map_while(Result::ok) {
                handle(&shell, &object);
            }
        });
        self.watches.push((watch, thread));
        Ok(())
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        for (watch, thread) in self.watches.drain(..) {
            drop(watch);
            let _ = thread.join();
        }
    }
}

fn start_pod(shell: &Shell, pod: &Value) {
    let (status, phase) = (status(pod), &pod["status"]["phase"]);
    let has_ended = phase == "Succeeded" || phase == "Failed";
    if has_ended || (*phase == status["phase"] && pod["status"]["containerStatuses"].is_array()) {
        return;
    }
    let metadata = |field| pod["metadata"][field].as_str().unwrap_or_default();
    let patch = [
        "patch",
        "pod",
        metadata("name"),
        "--namespace",
        metadata("namespace"),
        "--subresource=status",
        "--type=merge",
        "--patch",
        // A StatefulSet's next pod has the same name.
        &json!({"metadata": {"uid": metadata("uid")}, "status": status}).to_string(),
    ];
    for attempt in 1..=ATTEMPTS {
        match shell.kubectl(&patch) {
            Err(error) if !error.to_string().contains("(NotFound)") => {
                eprintln!("attempt {attempt} to start a simulated pod: {error:#}");
            }
            _ => break,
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
