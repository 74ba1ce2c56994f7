//! A snapshot of all objects in a cluster, to check that nothing was left behind.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::api_client::{items, text};
use super::{BACKUP_PREFIX, Cluster};
use crate::eventually;

/// Kinds that only record what happened, or that the server makes up when asked.
const IGNORED_KINDS: [&str; 2] = ["Event", "ComponentStatus"];

impl Cluster {
    /// Every object of every kind, as `apiVersion kind namespace name`. Backups are left out,
    /// since they are meant to outlive an uninstall.
    pub fn objects(&self) -> Result<BTreeSet<String>> {
        let client = &self.control_plane.client;
        let groups = client.get("/apis")?;
        // A group lists its preferred version first.
        let versions = items(&groups["groups"]).flat_map(|group| items(&group["versions"]));
        let (mut objects, mut listed) = (BTreeSet::new(), BTreeSet::new());
        for version in ["v1"].into_iter().chain(versions.map(|it| text(&it["groupVersion"]))) {
            let group = version.split_once('/').map(|(group, _)| group);
            let root = format!("/{}/{version}", if group.is_some() { "apis" } else { "api" });
            for resource in items(&client.get(&root)?["resources"]) {
                let (kind, plural) = (text(&resource["kind"]), text(&resource["name"]));
                let is_wanted = items(&resource["verbs"]).any(|verb| verb == "list")
                    && !IGNORED_KINDS.contains(&kind);
                if !is_wanted || !listed.insert((group, plural.to_owned())) {
                    continue;
                }
                for object in items(&client.list_metadata(&format!("{root}/{plural}"))?["items"]) {
                    let name = text(&object["metadata"]["name"]);
                    let namespace = object["metadata"]["namespace"].as_str().unwrap_or("<none>");
                    if kind != "Secret" || !name.starts_with(BACKUP_PREFIX) {
                        objects.insert(format!("{version} {kind} {namespace} {name}"));
                    }
                }
            }
        }
        Ok(objects)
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
