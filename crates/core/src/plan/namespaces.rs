//! Leaves a watched or tenant namespace out of a plan while nothing can be created in it.
//!
//! Teams delete their namespaces without asking, and that must not stop the repair or the upgrade
//! of an operator that serves others too.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    Check, Class, Finding, ObjectId, Reason, SubscriptionSpec, conditions::StatusMessage, kinds,
    labels, text::some_of,
};
use oplift_format::object::{Live, Object};

use super::install::{Mode, Observed, PlanError, PlanInput};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    Terminating,
    Gone,
}

/// The namespaces that a plan leaves out, by name.
pub type MissingNamespaces = BTreeMap<String, Absence>;

/// The namespaces that have to be read. One that has all its objects needs no request.
pub fn in_doubt(
    spec: &SubscriptionSpec,
    desired: &[Object],
    live: &Live,
    input: PlanInput<'_>,
) -> BTreeSet<String> {
    let mut needed = Vec::new();
    if !spec.creates_namespace() {
        needed.extend(spec.tenants.iter().chain([&input.release.namespace]));
    }
    // A first install is refused instead, since the name is probably mistyped.
    let is_first = input.mode == Mode::Start && !input.is_installed;
    if !is_first {
        needed.extend(spec.watch_namespaces.iter().chain(&spec.tenants));
    }
    let is_in_doubt = |name: &&String| {
        let mut inside = desired.iter().map(Object::id).filter(|id| is_in(id, name)).peekable();
        inside.peek().is_none()
            || inside.any(|id| live.get(id).is_none_or(|it| it.deletion_timestamp.is_some()))
    };
    needed.into_iter().filter(is_in_doubt).cloned().collect()
}

/// Removes what belongs to the `absent` namespaces from the plan's input, and returns those that
/// it has left out. A tenant's objects outside its namespace are then pruned: its webhooks would
/// refuse the writes that the namespace's deletion waits for.
pub fn leave_out(
    mut absent: MissingNamespaces,
    spec: &SubscriptionSpec,
    desired: &mut Vec<Object>,
    observed: &mut Observed,
) -> Result<MissingNamespaces, PlanError> {
    let is_created =
        |name: &str| spec.creates_namespace() && desired.iter().any(|it| *it.id() == id_of(name));
    absent.retain(|name, absence| *absence == Absence::Terminating || !is_created(name));

    // Only a tenant's workloads can be done without, and only while another tenant is left.
    let has_other_tenant = spec.tenants.iter().any(|tenant| !absent.contains_key(tenant));
    let runs_in =
        |name: &str| desired.iter().any(|it| it.class() == Class::Workload && is_in(it.id(), name));
    if !has_other_tenant {
        for (name, absence) in absent.iter().filter(|(name, _)| runs_in(name)) {
            if *absence == Absence::Terminating {
                return Err(PlanError::Terminating(id_of(name).into()));
            } else if !spec.creates_namespace() {
                return Err(PlanError::NamespaceMissing(name.clone()));
            }
        }
        absent.retain(|name, _| !runs_in(name));
    }

    let is_left_out = |id: &ObjectId| absent.keys().any(|name| is_in(id, name));
    desired.retain(|object| {
        let tenant = object.body()["metadata"]["labels"][labels::TENANT].as_str();
        !is_left_out(object.id()) && tenant.is_none_or(|name| !absent.contains_key(name))
    });
    observed.live.retain(|id, _| !is_left_out(id));
    observed.owned.retain(|id| !is_left_out(id));
    Ok(absent)
}

pub fn findings(missing: &MissingNamespaces) -> impl Iterator<Item = Finding> {
    missing.iter().map(|(name, absence)| {
        let state = match absence {
            Absence::Terminating => "is being deleted",
            Absence::Gone => "does not exist",
        };
        Check::Skipped
            .warn(&id_of(name), format!("it {state}, so its objects are left out until it is back"))
    })
}

/// The message of the condition that reports them.
pub fn notice(missing: &MissingNamespaces, spec: &SubscriptionSpec) -> Option<StatusMessage> {
    let first = missing.keys().next()?;
    let advice = if !spec.tenants.is_empty() && !spec.creates_namespace() {
        format!(
            "run `kubectl create namespace {first}` once it is gone, or remove {first} from spec.tenants"
        )
    } else if !spec.tenants.is_empty() {
        format!(
            "oplift creates a tenant's namespace again once it is gone; to prevent that, remove {first} from spec.tenants"
        )
    } else if spec.watch_namespaces.iter().all(|name| missing.contains_key(name)) {
        // An empty list would mean all namespaces.
        format!(
            "run `kubectl create namespace {first}` once it is gone, or name another in spec.watchNamespaces"
        )
    } else {
        format!(
            "run `kubectl create namespace {first}` once it is gone, or remove {first} from spec.watchNamespaces"
        )
    };
    Some(Reason::NamespaceMissing.with_message(format!(
        "the operator does not serve Namespace {}, which is gone or being deleted; {advice}",
        some_of(missing.keys())
    )))
}

fn id_of(namespace: &str) -> ObjectId {
    ObjectId::new(kinds::NAMESPACE, None, namespace)
}

/// Whether it is the namespace, or an object in it.
fn is_in(id: &ObjectId, namespace: &str) -> bool {
    id.namespace.as_deref() == Some(namespace) || (id.is(kinds::NAMESPACE) && id.name == namespace)
}

#[cfg(test)]
mod tests {
    use oplift_api::json;
    use oplift_format::testing::{objects, yaml};

    use super::{Absence::*, *};

    /// The names of the objects that stay in the plan, or the error.
    fn planned(spec: &str, manifests: &[String], absent: &[(&str, Absence)]) -> String {
        let absent = absent.iter().map(|(name, absence)| ((*name).into(), *absence)).collect();
        let (spec, mut desired) =
            (json::typed(yaml(spec)).unwrap(), objects(&manifests.join("\n---\n")));
        match leave_out(absent, &spec, &mut desired, &mut Observed::default()) {
            Ok(_) => some_of(desired.iter().map(|it| &it.id().name)),
            Err(error) => error.to_string(),
        }
    }

    fn instance(name: &str) -> [String; 2] {
        [
            format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}"),
            format!(
                "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: in-{name}, namespace: {name}}}}}"
            ),
        ]
    }

    #[test]
    fn a_watched_namespace_is_left_out_unless_the_operator_runs_there() {
        let role = "{apiVersion: v1, kind: ConfigMap, metadata: {name: in-a, namespace: a}}";
        let (spec, all) =
            ("watchNamespaces: [a, home]", [&instance("home")[..], &[role.into()]].concat());
        assert_eq!(planned(spec, &all, &[("a", Gone)]), "home, in-home");
        assert_eq!(planned(spec, &all, &[("a", Terminating), ("home", Gone)]), "home, in-home");
        assert!(
            planned(spec, &all, &[("home", Terminating)]).starts_with("waiting for Namespace home")
        );
    }

    #[test]
    fn a_tenant_is_left_out_while_its_namespace_terminates_and_another_is_left() {
        let binding = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: of-b, labels: {oplift.dev/tenant: b}}}";
        let (spec, all) =
            ("tenants: [a, b]", [&instance("a")[..], &instance("b"), &[binding.into()]].concat());
        assert_eq!(planned(spec, &all, &[("b", Terminating)]), "a, in-a");
        assert_eq!(planned(spec, &all, &[("b", Gone)]), "a, in-a, b, in-b, of-b");
        let kept_away = "{tenants: [a, b], createNamespace: false}";
        assert_eq!(planned(kept_away, &all, &[("b", Gone)]), "a, in-a");
        let none = planned(kept_away, &all, &[("a", Gone), ("b", Gone)]);
        assert!(none.ends_with("run `kubectl create namespace a`"), "{none}");
        let both = [("a", Terminating), ("b", Terminating)];
        assert!(planned(spec, &all, &both).starts_with("waiting for Namespace a"));
    }
}
