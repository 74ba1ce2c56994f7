//! The API server's audit log: the record of who did what, in which order.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::BACKUP_PREFIX;
use super::api_client::text;

const OWN_SECRETS: [&str; 3] = [BACKUP_PREFIX, "oplift-chart-", "oplift-values-"];

pub(super) const LOG: &str = "audit.jsonl";

/// One request to the API server. A field that does not apply to it is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditEntry {
    /// When the API server received it, in RFC 3339 format.
    pub received_at: String,
    /// Such as `create`, `list` or `delete`. A server-side apply is a `patch`.
    pub verb: String,
    /// Who asked, such as `admin` or `system:serviceaccount:NAMESPACE:NAME`.
    pub user: String,
    /// The client's `User-Agent` header.
    pub user_agent: String,
    /// The resource's API group.
    pub group: String,
    /// The resource's plural name, without its group.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The object's uid, if the request's body has it.
    pub uid: String,
    /// Whether it was a dry run.
    pub dry_run: bool,
    /// The body of a patch of a Subscription. Null for other requests.
    pub patch: Value,
    /// The HTTP status of the answer.
    pub code: u16,
}

impl AuditEntry {
    /// Whether it asked for a real change.
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str()) && !self.dry_run
    }

    /// Whether oplift's controller sent it, as opposed to its other commands.
    pub fn is_from_controller(&self) -> bool {
        self.user_agent.starts_with("oplift/") && self.user_agent.ends_with(" controller")
    }

    /// Whether oplift sent it, other than for leader election.
    pub fn is_oplift_request(&self) -> bool {
        self.user_agent.starts_with("oplift/") && self.name != "oplift-leader"
    }

    /// Whether it is a successful write by oplift, other than bookkeeping and access reviews.
    pub fn changes_an_operator(&self) -> bool {
        let is_record = self.group == "oplift.dev"
            || self.is_for_own_secret()
            || self.name.ends_with(".scratch.oplift.dev")
            || ["events", "leases", "selfsubjectaccessreviews"].contains(&self.resource.as_str());
        self.user_agent.starts_with("oplift/") && self.is_write() && self.code < 300 && !is_record
    }

    /// A backup, or a stored chart, rendering or set of values.
    pub(super) fn is_for_own_secret(&self) -> bool {
        let is_own = OWN_SECRETS.iter().any(|prefix| self.name.starts_with(prefix));
        self.group.is_empty() && self.resource == "secrets" && is_own
    }
}

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": ["system:apiserver"]},
            // The end of a watch would be a second line, and may come when the log has been emptied.
            {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
            // A delete asks for a dry run in its body.
            {"level": "Request", "verbs": ["delete", "deletecollection"]},
            // Only the body tells a patch of finalizers from a patch of the spec.
            {
                "level": "Request",
                "verbs": ["patch"],
                "resources": [{"group": "oplift.dev", "resources": ["subscriptions"]}],
            },
            {"level": "Metadata"},
        ],
    })
}

pub(super) fn read(path: &Path) -> Result<Vec<AuditEntry>> {
    let log = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&String::from_utf8_lossy(&log))
}

fn parse(log: &str) -> Result<Vec<AuditEntry>> {
    // Lines are written as requests end, a long one has two, and the last may be half written.
    let mut by_receipt = BTreeMap::new();
    for line in log.split_inclusive('\n').filter(|l| l.ends_with('\n')) {
        let event: Value = serde_json::from_str(line).context("malformed audit event")?;
        let receipt =
            ["requestReceivedTimestamp", "auditID"].map(|key| text(&event[key]).to_owned());
        by_receipt.insert(receipt, entry(&event));
    }
    Ok(by_receipt.into_values().collect())
}

fn entry(event: &Value) -> AuditEntry {
    let object = &event["objectRef"];
    let code = event["responseStatus"]["code"].as_u64();
    AuditEntry {
        received_at: text(&event["requestReceivedTimestamp"]).into(),
        verb: text(&event["verb"]).into(),
        user: text(&event["user"]["username"]).into(),
        user_agent: text(&event["userAgent"]).into(),
        group: text(&object["apiGroup"]).into(),
        resource: text(&object["resource"]).into(),
        subresource: text(&object["subresource"]).into(),
        namespace: text(&object["namespace"]).into(),
        name: text(&object["name"]).into(),
        uid: text(&object["uid"]).into(),
        dry_run: text(&event["requestURI"]).contains("dryRun=All")
            || event["requestObject"]["dryRun"][0] == "All",
        patch: if event["verb"] == "patch" { event["requestObject"].clone() } else { Value::Null },
        code: code.and_then(|code| code.try_into().ok()).unwrap_or(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_does_not_change_an_operator() {
        let create = |resource: &str, name: &str| AuditEntry {
            verb: "create".into(),
            user_agent: "oplift/1.0.0 controller".into(),
            resource: resource.into(),
            name: name.into(),
            code: 201,
            ..AuditEntry::default()
        };
        assert!(!create("secrets", "oplift-backup-a-0000").changes_an_operator());
        assert!(create("secrets", "a").changes_an_operator());
        assert!(create("configmaps", "oplift-backup-a-0000").changes_an_operator());
    }

    #[test]
    fn requests_come_once_each_in_order_of_receipt() -> Result<()> {
        let log = r#"{"auditID":"b","verb":"watch","requestReceivedTimestamp":"2026-01-01T00:00:02.000000Z"}
{"auditID":"c","verb":"patch","requestReceivedTimestamp":"2026-01-01T00:00:01.000000Z"}
{"auditID":"b","verb":"watch","requestReceivedTimestamp":"2026-01-01T00:00:02.000000Z"}
{"auditID":"d","ve"#;
        let verbs: Vec<_> = parse(log)?.into_iter().map(|entry| entry.verb).collect();
        assert_eq!(verbs, ["patch", "watch"]);
        Ok(())
    }
}
