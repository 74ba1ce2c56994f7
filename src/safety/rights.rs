//! What an operator's roles allow, and which of that amounts to taking over the cluster.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::{
    api::{Check, Finding},
    object::{
        Crd, Object, ObjectId,
        json::{items, strings, text},
        kinds,
    },
    text::some_of,
};

const ANY: &str = "*";
const RBAC: &str = "rbac.authorization.k8s.io";
const WRITE: &[&str] = &["create", "update", "patch"];

/// One verb on one resource. Any part may be `*`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Grant {
    /// `None` for the whole cluster.
    namespace: Option<String>,
    group: String,
    resource: String,
    /// `None` for any object.
    name: Option<String>,
    verb: String,
}

/// All that the subjects of some bindings may do.
#[derive(Debug, Clone, Default)]
pub struct Rights(BTreeSet<Grant>);

/// A way to more rights than were granted.
struct Power {
    what: &'static str,
    why: &'static str,
    groups: &'static [&'static str],
    resources: &'static [&'static str],
    verbs: &'static [&'static str],
}

const SECRETS: Power = Power {
    what: "read Secrets outside its namespace",
    why: "they hold other accounts' tokens and keys",
    groups: &[""],
    resources: &["secrets"],
    verbs: &["get", "list", "watch"],
};

const POWERS: [Power; 7] = [
    SECRETS,
    Power {
        what: "run commands in pods (pods/exec)",
        why: "that gives it those pods' accounts and data",
        groups: &[""],
        resources: &["pods/exec", "pods/attach"],
        verbs: &["create", "get"],
    },
    Power {
        what: "write RBAC",
        why: "it can hand its own rights to any account, and take rights from others",
        groups: &[RBAC],
        resources: &["roles", "clusterroles", "rolebindings", "clusterrolebindings"],
        verbs: WRITE,
    },
    Power {
        what: "write webhook configurations",
        why: "a webhook sees every request that it matches, Secrets included, and can change or refuse it",
        groups: &["admissionregistration.k8s.io"],
        resources: &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"],
        verbs: WRITE,
    },
    Power {
        what: "escalate roles",
        why: "it can write a role with any right",
        groups: &[RBAC],
        resources: &["roles", "clusterroles"],
        verbs: &["escalate"],
    },
    Power {
        what: "bind roles that it does not hold",
        why: "it can bind itself to cluster-admin",
        groups: &[RBAC],
        resources: &["roles", "clusterroles"],
        verbs: &["bind"],
    },
    Power {
        what: "impersonate others",
        why: "it can act as an administrator",
        groups: &["", "authentication.k8s.io"],
        resources: &["users", "groups", "serviceaccounts", "uids"],
        verbs: &["impersonate"],
    },
];

pub fn is_rbac(id: &ObjectId) -> bool {
    id.group() == RBAC
}

/// The role that a binding grants.
pub fn bound_role(binding: &Object) -> Option<ObjectId> {
    let reference = binding.body().get("roleRef").filter(|_| is_rbac(binding.id()))?;
    Some(match text(&reference["kind"]) {
        "Role" => {
            ObjectId::of(kinds::ROLE, binding.id().namespace.as_deref(), text(&reference["name"]))
        }
        _ => ObjectId::of(kinds::CLUSTER_ROLE, None, text(&reference["name"])),
    })
}

impl Rights {
    /// What the bindings among `own` grant. Roles are looked for there first, then in `others`.
    pub fn of(own: &[Object], others: &[Object]) -> Self {
        let roles = || {
            own.iter().chain(
                others.iter().filter(|other| own.iter().all(|object| object.id() != other.id())),
            )
        };
        let mut grants = BTreeSet::new();
        for binding in own.iter().filter(|binding| !items(&binding.body()["subjects"]).is_empty()) {
            let Some(role) =
                bound_role(binding).and_then(|id| roles().find(|role| *role.id() == id))
            else {
                continue;
            };
            let parts = roles().filter(|part| part.id() == role.id() || aggregates(role, part));
            let rules = parts.flat_map(|part| items(&part.body()["rules"]));
            grants.extend(rules.flat_map(|rule| expand(rule, binding.id().namespace.as_ref())));
        }
        Self(grants)
    }

    fn beyond(&self, other: &Self) -> Vec<&Grant> {
        self.0.iter().filter(|grant| !other.0.iter().any(|held| held.covers(grant))).collect()
    }
}

/// The operator as rights are judged for it.
pub struct Holder<'a> {
    pub name: &'a str,
    /// Where it runs.
    pub homes: BTreeSet<&'a str>,
    /// The groups of its own CRDs, in which a wildcard gives it nothing of another's.
    pub own_groups: BTreeSet<&'a str>,
    /// Whether a new way to take over blocks. It does not where the user asked for it outright.
    pub is_upgrade: bool,
}

impl<'a> Holder<'a> {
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

/// The verbs on one resource in one place.
#[derive(Debug, Clone, Serialize)]
pub struct Permission {
    /// Absent for the whole cluster.
    pub namespace: Option<String>,
    pub resource: String,
    pub verbs: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Takeover {
    pub what: &'static str,
    pub why: &'static str,
    /// The rights that it rests on.
    pub rights: String,
}

impl Rights {
    pub fn permissions(&self) -> Vec<Permission> {
        permissions(&Vec::from_iter(&self.0))
    }

    pub fn takeovers(&self, holder: &Holder<'_>) -> Vec<Takeover> {
        self.takeovers_beyond(&Self::default(), holder)
    }

    /// Whether it reaches into namespaces in general, as far as the core kinds tell.
    pub fn spans_namespaces(&self) -> bool {
        self.0.iter().any(|grant| {
            grant.namespace.is_none()
                && ["configmaps", "pods", "secrets"]
                    .iter()
                    .any(|core| includes(&grant.resource, core))
        })
    }

    fn takeovers_beyond(&self, before: &Self, holder: &Holder<'_>) -> Vec<Takeover> {
        let gained = self.beyond(before);
        let takeover = |what, why, grants: Vec<&Grant>| {
            (!grants.is_empty()).then(|| Takeover { what, why, rights: listed(&grants) })
        };
        let of_power = |power: &Power| {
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

pub fn changes(before: &Rights, after: &Rights, holder: &Holder<'_>) -> Vec<Finding> {
    let subject = format!("The rights of {}", holder.name);
    let finding = |Takeover { what, rights, .. }| {
        let message =
            format!("it gains a way to take over the cluster, as it may {what}: {rights}");
        let finding = if holder.is_upgrade {
            Check::Takeover.block(&subject, format!("{message}. Stay on this version"))
        } else {
            Check::Takeover.warn(&subject, message)
        };
        finding.about(what)
    };
    let mut findings: Vec<Finding> =
        after.takeovers_beyond(before, holder).into_iter().map(finding).collect();
    let gained = after.beyond(before);
    for (verb, grants) in [("gains", gained), ("loses", before.beyond(after))] {
        if !grants.is_empty() && !before.0.is_empty() {
            findings.push(
                Check::Rights.warn(&subject, format!("it {verb} {}", listed(&grants))).about(verb),
            );
        }
    }
    findings
}

impl Power {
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

impl Grant {
    fn covers(&self, other: &Self) -> bool {
        includes(&self.verb, &other.verb)
            && includes(&self.resource, &other.resource)
            && includes(&self.group, &other.group)
            && self.reaches_as_far_as(other)
            && (self.name.is_none() || self.name == other.name)
    }

    fn reaches_as_far_as(&self, other: &Self) -> bool {
        (self.namespace.is_none() || self.namespace == other.namespace)
            && (self.name.is_none() || other.name.is_some())
    }
}

/// RBAC's matching: `*`, and `*/sub` for a subresource of anything.
fn includes(pattern: &str, word: &str) -> bool {
    pattern == ANY
        || pattern == word
        || pattern
            .strip_prefix(ANY)
            .is_some_and(|suffix| suffix.starts_with('/') && word.ends_with(suffix))
}

fn aggregates(role: &Object, part: &Object) -> bool {
    let labels = &part.body()["metadata"]["labels"];
    let meets = |term: &Value| {
        let value = labels[text(&term["key"])].as_str();
        let is_among = strings(&term["values"]).any(|listed| Some(listed) == value);
        match text(&term["operator"]) {
            "In" => is_among,
            "NotIn" => !is_among,
            operator => value.is_some() == (operator == "Exists"),
        }
    };
    let selects = |selector: &Value| {
        let mut required = selector["matchLabels"].as_object().into_iter().flatten();
        required.all(|(key, value)| labels[key] == *value)
            && items(&selector["matchExpressions"]).iter().all(meets)
    };
    part.id().is(kinds::CLUSTER_ROLE)
        && items(&role.body()["aggregationRule"]["clusterRoleSelectors"]).iter().any(selects)
}

fn expand(rule: &Value, namespace: Option<&String>) -> Vec<Grant> {
    let mut names: Vec<Option<String>> =
        strings(&rule["resourceNames"]).map(|name| Some(name.into())).collect();
    if names.is_empty() {
        names.push(None);
    }
    let mut grants = Vec::new();
    for group in strings(&rule["apiGroups"]) {
        for resource in strings(&rule["resources"]) {
            for verb in strings(&rule["verbs"]) {
                let grant = |name: &Option<String>| Grant {
                    namespace: namespace.cloned(),
                    group: group.into(),
                    resource: resource.into(),
                    name: name.clone(),
                    verb: verb.into(),
                };
                grants.extend(names.iter().map(grant));
            }
        }
    }
    grants
}

fn permissions(grants: &[&Grant]) -> Vec<Permission> {
    let permission = |same: &[&Grant]| {
        let Grant { namespace, group, resource, name, .. } = same[0];
        let (whole, part) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
        let name = name.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
        Permission {
            namespace: namespace.clone(),
            resource: format!("{}{part}{name}", format!("{whole}.{group}").trim_end_matches('.')),
            verbs: same.iter().map(|grant| grant.verb.clone()).collect(),
        }
    };
    grants
        .chunk_by(|a, b| {
            (&a.namespace, &a.group, &a.resource, &a.name)
                == (&b.namespace, &b.group, &b.resource, &b.name)
        })
        .map(permission)
        .collect()
}

/// Like `get/list on deployments.apps in team`.
fn listed(grants: &[&Grant]) -> String {
    some_of(permissions(grants).into_iter().map(|Permission { namespace, resource, verbs }| {
        format!(
            "{} on {resource} {}",
            verbs.join("/"),
            namespace.map_or("cluster-wide".into(), |name| format!("in {name}"))
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::Severity, testing::objects};

    /// `group resource verb [name]`, bound in a namespace or, for an empty one, cluster-wide.
    fn rights((namespace, rule): (&str, &str)) -> Rights {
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
        Rights::of(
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
            let holder = Holder {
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
