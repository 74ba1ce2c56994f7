//! Explains why a bundle's requirements cannot be met, and what the user can do.

use std::slice;

use oplift_api::{Requirement, text::some_of};

use super::{
    error::UnsatisfiableError,
    resolver::{Candidate, Resolver},
};

/// Longer chains of requirements are cut off to keep the message readable.
const MAX_DEPTH: usize = 5;

/// The explanation follows the bundle's name and version in a sentence: "needs ...".
pub fn failure<'a>(resolver: &Resolver<'a>, root: &Candidate<'a>) -> UnsatisfiableError {
    let (explanation, unmet) = explain_unmet(resolver, root, &root.dependencies.needs, 0);
    UnsatisfiableError { explanation, declaration: unmet.and_then(Requirement::declaration) }
}

/// Returns the explanation, and the requirement at the end of the chain.
fn explain_unmet<'a>(
    resolver: &Resolver<'a>,
    root: &Candidate<'a>,
    requirements: &'a [Requirement],
    depth: usize,
) -> (String, Option<&'a Requirement>) {
    let Some(requirement) = requirements
        .iter()
        .find(|requirement| resolver.solve(root, slice::from_ref(requirement)).is_none())
    else {
        let open = requirements.iter().filter(|requirement| !resolver.is_external(requirement));
        return (
            format!(
                "needs {}. These dependencies conflict with each other, because a package or a CRD can exist only once in a cluster; choose another version",
                some_of(open)
            ),
            None,
        );
    };
    if let Some(what) = requirement.unsupported() {
        return (
            format!("has a dependency that oplift cannot evaluate: {what}; choose another version"),
            Some(requirement),
        );
    }
    match &resolver.candidates(root, requirement)[..] {
        [] => (
            format!("needs {requirement}, {}", explain_no_candidate(resolver, root, requirement)),
            Some(requirement),
        ),
        [best, others @ ..] if depth < MAX_DEPTH => {
            let (cause, unmet) = explain_unmet(resolver, root, best.open_requirements(), depth + 1);
            let rest =
                if others.is_empty() { "" } else { "None of its providers can be installed: " };
            (format!("needs {requirement}. {rest}{} {} {cause}", best.package, best.version), unmet)
        }
        _ => (
            format!(
                "needs {requirement}, whose own dependencies cannot be met; plan its install to see why"
            ),
            Some(requirement),
        ),
    }
}

fn explain_no_candidate<'a>(
    resolver: &Resolver<'a>,
    root: &Candidate<'a>,
    requirement: &Requirement,
) -> String {
    let listed = resolver.listed(requirement);
    let is_relevant = |package: &str| {
        matches!(requirement, Requirement::Package { name, .. } if name == package)
            || listed.iter().any(|candidate| candidate.package == package)
    };
    if let Some(other) = resolver.others.iter().find(|other| is_relevant(other.package())) {
        let name = other.name();
        return match resolver.installed().find(|installed| installed.package == other.package()) {
            Some(installed) => format!(
                "but {} {} is installed; change Subscription {name} to a version that fits",
                installed.package, installed.version
            ),
            None if other.is_deleting() => {
                format!("but Subscription {name} is being deleted; wait for that to end")
            }
            None => {
                format!("which Subscription {name} does not allow; change its version or channel")
            }
        };
    }
    match listed.first() {
        None => "which no Catalog offers for this cluster; add one that does".into(),
        Some(only) if only.package == root.package => {
            format!("which only its own version {} has; choose that one", only.version)
        }
        Some(best) => {
            let owner = resolver
                .installed()
                .chain([*root])
                .find(|existing| existing.dependencies.clashes_with(best.dependencies));
            format!(
                "but {} would bring a CRD that {} has; only one of them can be installed",
                best.package,
                owner.map_or("another", |owner| owner.package)
            )
        }
    }
}
