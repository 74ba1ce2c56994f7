//! Detects privilege escalation, and reports changes of permissions as findings.

use std::collections::BTreeSet;

use oplift_api::{Check, Finding};
use oplift_format::object::Crd;
use serde::Serialize;

use super::{ANY, Grant, Permissions, RBAC, describe_grants, includes};

const WRITE: &[&str] = &["create", "update", "patch"];

/// Permissions with which an operator can obtain more permissions.
struct EscalationRule {
    what: &'static str,
    why: &'static str,
    groups: &'static [&'static str],
    resources: &'static [&'static str],
    verbs: &'static [&'static str],
}

const SECRETS: EscalationRule = EscalationRule {
    what: "read Secrets outside its namespace",
    why: "they hold other accounts' tokens and keys",
    groups: &[""],
    resources: &["secrets"],
    verbs: &["get", "list", "watch"],
};

const ESCALATION_RULES: [EscalationRule; 7] = [
    SECRETS,
    EscalationRule {
        what: "run commands in pods (pods/exec)",
        why: "that gives it those pods' accounts and data",
        groups: &[""],
        resources: &["pods/exec", "pods/attach"],
        verbs: &["create", "get"],
    },
    EscalationRule {
        what: "write RBAC",
        why: "it can grant its own permissions to any account, and revoke those of others",
        groups: &[RBAC],
        resources: &["roles", "clusterroles", "rolebindings", "clusterrolebindings"],
        verbs: WRITE,
    },
    EscalationRule {
        what: "write webhook configurations",
        why: "a webhook sees every request that it matches, Secrets included, and can change or refuse it",
        groups: &["admissionregistration.k8s.io"],
        resources: &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"],
        verbs: WRITE,
    },
    EscalationRule {
        what: "escalate roles",
        why: "it can write a role with any permission",
        groups: &[RBAC],
        resources: &["roles", "clusterroles"],
        verbs: &["escalate"],
    },
    EscalationRule {
        what: "bind roles that it does not hold",
        why: "it can bind itself to cluster-admin",
        groups: &[RBAC],
        resources: &["roles", "clusterroles"],
        verbs: &["bind"],
    },
    EscalationRule {
        what: "impersonate others",
        why: "it can act as an administrator",
        groups: &["", "authentication.k8s.io"],
        resources: &["users", "groups", "serviceaccounts", "uids"],
        verbs: &["impersonate"],
    },
];

/// What the RBAC checks need to know about an operator.
pub struct OperatorIdentity<'a> {
    pub name: &'a str,
    /// The namespaces that it runs in.
    pub namespaces: BTreeSet<&'a str>,
    /// The API groups of its own CRDs. A resource wildcard in these is harmless.
    pub own_groups: BTreeSet<&'a str>,
    /// Whether a new escalation blocks. On an install it only warns, because the user chose that
    /// version.
    pub is_upgrade: bool,
}

impl<'a> OperatorIdentity<'a> {
    pub fn new(
        name: &'a str,
        namespaces: impl IntoIterator<Item = &'a str>,
        crds: &'a [Crd],
        is_upgrade: bool,
    ) -> Self {
        Self {
            name,
            namespaces: namespaces.into_iter().collect(),
            own_groups: crds.iter().map(|crd| crd.group.as_str()).collect(),
            is_upgrade,
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Escalation {
    pub what: &'static str,
    pub why: &'static str,
    /// The permissions that allow it.
    pub rights: String,
}

impl Permissions {
    pub fn escalations(&self, operator: &OperatorIdentity<'_>) -> Vec<Escalation> {
        self.escalations_beyond(&Self::default(), operator)
    }

    fn escalations_beyond(
        &self,
        before: &Self,
        operator: &OperatorIdentity<'_>,
    ) -> Vec<Escalation> {
        let gained = self.not_covered_by(before);
        let escalation = |what, why, grants: Vec<&Grant>| {
            (!grants.is_empty()).then(|| Escalation { what, why, rights: describe_grants(&grants) })
        };
        let from_rule = |rule: &EscalationRule| {
            let is_match = |grant: &&Grant| rule.matches(grant, &operator.namespaces);
            let is_held = |grant: &&Grant| {
                before.grants.iter().filter(is_match).any(|held| held.reaches_as_far_as(grant))
            };
            escalation(
                rule.what,
                rule.why,
                gained.iter().copied().filter(is_match).filter(|grant| !is_held(grant)).collect(),
            )
        };
        let is_wildcard = |grant: &&Grant| {
            grant.group == ANY
                || (grant.resource == ANY && !operator.own_groups.contains(grant.group.as_str()))
        };
        let wildcards = escalation(
            "use wildcards",
            "they cover kinds that do not exist yet",
            gained.iter().copied().filter(is_wildcard).collect(),
        );
        ESCALATION_RULES.iter().filter_map(from_rule).chain(wildcards).collect()
    }
}

pub fn changes(
    before: &Permissions,
    after: &Permissions,
    operator: &OperatorIdentity<'_>,
) -> Vec<Finding> {
    // Finding ids are hashed from this text and from `what`, so neither may change.
    let subject = format!("The rights of {}", operator.name);
    let finding = |Escalation { what, rights, .. }| {
        let message =
            format!("it gains a way to take over the cluster, as it may {what}: {rights}");
        let finding = if operator.is_upgrade {
            Check::Takeover.block(&subject, format!("{message}. Stay on this version"))
        } else {
            Check::Takeover.warn(&subject, message)
        };
        finding.with_detail(what)
    };
    let mut findings: Vec<Finding> =
        after.escalations_beyond(before, operator).into_iter().map(finding).collect();
    let gained = after.not_covered_by(before);
    for (verb, grants) in [("gains", gained), ("loses", before.not_covered_by(after))] {
        if !grants.is_empty() && !before.grants.is_empty() {
            findings.push(
                Check::Rights
                    .warn(&subject, format!("it {verb} {}", describe_grants(&grants)))
                    .with_detail(verb),
            );
        }
    }
    findings
}

impl EscalationRule {
    fn matches(&self, grant: &Grant, namespaces: &BTreeSet<&str>) -> bool {
        let is_routine = self.what == SECRETS.what
            && (grant.name.is_some()
                || grant.namespace.as_deref().is_some_and(|name| namespaces.contains(name)));
        // A namespaced binding grants nothing on cluster-scoped resources. The exception is `bind`,
        // which is checked in the binding's namespace even for a ClusterRole.
        let applies = |resource: &&&str| {
            grant.namespace.is_none()
                || self.verbs == ["bind"]
                || !(resource.starts_with("cluster") || resource.ends_with("configurations"))
        };
        !is_routine
            && self.groups.iter().any(|group| includes(&grant.group, group))
            && self
                .resources
                .iter()
                .filter(applies)
                .any(|resource| includes(&grant.resource, resource))
            && self.verbs.iter().any(|verb| includes(&grant.verb, verb))
    }
}

#[cfg(test)]
mod tests {
    use oplift_api::{Severity, json};
    use oplift_format::testing::{example, objects, yaml};
    use serde_json::Value;

    use super::*;
    use crate::render::{RenderInput, render};

    /// `group resource verb [name]`, bound in a namespace or, for an empty one, cluster-wide.
    fn permissions((namespace, rule): (&str, &str)) -> Permissions {
        let words: Vec<&str> = rule.split(' ').collect();
        let rule = format!(
            "{{apiGroups: ['{}'], resources: ['{}'], verbs: ['{}'], resourceNames: [{}]}}",
            words[0],
            words[1],
            words[2],
            words.get(3).unwrap_or(&"")
        );
        let api = "apiVersion: rbac.authorization.k8s.io/v1";
        let kind = if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" };
        let own = format!(
            "{{{api}, kind: {kind}, metadata: {{name: b, namespace: '{namespace}'}}, subjects: [{{}}], roleRef: {{kind: ClusterRole, name: all}}}}\n---
             {{{api}, kind: ClusterRole, metadata: {{name: all}}, aggregationRule: {{clusterRoleSelectors: [{{matchLabels: {{a: b}}}}]}}}}"
        );
        Permissions::from_objects(
            &objects(&own),
            &objects(&format!(
                "{{{api}, kind: ClusterRole, metadata: {{name: part, labels: {{a: b}}}}, rules: [{rule}]}}"
            )),
        )
    }

    /// The findings of an upgrade of the example operator that changes its version and adds `rules`.
    fn upgrade_findings(spec: &str, rules: &[Value]) -> Vec<Finding> {
        let spec = json::typed(yaml(spec)).unwrap();
        let old = example("1.1.0");
        let mut new = example("1.1.0");
        let csv = new.csv.as_mut().unwrap();
        csv.name = "cache.v1.1.1".into();
        csv.spec.install.spec.permissions[0].rules.extend_from_slice(rules);
        let [before, after] = [old, new].map(|bundle| {
            let rendered =
                render(&bundle, RenderInput::without_certificates(&spec, "home")).unwrap();
            Permissions::from_objects(&rendered, &[])
        });
        assert_ne!(before.grants, after.grants);
        changes(&before, &after, &OperatorIdentity::new("cache", ["home"], &[], true))
    }

    #[test]
    fn a_new_version_alone_is_no_change_of_permissions() {
        for spec in ["{}", "{watchNamespaces: [home]}", "{watchNamespaces: [a, b]}"] {
            let findings = upgrade_findings(spec, &[]);
            assert!(findings.is_empty(), "{spec}: {findings:#?}");
        }
    }

    #[test]
    fn a_bundles_own_rule_on_operator_conditions_is_a_change() {
        let rule = yaml(
            "{apiGroups: [operators.coreos.com], resources: [operatorconditions], resourceNames: [other.v1], verbs: [update]}",
        );
        let findings = upgrade_findings("{watchNamespaces: [home]}", &[rule]);
        assert_eq!(findings.len(), 1, "{findings:#?}");
        assert!(findings[0].message.contains("named other.v1"));
        assert!(!findings[0].message.contains("cache.v1"));
    }

    #[test]
    fn only_a_new_escalation_blocks() {
        let none = ("", " configmaps get");
        for (before, after, blocks) in [
            (none, ("", " secrets list"), true),
            (none, ("kube-system", " secrets get"), true),
            (none, ("home", " secrets *"), false),
            (none, ("", " secrets get mine"), false),
            (("home", " secrets get"), ("", " secrets get"), true),
            (("", " secrets get"), ("", " secrets watch"), false),
            (none, ("home", " */exec create"), true),
            (none, ("", "rbac.authorization.k8s.io rolebindings create"), true),
            (none, ("", "rbac.authorization.k8s.io rolebindings get"), false),
            (none, ("", "rbac.authorization.k8s.io clusterroles bind"), true),
            (none, ("team", "rbac.authorization.k8s.io clusterroles bind"), true),
            (none, ("team", "rbac.authorization.k8s.io clusterroles escalate"), false),
            (
                ("", "rbac.authorization.k8s.io roles update"),
                ("", "rbac.authorization.k8s.io roles escalate"),
                true,
            ),
            (
                none,
                ("", "admissionregistration.k8s.io mutatingwebhookconfigurations patch mine"),
                true,
            ),
            (none, ("", " serviceaccounts impersonate"), true),
            (none, ("", "apps * get"), true),
            (none, ("", "own.example * *"), false),
            (("", "* * *"), ("", "apps * *"), false),
        ] {
            let operator = OperatorIdentity {
                name: "p",
                namespaces: ["home"].into(),
                own_groups: ["own.example"].into(),
                is_upgrade: true,
            };
            let findings = changes(&permissions(before), &permissions(after), &operator);
            assert_eq!(
                findings.iter().any(|finding| finding.severity == Severity::Block),
                blocks,
                "{before:?} to {after:?}: {findings:#?}"
            );
        }
    }
}
