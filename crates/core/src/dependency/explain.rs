//! Why a bundle's needs cannot be met, in a few sentences that end in a way out.

use std::slice;

use oplift_api::{Requirement, text::some_of};

use super::resolver::{Candidate, Resolver};

/// Beyond this, a chain of needs is not worth reading.
const DEEPEST: usize = 5;

/// Goes on from the bundle's name and version: "needs ...".
pub fn failure<'a>(market: &Resolver<'a>, root: &Candidate<'a>) -> String {
    let (cause, culprit) = needs(market, root, &root.contract.needs, 0);
    let declaration = culprit.and_then(Requirement::declaration).map(|field| {
        format!(". If it is provided by other means, say so in spec.dependencies with {field}")
    });
    format!("{cause}{}", declaration.unwrap_or_default())
}

/// The cause, and the need at the end of its chain.
fn needs<'a>(
    market: &Resolver<'a>,
    root: &Candidate<'a>,
    needs: &'a [Requirement],
    depth: usize,
) -> (String, Option<&'a Requirement>) {
    let Some(need) = needs.iter().find(|need| market.solve(root, slice::from_ref(need)).is_none())
    else {
        let open = needs.iter().filter(|need| !market.is_external(need));
        return (
            format!(
                "needs {}. Each can be had, but not all together, as a package or a CRD exists once in a cluster; choose another version",
                some_of(open)
            ),
            None,
        );
    };
    if let Some(what) = need.unsupported() {
        return (
            format!("has a dependency that oplift cannot evaluate: {what}; choose another version"),
            Some(need),
        );
    }
    match &market.candidates(root, need)[..] {
        [] => (format!("needs {need}, {}", absence(market, root, need)), Some(need)),
        [best, others @ ..] if depth < DEEPEST => {
            let (cause, culprit) = self::needs(market, root, best.open_needs(), depth + 1);
            let rest =
                if others.is_empty() { "" } else { "Nothing that has it can be installed: " };
            (format!("needs {need}. {rest}{} {} {cause}", best.package, best.version), culprit)
        }
        _ => (
            format!("needs {need}, whose own needs cannot be met; plan its install to see why"),
            Some(need),
        ),
    }
}

fn absence<'a>(market: &Resolver<'a>, root: &Candidate<'a>, need: &Requirement) -> String {
    let listed = market.listed(need);
    let is_meant = |package: &str| {
        matches!(need, Requirement::Package { name, .. } if name == package)
            || listed.iter().any(|candidate| candidate.package == package)
    };
    if let Some(other) = market.others.iter().find(|other| is_meant(other.package())) {
        let name = other.name();
        return match market.installed().find(|installed| installed.package == other.package()) {
            Some(installed) => format!(
                "but {} {} is installed; move Subscription {name} to a version that fits",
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
            let owner = market
                .installed()
                .chain([*root])
                .find(|there| there.contract.clashes_with(best.contract));
            format!(
                "but {} would bring a CRD that {} has; only one of them can be installed",
                best.package,
                owner.map_or("another", |owner| owner.package)
            )
        }
    }
}
