//! Everything that a cluster holds, to show that something left no trace.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Cluster;
use crate::eventually;

/// Kinds that only record what happened, or that the server makes up when asked.
const UNCOUNTED: [&str; 3] = ["events", "events.events.k8s.io", "componentstatuses"];
const COLUMNS: &str =
    "--output=custom-columns=A:.apiVersion,K:.kind,S:.metadata.namespace,N:.metadata.name";

impl Cluster {
    /// Every object of every kind, as `apiVersion kind namespace name`.
    pub fn objects(&self) -> Result<BTreeSet<String>> {
        let kinds = self.kubectl(&["api-resources", "--verbs=list", "--output=name"])?;
        let kinds: Vec<&str> = kinds.lines().filter(|kind| !UNCOUNTED.contains(kind)).collect();
        let listing =
            self.kubectl(&["get", &kinds.join(","), "--all-namespaces", "--no-headers", COLUMNS])?;
        let tidy = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(listing.lines().map(tidy).collect())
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
