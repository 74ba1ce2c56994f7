//! Dry runs of objects that need something which the same plan writes first.
//!
//! Admission looks up what an object refers to, and a dry run stores nothing. So it refuses objects
//! that it will accept once the earlier steps have run.

use oplift_api::{ObjectId, json::Edit, kinds};
use oplift_format::object::{Object, rbac::bound_role};

use super::{Plan, Step};

/// What admission looks up for a Pod: its kind, and the Pod's fields that name or repeat it.
const POD_REFERENCES: [(&str, &[&str]); 3] = [
    ("ServiceAccount", &["serviceAccountName", "serviceAccount"]),
    ("PriorityClass", &["priorityClassName", "priority", "preemptionPolicy"]),
    ("RuntimeClass", &["runtimeClassName", "overhead"]),
];

/// The objects that a plan writes.
pub struct PlannedObjects<'a> {
    created: Vec<&'a ObjectId>,
    written: Vec<&'a ObjectId>,
}

impl<'a> PlannedObjects<'a> {
    pub fn from_plan(plan: &'a Plan) -> Self {
        let created = plan.steps.iter().filter(|step| matches!(step, Step::Create(_)));
        Self {
            created: created.filter_map(Step::written).map(Object::id).collect(),
            written: plan.writes().map(Object::id).collect(),
        }
    }

    /// Removes a Pod's references to what does not exist yet, so that the rest of it can be tried.
    pub fn omit_from(&self, object: &mut Object) {
        for (kind, fields) in POD_REFERENCES {
            if self.referred_to(object, kind, fields).is_some() {
                for field in fields {
                    object.body_mut().unset(&["spec", field]);
                }
            }
        }
    }

    /// The earlier write without which the server may have given this refusal.
    pub fn behind_refusal(
        &self,
        object: &Object,
        code: u16,
        message: &str,
    ) -> Option<&'a ObjectId> {
        let id = object.id();
        let role = bound_role(object);
        let find = |among: &[&'a ObjectId], test: &dyn Fn(&ObjectId) -> bool| {
            among.iter().copied().find(|other| *other != id && test(other))
        };
        let known = match code {
            403 if id.is(kinds::POD) => POD_REFERENCES
                .iter()
                .find_map(|(kind, fields)| self.referred_to(object, kind, fields))
                .or_else(|| find(&self.written, &|it| admits_pods(it, id))),
            404 => find(&self.created, &|it| Some(it) == role.as_ref()),
            _ => None,
        };
        known.or_else(|| find(&self.created, &|it| says_missing(message, it)))
    }

    fn referred_to(&self, pod: &Object, kind: &str, fields: &[&str]) -> Option<&'a ObjectId> {
        let name = fields.iter().find_map(|field| pod.body()["spec"][field].as_str())?;
        self.created.iter().copied().find(|it| {
            pod.id().is(kinds::POD)
                && (it.kind.as_str(), it.name.as_str()) == (kind, name)
                && kinds::is_built_in(it.group())
                && (it.namespace.is_none() || it.namespace == pod.id().namespace)
        })
    }
}

/// Whether an object has a say in which pods a namespace takes.
fn admits_pods(id: &ObjectId, pod: &ObjectId) -> bool {
    match (id.group(), id.kind.as_str()) {
        ("", "Namespace") => Some(&id.name) == pod.namespace.as_ref(),
        ("", "LimitRange" | "ResourceQuota") => id.namespace == pod.namespace,
        _ => false,
    }
}

/// A webhook has only its message to say what it lacks, as in `secrets "key" not found`.
fn says_missing(message: &str, id: &ObjectId) -> bool {
    let (message, kind) = (message.to_lowercase(), id.kind.to_lowercase());
    let words = || message.split(|c: char| c.is_whitespace() || "\"'/:,".contains(c));
    let is_kind = |word: &str| {
        let ending = word.split('.').next().and_then(|word| word.strip_prefix(&kind));
        matches!(ending, Some("" | "s" | "es"))
    };
    (message.contains("not found") || message.contains("does not exist"))
        && words().any(is_kind)
        && words().any(|word| word == id.name)
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::{objects, yaml};

    use super::*;

    fn creating(manifests: &str) -> Plan {
        Plan {
            steps: objects(manifests).into_iter().map(Step::Create).collect(),
            ..Plan::default()
        }
    }

    #[test]
    fn a_pod_is_tried_without_what_the_plan_creates_and_with_all_else() {
        let plan = creating(
            "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, namespace: elsewhere}}\n---
             {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: a}}",
        );
        let mut pod = objects(
            "{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: home},
              spec: {serviceAccountName: a, priorityClassName: a, priority: 1, runtimeClassName: a}}",
        );
        PlannedObjects::from_plan(&plan).omit_from(&mut pod[0]);
        assert_eq!(pod[0].body()["spec"], yaml("{serviceAccountName: a, runtimeClassName: a}"));
    }

    #[test]
    fn a_refusal_is_put_down_only_to_what_the_plan_creates() {
        let rbac = "apiVersion: rbac.authorization.k8s.io/v1";
        let plan = creating(&format!(
            "{{{rbac}, kind: Role, metadata: {{name: a, namespace: home}}}}\n---
             {{apiVersion: v1, kind: Service, metadata: {{name: a, namespace: home}}}}"
        ));
        let cause = |role: &str, code, message| {
            let binding = objects(&format!(
                "{{{rbac}, kind: RoleBinding, metadata: {{name: b, namespace: home}}, roleRef: {{kind: Role, name: {role}}}}}"
            ));
            PlannedObjects::from_plan(&plan)
                .behind_refusal(&binding[0], code, message)
                .map(|id| &*id.kind)
        };
        assert_eq!(cause("a", 404, ""), Some("Role"));
        assert_eq!(cause("other", 404, ""), None);
        assert_eq!(cause("a", 422, "Role a is invalid"), None);
        assert_eq!(cause("a", 400, r#"denied: services "a" not found"#), Some("Service"));
        assert_eq!(cause("a", 400, r#"denied: serviceaccount "a" not found"#), None);
    }
}
