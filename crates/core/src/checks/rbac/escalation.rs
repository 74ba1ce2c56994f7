//! Which rights amount to taking over the cluster, and what a change of rights is reported as.

use std::collections::BTreeSet;

use oplift_api::{Check, Finding};
use oplift_format::object::Crd;
use serde::Serialize;

use super::{ANY, Grant, Permissions, RBAC, includes, listed};

const WRITE: &[&str] = &["create", "update", "patch"];

/// A way to more rights than were granted.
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

const POWERS: [EscalationRule; 7] = [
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
        why: "it can hand its own rights to any account, and take rights from others",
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
        why: "it can write a role with any right",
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

/// The operator as rights are judged for it.
pub struct OperatorIdentity<'a> {
    pub name: &'a str,
    /// Where it runs.
    pub homes: BTreeSet<&'a str>,
    /// The groups of its own CRDs, in which a wildcard gives it nothing of another's.
    pub own_groups: BTreeSet<&'a str>,
    /// Whether a new way to take over blocks. It does not where the user asked for it outright.
    pub is_upgrade: bool,
}

impl<'a> OperatorIdentity<'a> {
    pub fn new(
        name: &'a str,
        homes: impl IntoIterator<Item = &'a str>,
        crds: &'a [Crd],
        is_upgrade: bool,
    ) -> Self {
        Self {
            name,
            homes: homes.into_iter().collect(),
            own_groups: crds.iter().map(|crd| crd.group.as_str()).collect(),
            is_upgrade,
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Escalation {
    pub what: &'static str,
    pub why: &'static str,
    /// The rights that it rests on.
    pub rights: String,
}

impl Permissions {
    pub fn escalations(&self, holder: &OperatorIdentity<'_>) -> Vec<Escalation> {
        self.takeovers_beyond(&Self::default(), holder)
    }

    fn takeovers_beyond(&self, before: &Self, holder: &OperatorIdentity<'_>) -> Vec<Escalation> {
        let gained = self.beyond(before);
        let takeover = |what, why, grants: Vec<&Grant>| {
            (!grants.is_empty()).then(|| Escalation { what, why, rights: listed(&grants) })
        };
        let of_power = |power: &EscalationRule| {
            let gives = |grant: &&Grant| power.is_in(grant, &holder.homes);
            let is_held = |grant: &&Grant| {
                before.0.iter().filter(gives).any(|held| held.reaches_as_far_as(grant))
            };
            takeover(
                power.what,
                power.why,
                gained.iter().copied().filter(gives).filter(|grant| !is_held(grant)).collect(),
            )
        };
        let is_wildcard = |grant: &&Grant| {
            grant.group == ANY
                || (grant.resource == ANY && !holder.own_groups.contains(grant.group.as_str()))
        };
        let wildcards = takeover(
            "use wildcards",
            "they cover kinds that do not exist yet",
            gained.iter().copied().filter(is_wildcard).collect(),
        );
        POWERS.iter().filter_map(of_power).chain(wildcards).collect()
    }
}

pub fn changes(
    before: &Permissions,
    after: &Permissions,
    holder: &OperatorIdentity<'_>,
) -> Vec<Finding> {
    let subject = format!("The rights of {}", holder.name);
    let finding = |Escalation { what, rights, .. }| {
        let message =
            format!("it gains a way to take over the cluster, as it may {what}: {rights}");
        let finding = if holder.is_upgrade {
            Check::Takeover.block(&subject, format!("{message}. Stay on this version"))
        } else {
            Check::Takeover.warn(&subject, message)
        };
        finding.with_detail(what)
    };
    let mut findings: Vec<Finding> =
        after.takeovers_beyond(before, holder).into_iter().map(finding).collect();
    let gained = after.beyond(before);
    for (verb, grants) in [("gains", gained), ("loses", before.beyond(after))] {
        if !grants.is_empty() && !before.0.is_empty() {
            findings.push(
                Check::Rights
                    .warn(&subject, format!("it {verb} {}", listed(&grants)))
                    .with_detail(verb),
            );
        }
    }
    findings
}

impl EscalationRule {
    fn is_in(&self, grant: &Grant, homes: &BTreeSet<&str>) -> bool {
        let is_routine = self.what == SECRETS.what
            && (grant.name.is_some()
                || grant.namespace.as_deref().is_some_and(|name| homes.contains(name)));
        // A role in a namespace grants nothing on what has none. But `bind` is asked in the
        // binding's namespace, even of a ClusterRole.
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
    use oplift_api::Severity;
    use oplift_format::testing::objects;

    use super::*;

    /// `group resource verb [name]`, bound in a namespace or, for an empty one, cluster-wide.
    fn rights((namespace, rule): (&str, &str)) -> Permissions {
        let words: Vec<&str> = rule.split(' ').collect();
        let rule = format!(
            "{{apiGroups: ['{}'], resources: ['{}'], verbs: ['{}'], resourceNames: [{}]}}",
            words[0],
            words[1],
            words[2],
            words.get(3).unwrap_or(&"")
        );
        let (api, kind) = (
            "apiVersion: rbac.authorization.k8s.io/v1",
            if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" },
        );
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

    #[test]
    fn only_a_new_way_to_take_over_blocks() {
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
            let holder = OperatorIdentity {
                name: "p",
                homes: ["home"].into(),
                own_groups: ["own.example"].into(),
                is_upgrade: true,
            };
            let findings = changes(&rights(before), &rights(after), &holder);
            assert_eq!(
                findings.iter().any(|finding| finding.severity == Severity::Block),
                blocks,
                "{before:?} to {after:?}: {findings:#?}"
            );
        }
    }
}
