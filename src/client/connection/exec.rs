//! Runs a kubeconfig's login plugin, by the protocol of `client.authentication.k8s.io`.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use oplift_api::json::{self, items};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use super::kubeconfig::{Cluster, ExecPlugin};
use crate::client::Error;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ExecStatus {
    pub token: String,
    pub client_certificate_data: String,
    pub client_key_data: String,
    pub expiration_timestamp: Option<Timestamp>,
}

impl ExecPlugin {
    /// `authority` is the cluster's CA bundle. The plugin writes its own messages to the terminal.
    pub async fn run(&self, cluster: &Cluster, authority: &[u8]) -> Result<ExecStatus, Error> {
        let failed =
            |cause: &str| Error::Config(format!("its login plugin {} {cause}", self.command));
        let is_interactive = self.interactive_mode != "Never" && io::stdin().is_terminal();
        if self.interactive_mode == "Always" && !is_interactive {
            return Err(failed("needs a terminal"));
        }
        let mut spec = json!({"interactive": is_interactive});
        if self.provide_cluster_info {
            spec["cluster"] = cluster_info(cluster, authority);
        }
        let info = json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec});
        let mut command = Command::new(&self.command);
        command.args(&self.args).envs(self.env.iter().map(|it| (&it.name, &it.value)));
        command.env("KUBERNETES_EXEC_INFO", info.to_string()).kill_on_drop(true);
        command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });
        let run = async { command.stdout(Stdio::piped()).spawn()?.wait_with_output().await };
        let output = run.await.map_err(|cause| {
            failed(
                format!("cannot be run: {cause}. {}", self.install_hint)
                    .trim_end_matches([' ', '.', '\n']),
            )
        })?;
        if !output.status.success() {
            return Err(failed(&format!("failed ({})", output.status)));
        }
        let mut answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        json::drop_nulls(&mut answer);
        let status = json::typed_copy::<ExecStatus>(&answer["status"]).ok();
        let status = status.filter(|it| !it.token.is_empty() || !it.client_key_data.is_empty());
        status.ok_or_else(|| failed("printed no ExecCredential with a token or a certificate"))
    }
}

fn cluster_info(cluster: &Cluster, authority: &[u8]) -> Value {
    let mut extensions = items(&cluster.extensions).iter();
    let config = extensions.find(|it| it["name"] == "client.authentication.k8s.io/exec");
    let mut info = json!({
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": BASE64_STANDARD.encode(authority),
        "proxy-url": cluster.proxy_url,
        "config": config.map(|it| &it["extension"]),
    });
    if let Some(fields) = info.as_object_mut() {
        fields.retain(|_, value| !json::is_zero(value));
    }
    info
}
