//! An Application's `syncPolicy` and `ignoreDifferences`, which hold for all of its sources.

use oplift_api::{
    Approval, IgnoreDifference, SubscriptionSpec, Uninstall, UninstallPolicy, Upgrade,
};
use serde_json::json;

use crate::convert::{
    Error,
    chart::{self, DRIFT, RETRIES},
    fields::Fields,
};

const PRUNES: &str = "oplift deletes what a new version no longer has, unless it may hold data";

/// The sync options that ask for what oplift does anyway.
const USUAL_OPTIONS: [&str; 7] = [
    "ApplyOutOfSyncOnly=true",
    "CreateNamespace=true",
    "FailOnSharedResource=true",
    "PruneLast=true",
    "RespectIgnoreDifferences=true",
    "ServerSideApply=true",
    "Validate=true",
];

pub struct SyncPolicy {
    is_manual: bool,
    never_deletes: bool,
    ignored: Vec<IgnoreDifference>,
}

impl SyncPolicy {
    pub fn apply_to(&self, spec: &mut SubscriptionSpec) {
        spec.ignore_differences.clone_from(&self.ignored);
        if self.is_manual {
            spec.upgrade = Some(Upgrade { approval: Some(Approval::Manual), ..Upgrade::default() });
        }
        if self.never_deletes {
            spec.uninstall = Some(Uninstall { policy: Some(UninstallPolicy::Orphan) });
        }
    }
}

pub fn policy(fields: &mut Fields<'_>) -> Result<SyncPolicy, Error> {
    const AUTOMATED: &str = "spec.syncPolicy.automated";
    const OPTIONS: &str = "spec.syncPolicy.syncOptions";
    let field = |name: &str| format!("{AUTOMATED}.{name}");
    let is_manual = !fields.has(AUTOMATED) || fields.take(&field("enabled"))? == Some(false);
    if is_manual {
        fields.note(
            AUTOMATED,
            "syncs were manual, so upgrades within spec.version wait for approval; the first install and edits of the Subscription do not",
        );
    }
    fields.drop_unless(&field("prune"), true, PRUNES);
    fields.drop_unless(&field("selfHeal"), true, DRIFT);
    fields.drop_unless(&field("allowEmpty"), false, PRUNES);
    fields.drop("spec.syncPolicy.retry", RETRIES);
    fields.drop(
        "spec.syncPolicy.managedNamespaceMetadata",
        "apply the Namespace with these labels and annotations first",
    );
    let mut never_deletes = false;
    for option in fields.take::<Vec<String>>(OPTIONS)?.unwrap_or_default() {
        let cause = match option.as_str() {
            "Delete=false" => {
                never_deletes = true;
                continue;
            }
            usual if USUAL_OPTIONS.contains(&usual) => continue,
            "Prune=false" | "Prune=confirm" => PRUNES,
            "CreateNamespace=false" => "oplift creates a missing namespace",
            _ => "oplift applies server-side, CRDs first, and `oplift plan` shows the steps",
        };
        fields.note(OPTIONS, format_args!("{option} is not carried over; {cause}"));
    }
    let rules = fields.each("spec.ignoreDifferences", ignore_rule)?;
    Ok(SyncPolicy { is_manual, never_deletes, ignored: rules.into_iter().flatten().collect() })
}

fn ignore_rule(rule: &mut Fields<'_>) -> Result<Option<IgnoreDifference>, Error> {
    const JQ: &str = "jqPathExpressions";
    let is_glob = |text: &str| text.contains(['*', '?', '[', '{']);
    // No group is the core group here, and any group in oplift.
    let group = Some(rule.take::<String>("group")?.unwrap_or_default()).filter(|it| it != "*");
    let kind: String = rule.require("kind")?;
    if is_glob(&kind) || group.as_deref().is_some_and(is_glob) {
        rule.clear();
        let cause = "not carried over; oplift has no wildcards, so list each kind in spec.ignoreDifferences";
        rule.note("kind", cause);
        return Ok(None);
    }
    let mut json_pointers = chart::pointers(rule, "jsonPointers")?;
    for expression in rule.take::<Vec<String>>(JQ)?.unwrap_or_default() {
        match jq_pointer(&expression) {
            Some(pointer) => json_pointers.push(pointer),
            None => rule.note(JQ, format_args!(
                "{expression} is not carried over; write it as JSON Pointers in spec.ignoreDifferences"
            )),
        }
    }
    rule.drop_unless(
        "managedFieldsManagers",
        json!([]),
        "oplift yields a field that a controller changes twice; name others in spec.ignoreDifferences",
    );
    let (namespace, name) = (rule.take("namespace")?, rule.take("name")?);
    let converted = IgnoreDifference { group, kind, namespace, name, json_pointers };
    Ok(Some(converted).filter(|it| !it.json_pointers.is_empty()))
}

/// Converts a path of names and indexes, such as `.webhooks[0].failurePolicy`.
fn jq_pointer(expression: &str) -> Option<String> {
    let mut pointer = String::new();
    for step in expression.trim().strip_prefix('.')?.split('.') {
        let mut parts = step.split('[');
        let is_name = |name: &&str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        pointer.extend(["/", parts.next().filter(is_name)?]);
        for index in parts {
            let index: usize = index.strip_suffix(']')?.parse().ok()?;
            pointer.extend(["/", &index.to_string()]);
        }
    }
    Some(pointer)
}
