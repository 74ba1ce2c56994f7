//! Checks that each write by the controller was a step of a plan that it had logged before.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;
use std::sync::{MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{AuditEntry, Cluster};
use crate::Daemon;

/// The value of `OPLIFT_LOG` that makes the controller log its plans.
pub(super) const LOG_FILTER: &str = "info,oplift::plan=debug";

const PLAN_MESSAGE: &str = "executing a plan";
const SCRATCH_SUFFIX: &str = ".scratch.oplift.dev";
/// A pod's log is deleted with the pod, so it is copied as it is written. Repeated lines do no harm.
const FOLLOW_POD_LOGS: &str =
    "while :; do kubectl logs -n oplift-system deployment/oplift --follow; sleep 1; done";

/// Where the logs of a cluster's controllers are.
#[derive(Debug, Default)]
pub(super) struct ControllerLogs {
    /// The log name of every controller that was started beside the cluster.
    names: BTreeSet<String>,
    /// Copies the logs of the controller's pods, if it runs as a pod.
    pod_follower: Option<Daemon>,
}

#[derive(Debug)]
struct LoggedPlan {
    logged_at: Timestamp,
    /// Empty for the plan that the controller executes when it starts.
    subscription: String,
    steps: Vec<PlannedStep>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlannedStep {
    action: String,
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: String,
}

impl Cluster {
    /// Like [`spawn`](Self::spawn), for an `oplift controller` command whose writes are to be checked.
    pub fn spawn_controller(&self, name: &str, mut command: Command) -> Result<Daemon> {
        self.controller_logs().names.insert(name.into());
        command.arg("--log-format=json").env("OPLIFT_LOG", LOG_FILTER);
        self.spawn(name, command)
    }

    /// Fails if a controller made a write that was not a step of a plan, from this offset in the
    /// [`audit`](Self::audit) log on.
    pub fn check_planned_writes(&self, offset: usize) -> Result<()> {
        // A plan is logged before its writes, so reading in this order misses none.
        let requests = self.audit()?;
        let logs = self.read_controller_logs()?;
        ensure!(
            logs.is_empty() || requests.iter().any(AuditEntry::is_from_controller),
            "a controller ran, but no request in the audit log has its user agent"
        );
        let unplanned = unplanned_writes(&parse_plans(&logs.join("\n"))?, &requests[offset..])?;
        ensure!(unplanned.is_empty(), "no plan has a step for these writes: {unplanned:#?}");
        Ok(())
    }

    /// The log of the controller's current pod; empty if there is none.
    pub fn controller_pod_log(&self) -> String {
        self.kubectl(&["logs", "-n", "oplift-system", "deployment/oplift"]).unwrap_or_default()
    }

    pub(super) fn follow_controller_pods(&self) -> Result<()> {
        let mut follow = self.command("sh");
        follow.args(["-c", FOLLOW_POD_LOGS]);
        self.controller_logs().pod_follower = Some(self.spawn("oplift-pods", follow)?);
        Ok(())
    }

    fn read_controller_logs(&self) -> Result<Vec<String>> {
        let ControllerLogs { names, pod_follower } = &*self.controller_logs();
        let mut logs = Vec::new();
        for name in names {
            let log = fs::read(self.dir().join(format!("{name}.log")))?;
            logs.push(String::from_utf8_lossy(&log).into_owned());
        }
        if let Some(follower) = pod_follower {
            // The copy may lag behind the current pod.
            logs.extend([follower.log(), self.controller_pod_log()]);
        }
        Ok(logs)
    }

    fn controller_logs(&self) -> MutexGuard<'_, ControllerLogs> {
        self.controller_logs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The plans in the JSON logs of any number of controllers, oldest first.
fn parse_plans(logs: &str) -> Result<Vec<LoggedPlan>> {
    let mut plans = Vec::new();
    for line in logs.lines().filter(|line| line.contains(PLAN_MESSAGE)) {
        // A controller that is killed can leave half a line.
        let Ok(line) = serde_json::from_str::<Value>(line) else { continue };
        if line["message"] != PLAN_MESSAGE {
            continue;
        }
        let field = |name| line[name].as_str().with_context(|| format!("no {name} in {line}"));
        plans.push(LoggedPlan {
            logged_at: field("timestamp")?.parse()?,
            subscription: field("subscription")?.into(),
            steps: serde_json::from_str(field("steps")?)?,
        });
    }
    plans.sort_by_key(|plan| plan.logged_at);
    Ok(plans)
}

/// The controller's writes that no Subscription's latest plan allowed. Both inputs are oldest first.
///
/// Writes that the API server rejected count too, since the controller meant to make them.
fn unplanned_writes<'a>(
    plans: &[LoggedPlan],
    requests: &'a [AuditEntry],
) -> Result<Vec<&'a AuditEntry>> {
    let mut plans = plans.iter().peekable();
    let mut latest_plans = BTreeMap::new();
    let mut unplanned = Vec::new();
    for request in requests {
        if !request.is_from_controller() || !request.is_write() || needs_no_plan(request) {
            continue;
        }
        let received_at: Timestamp = request.received_at.parse()?;
        while let Some(plan) = plans.next_if(|plan| plan.logged_at <= received_at) {
            // Replicas start side by side, so one start-up plan does not replace another.
            let started_at = plan.subscription.is_empty().then_some(plan.logged_at);
            latest_plans.insert((&plan.subscription, started_at), plan);
        }
        let mut is_allowed = false;
        for step in latest_plans.values().flat_map(|plan| &plan.steps) {
            is_allowed |= step.allows(request)?;
        }
        if !is_allowed {
            unplanned.push(request);
        }
    }
    Ok(unplanned)
}

/// Whether a write is the controller's own bookkeeping, or a check that leaves nothing behind.
fn needs_no_plan(write: &AuditEntry) -> bool {
    // A create that is rejected before its body is read has no name to match.
    if write.verb == "create" && write.name.is_empty() && write.code >= 400 {
        return true;
    }
    match (write.group.as_str(), write.resource.as_str()) {
        ("" | "events.k8s.io", "events")
        | ("coordination.k8s.io", "leases")
        | ("authorization.k8s.io", _)
        | ("oplift.dev", "installplans") => true,
        ("oplift.dev" | "operators.coreos.com", _) if write.subresource == "status" => true,
        ("oplift.dev", "subscriptions") => patches_only_finalizers(&write.patch),
        ("", "secrets") => write.is_for_own_secret(),
        ("apiextensions.k8s.io", _) => write.name.ends_with(SCRATCH_SUFFIX),
        (group, _) => group.ends_with(SCRATCH_SUFFIX),
    }
}

fn patches_only_finalizers(patch: &Value) -> bool {
    let has_only = |object: &Value, allowed: &[&str]| {
        let Some(fields) = object.as_object() else { return false };
        fields.keys().all(|field| allowed.contains(&field.as_str()))
    };
    if let Value::Array(operations) = patch {
        return operations.iter().all(|operation| {
            let path = operation["path"].as_str().unwrap_or_default();
            operation["op"] == "test" || path.starts_with("/metadata/finalizers")
        });
    }
    has_only(patch, &["apiVersion", "kind", "metadata"])
        && has_only(&patch["metadata"], &["finalizers", "name", "resourceVersion", "uid"])
}

impl PlannedStep {
    fn allows(&self, write: &AuditEntry) -> Result<bool> {
        let creates = write.verb == "create";
        let modifies = write.verb == "patch" || write.verb == "update";
        let deletes = write.verb == "delete";
        let is_crd = self.kind == "CustomResourceDefinition";
        let on_object = self.targets(write) && write.subresource.is_empty();
        let on_status = self.targets(write) && write.subresource == "status";
        Ok(match self.action.as_str() {
            "create" | "update" | "relabel" | "hook" => on_object && (creates || modifies),
            "recreate" => on_object && (creates || modifies || deletes),
            "migrate" | "set-conversion" => {
                let on_resource = self.name == format!("{}.{}", write.resource, write.group);
                is_crd && modifies && (on_object || on_status || on_resource)
            }
            "wait" => is_crd && modifies && on_status,
            // An aggregated ClusterRole loses its aggregation rule first, or it would come back.
            "delete" => on_object && (deletes || (modifies && self.kind == "ClusterRole")),
            "delete-if-empty" => on_object && deletes,
            "keep" | "adopt" | "attach" => on_object && modifies,
            "retire" => on_object && (modifies || deletes),
            // A backup is bookkeeping, and the garbage collector is another client.
            "save" | "collect" => false,
            action => bail!("a plan has the unknown action {action:?}"),
        })
    }

    fn targets(&self, write: &AuditEntry) -> bool {
        let group = self.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        // The audit log gives a Namespace its own name as its namespace.
        let namespace = if write.resource == "namespaces" { "" } else { &write.namespace };
        self.name == write.name
            && group == write.group
            && self.namespace.as_deref().unwrap_or_default() == namespace
            && is_plural(&write.resource, &self.kind)
    }
}

/// Discovery cannot answer this, because a kind may be gone by the end of a test.
fn is_plural(resource: &str, kind: &str) -> bool {
    let kind = kind.to_lowercase();
    match resource.strip_prefix(&kind) {
        Some(suffix) => ["", "s", "es"].contains(&suffix),
        None => kind.strip_suffix('y').is_some_and(|stem| resource == format!("{stem}ies")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CRD: &str = "apiextensions.k8s.io/v1 CustomResourceDefinition /widgets.example";
    const SERVICE: &str = "v1 Service ns/a";

    fn at(second: u8) -> String {
        format!("2026-01-01T00:00:{second:02}.000000Z")
    }

    /// A log line with one step on `apiVersion kind namespace/name`.
    fn plan(second: u8, subscription: &str, action: &str, object: &str) -> String {
        let words: Vec<&str> = object.split(' ').collect();
        let (namespace, name) = words[2].split_once('/').unwrap();
        let mut step =
            json!({"action": action, "apiVersion": words[0], "kind": words[1], "name": name});
        if !namespace.is_empty() {
            step["namespace"] = namespace.into();
        }
        let line = json!({
            "timestamp": at(second),
            "message": PLAN_MESSAGE,
            "subscription": subscription,
            "steps": json!([step]).to_string(),
        });
        format!("{line}\n")
    }

    /// A request at second 5 to `group/resource/namespace/name[/subresource]`.
    fn write(verb: &str, path: &str) -> AuditEntry {
        let mut parts = path.split('/').map(String::from);
        let mut next = || parts.next().unwrap_or_default();
        AuditEntry {
            received_at: at(5),
            verb: verb.into(),
            user_agent: "oplift/1.0.0 controller".into(),
            group: next(),
            resource: next(),
            namespace: next(),
            name: next(),
            subresource: next(),
            code: 200,
            ..AuditEntry::default()
        }
    }

    fn passes(log: &str, write: AuditEntry) -> bool {
        unplanned_writes(&parse_plans(log).unwrap(), &[write]).unwrap().is_empty()
    }

    #[test]
    fn a_step_allows_only_its_own_verbs_on_its_own_object() {
        let crd = "apiextensions.k8s.io/customresourcedefinitions//widgets.example";
        let crd_status = &format!("{crd}/status");
        let role = "rbac.authorization.k8s.io/v1 ClusterRole /a";
        let policy = "networking.k8s.io/v1 NetworkPolicy ns/a";
        let cases = [
            ("create", SERVICE, "patch", "/services/ns/a", true),
            ("create", SERVICE, "delete", "/services/ns/a", false),
            ("create", SERVICE, "patch", "/services/ns/b", false),
            ("create", SERVICE, "patch", "/services/other/a", false),
            ("create", SERVICE, "patch", "/serviceaccounts/ns/a", false),
            ("create", SERVICE, "patch", "serving.knative.dev/services/ns/a", false),
            ("create", SERVICE, "patch", "/services/ns/a/status", false),
            ("create", "v1 Namespace /ns", "patch", "/namespaces/ns/ns", true),
            ("update", policy, "patch", "networking.k8s.io/networkpolicies/ns/a", true),
            ("recreate", SERVICE, "delete", "/services/ns/a", true),
            ("keep", SERVICE, "delete", "/services/ns/a", false),
            ("delete", SERVICE, "delete", "/services/ns/a", true),
            ("delete", SERVICE, "patch", "/services/ns/a", false),
            ("delete", role, "patch", "rbac.authorization.k8s.io/clusterroles//a", true),
            ("attach", SERVICE, "patch", "/services/ns/a", true),
            ("attach", SERVICE, "delete", "/services/ns/a", false),
            ("save", SERVICE, "patch", "/services/ns/a", false),
            ("collect", SERVICE, "delete", "/services/ns/a", false),
            ("wait", CRD, "patch", crd_status, true),
            ("wait", CRD, "patch", crd, false),
            ("migrate", CRD, "patch", "example/widgets/ns/a", true),
            ("migrate", CRD, "delete", "example/widgets/ns/a", false),
            ("migrate", CRD, "patch", "example/gadgets/ns/a", false),
        ];
        for (action, object, verb, path, expected) in cases {
            let passed = passes(&plan(1, "a", action, object), write(verb, path));
            assert_eq!(passed, expected, "{verb} {path} after {action} {object}");
        }
    }

    #[test]
    fn only_the_latest_earlier_plan_of_each_subscription_counts() {
        let patch = || write("patch", "/services/ns/a");
        let allowing = |second| plan(second, "a", "update", SERVICE);
        let unrelated = |second, subscription| plan(second, subscription, "update", CRD);
        assert!(!passes("", patch()));
        assert!(!passes(&allowing(6), patch()));
        assert!(passes(&[allowing(1), unrelated(2, "b")].concat(), patch()));
        assert!(passes(&[allowing(1), unrelated(6, "a")].concat(), patch()));
        // The logs of several controllers are joined in any order.
        assert!(!passes(&[unrelated(2, "a"), allowing(1)].concat(), patch()));
    }

    #[test]
    fn bookkeeping_dry_runs_and_other_clients_need_no_plan() {
        assert!(passes("", write("patch", "oplift.dev/subscriptions//a/status")));
        assert!(passes("", write("create", "/secrets/ns/oplift-backup-a-1")));
        assert!(!passes("", write("create", "/secrets/ns/a")));
        assert!(!passes("", write("create", "oplift.dev/subscriptions//provider")));
        let delete = || write("delete", "/services/ns/a");
        assert!(passes("", AuditEntry { dry_run: true, ..delete() }));
        assert!(passes("", AuditEntry { user_agent: "oplift/1.0.0".into(), ..delete() }));
        assert!(!passes("", AuditEntry { code: 409, ..delete() }));
    }

    #[test]
    fn a_subscription_patch_needs_a_plan_unless_it_changes_only_finalizers() {
        let passes_with = |patch| {
            passes("", AuditEntry { patch, ..write("patch", "oplift.dev/subscriptions//a") })
        };
        assert!(passes_with(json!({"metadata": {"finalizers": [], "resourceVersion": "1"}})));
        assert!(passes_with(json!([{"op": "remove", "path": "/metadata/finalizers/0"}])));
        assert!(!passes_with(json!({"metadata": {"finalizers": []}, "spec": {}})));
        assert!(!passes_with(json!([{"op": "remove", "path": "/spec/version"}])));
    }
}
