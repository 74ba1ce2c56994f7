//! A snapshot of all objects in a cluster, to check that nothing was left behind.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{BACKUP_PREFIX, Cluster};
use crate::eventually;

/// Kinds that only record what happened, or that the server makes up when asked.
const IGNORED_KINDS: [&str; 3] = ["events", "events.events.k8s.io", "componentstatuses"];
const COLUMNS: &str =
    "--output=custom-columns=A:.apiVersion,K:.kind,S:.metadata.namespace,N:.metadata.name";

impl Cluster {
    /// Every object of every kind, as `apiVersion kind namespace name`. Backups are left out,
    /// since they are meant to outlive an uninstall.
    pub fn objects(&self) -> Result<BTreeSet<String>> {
        let kinds = self.kubectl(&["api-resources", "--verbs=list", "--output=name"])?;
        let kinds: Vec<&str> = kinds.lines().filter(|kind| !IGNORED_KINDS.contains(kind)).collect();
        let table =
            self.kubectl(&["get", &kinds.join(","), "--all-namespaces", "--no-headers", COLUMNS])?;
        let normalize = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let is_backup = |object: &str| {
            object.starts_with("v1 Secret ") && object.contains(&format!(" {BACKUP_PREFIX}"))
        };
        Ok(table.lines().map(normalize).filter(|object| !is_backup(object)).collect())
    }

    /// Waits until the cluster holds exactly these [`objects`](Self::objects).
    pub fn await_objects(&self, expected: &BTreeSet<String>, timeout: Duration) -> Result<()> {
        eventually("the cluster to be as it was", timeout, || {
            let now = self.objects()?;
            ensure!(
                now == *expected,
                "left: {:?}; missing: {:?}",
                &now - expected,
                expected - &now
            );
            Ok(Some(()))
        })
    }
}
