//! Reports the resources that admission would keep a storage migration from storing again.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use oplift_api::{Check, Finding, ObjectId};

use super::crds::Migration;

/// What in the API server's admission refuses a write. Its own words are left out, since they can
/// quote the resource.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdmissionDenial {
    Policy(String),
    Webhook(String),
    WebhookDown(String),
}

/// The resources whose rewrite is denied, by the cause.
pub type Denials = BTreeMap<AdmissionDenial, BTreeSet<ObjectId>>;

impl AdmissionDenial {
    /// Only the message tells: a policy or a webhook chooses its own status code.
    pub fn from_message(message: &str) -> Option<Self> {
        let name = |before: &str, after: &str| {
            Some(message.split_once(before)?.1.split_once(after)?.0.to_owned())
        };
        (name("admission webhook \"", "\"").map(Self::Webhook))
            .or_else(|| name("failed calling webhook \"", "\"").map(Self::WebhookDown))
            .or_else(|| name("ValidatingAdmissionPolicy '", "'").map(Self::Policy))
            .or_else(|| name("is forbidden: policy '", "'").map(Self::Policy))
    }

    /// The cause and the way out, for a migration of `resource` among others.
    pub fn explain(&self, migration: &Migration, resource: &ObjectId) -> String {
        let Migration { crd, to, .. } = migration;
        let version = resource.api_version.rsplit('/').next().unwrap_or_default();
        let namespace = resource.namespace.as_ref().map(|name| format!(" -n {name}"));
        let advice = match self {
            Self::Policy(_) | Self::Webhook(_) => "Correct or exempt each resource",
            Self::WebhookDown(_) => "Repair or remove that webhook",
        };
        format!(
            "the migration to {to} has to store it again, but {self}; `kubectl patch {}.{version}.{} {}{} --type=json --patch=[] --dry-run=server` shows why. {advice}",
            crd.plural,
            crd.group,
            resource.name,
            namespace.unwrap_or_default(),
        )
    }
}

impl fmt::Display for AdmissionDenial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy(name) => write!(f, "the admission policy {name} refuses that"),
            Self::Webhook(name) => write!(f, "the admission webhook {name} refuses that"),
            Self::WebhookDown(name) => write!(f, "the admission webhook {name} does not answer"),
        }
    }
}

/// `replaced_webhooks` are those of the operator, if a new version answers them by the time of the
/// migration.
pub fn findings(
    migration: &Migration,
    denials: Denials,
    replaced_webhooks: &BTreeSet<String>,
) -> Vec<Finding> {
    let crd = migration.crd.id();
    let finding = |(denial, resources): (AdmissionDenial, BTreeSet<ObjectId>)| {
        let finding = match &denial {
            AdmissionDenial::Webhook(name) | AdmissionDenial::WebhookDown(name)
                if replaced_webhooks.contains(name) =>
            {
                let message = format!(
                    "the migration to {} has to store it again, and {denial} now; the new version of the operator is asked before storage changes",
                    migration.to
                );
                Check::Migration.unchecked(&crd, message)
            }
            _ => Check::Migration.block(&crd, denial.explain(migration, resources.first()?)),
        };
        Some(finding.with_detail(denial).with_resources(resources))
    };
    denials.into_iter().filter_map(finding).collect()
}

#[cfg(test)]
mod tests {
    use oplift_api::{Severity, kinds};
    use oplift_format::object::Crd;

    use super::*;

    #[test]
    fn only_admission_is_a_denial() {
        for (message, denial) in [
            (
                r#"ks.g "a" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no"#,
                Some(AdmissionDenial::Policy("p".into())),
            ),
            (
                r#"admission webhook "w" denied the request: no"#,
                Some(AdmissionDenial::Webhook("w".into())),
            ),
            (
                r#"Internal error occurred: failed calling webhook "w": no endpoints"#,
                Some(AdmissionDenial::WebhookDown("w".into())),
            ),
            (r#"K.g "a" is invalid: owner: Required value"#, None),
            (r#"ks.g "a" is forbidden: User "u" cannot patch resource "ks""#, None),
        ] {
            assert_eq!(AdmissionDenial::from_message(message), denial);
        }
    }

    #[test]
    fn a_webhook_that_the_upgrade_replaces_does_not_block() {
        let crd = Crd::read(&serde_json::Value::Null);
        let migration = Migration { crd, to: "v2".into(), retired: Vec::new() };
        let resources = BTreeSet::from([ObjectId::new(kinds::POD, None, "a")]);
        let denials = [
            AdmissionDenial::Policy("own".into()),
            AdmissionDenial::Webhook("other".into()),
            AdmissionDenial::Webhook("own".into()),
        ];
        let denials = denials.map(|it| (it, resources.clone())).into();
        let found = findings(&migration, denials, &["own".into()].into());
        let severities: Vec<Severity> = found.iter().map(|it| it.severity).collect();
        assert_eq!(severities, [Severity::Block, Severity::Block, Severity::Unchecked]);
    }
}
