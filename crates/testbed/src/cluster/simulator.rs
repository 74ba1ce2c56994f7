//! Simulates the scheduler and kubelet: reports pods as running without running them.
//!
//! Pods are bound to no node, so the API server deletes them at once when asked to.

use std::io::BufReader;
use std::process::ChildStdout;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use serde_json::{Deserializer, Value, json};

use crate::Daemon;
use crate::scratch::Scratch;
use crate::shell::Shell;

/// The API server ends every watch after a while.
const WATCH_PODS: &str = "while :; do kubectl get pods -A --watch --output=json; sleep 1; done";
const UNPULLABLE: &str = "never-ready";
/// Pods have been ready since then, so that no rollout waits for its `minReadySeconds`.
const LONG_AGO: &str = "2000-01-01T00:00:00Z";
const ATTEMPTS: usize = 3;

#[derive(Debug)]
pub(super) struct Simulator {
    running: Option<(Daemon, JoinHandle<()>)>,
}

impl Simulator {
    pub fn start(scratch: &Arc<Scratch>, shell: &Shell) -> Result<Self> {
        let mut command = shell.command("sh");
        command.args(["-c", WATCH_PODS]);
        let (watch, pods) = Daemon::spawn_piped(scratch, "pod-watch", command)?;
        let shell = shell.clone();
        let thread = thread::spawn(move || start_pods(&shell, pods));
        Ok(Self { running: Some((watch, thread)) })
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        if let Some((watch, thread)) = self.running.take() {
            drop(watch);
            let _ = thread.join();
        }
    }
}

fn start_pods(shell: &Shell, pods: ChildStdout) {
    let pods = Deserializer::from_reader(BufReader::new(pods)).into_iter::<Value>();
    for pod in pods.map_while(Result::ok) {
        let status = status(&pod);
        if pod["status"]["phase"] == status["phase"]
            && pod["status"]["containerStatuses"].is_array()
        {
            continue;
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
            &json!({"status": status}).to_string(),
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
}

fn status(pod: &Value) -> Value {
    let containers = |field| pod["spec"][field].as_array().into_iter().flatten();
    let unpullable = containers("initContainers")
        .chain(containers("containers"))
        .filter_map(|container| container["image"].as_str())
        .find(|image| image.contains(UNPULLABLE));

    let (phase, ready, state) = match unpullable {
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
                "ready": unpullable.is_none(),
                "restartCount": 0,
                "state": state,
            })
        })
        .collect();
    json!({"phase": phase, "conditions": conditions, "containerStatuses": statuses})
}
