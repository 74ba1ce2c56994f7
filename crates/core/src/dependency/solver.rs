//! Chooses providers with a SAT solver. This is the only file that uses resolvo.

use std::{collections::BTreeMap, fmt::Display};

use resolvo::{
    Candidates, Condition, ConditionId, DenseIndex, Dependencies, DependencyProvider, Interner,
    KnownDependencies, NameId, Problem, SolvableId, Solver, SolverCache, StringId, VersionSetId,
    VersionSetUnionId,
};

/// One version of one package. Options refer to each other by index.
#[derive(Debug, Clone, Default)]
pub struct SolverOption {
    pub package: usize,
    /// For each requirement, the options that meet it, best first.
    pub requirements: Vec<Vec<usize>>,
    pub clashes: Vec<usize>,
}

/// Chooses the first option and a minimal set of others that meets every requirement, with one
/// version per package.
pub fn solve(options: &[SolverOption]) -> Option<Vec<usize>> {
    let mut encoding =
        Encoding { options, sets: Vec::new(), unions: Vec::new(), dependencies: Vec::new() };
    for option in options {
        let dependencies = encoding.encode(option);
        encoding.dependencies.push(dependencies);
    }
    let root = encoding.set(options.first()?.package, vec![0]);
    let solved =
        Solver::new(encoding).solve(Problem::new().requirements(vec![root.into()])).ok()?;
    let mut chosen: Vec<usize> = solved.into_iter().map(DenseIndex::to_index).collect();
    chosen.sort_unstable();
    // A provider chosen for one requirement can be made redundant by one chosen later.
    while let Some(redundant) =
        chosen.iter().rposition(|option| *option != 0 && is_complete(options, &chosen, *option))
    {
        chosen.remove(redundant);
    }
    Some(chosen)
}

fn is_complete(options: &[SolverOption], chosen: &[usize], without: usize) -> bool {
    let is_met = |requirement: &Vec<usize>| {
        requirement.iter().any(|option| *option != without && chosen.contains(option))
    };
    chosen
        .iter()
        .filter(|option| **option != without)
        .all(|option| options[*option].requirements.iter().all(is_met))
}

struct Encoding<'a> {
    options: &'a [SolverOption],
    /// A package, and some of its options.
    sets: Vec<(usize, Vec<usize>)>,
    unions: Vec<Vec<VersionSetId>>,
    dependencies: Vec<Option<KnownDependencies>>,
}

impl Encoding<'_> {
    fn set(&mut self, package: usize, members: Vec<usize>) -> VersionSetId {
        self.sets.push((package, members));
        VersionSetId::from_index(self.sets.len() - 1)
    }

    /// `None` for an option with a requirement that nothing meets.
    fn encode(&mut self, option: &SolverOption) -> Option<KnownDependencies> {
        let options = self.options;
        let mut known = KnownDependencies::default();
        for requirement in &option.requirements {
            // A set for each run keeps the order of preference across packages.
            let runs =
                requirement.chunk_by(|a, b| options[*a].package == options[*b].package && a < b);
            let union: Vec<VersionSetId> =
                runs.map(|run| self.set(options[run[0]].package, run.into())).collect();
            union.first()?;
            self.unions.push(union);
            known.requirements.push(VersionSetUnionId::from_index(self.unions.len() - 1).into());
        }
        let mut rivals: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for other in &option.clashes {
            rivals.entry(options[*other].package).or_default().push(*other);
        }
        for (package, clashing) in rivals {
            let allowed =
                self.candidates_of(package).filter(|other| !clashing.contains(other)).collect();
            known.constrains.push(self.set(package, allowed));
        }
        Some(known)
    }

    fn candidates_of(&self, package: usize) -> impl Iterator<Item = usize> {
        (0..self.options.len()).filter(move |option| self.options[*option].package == package)
    }
}

/// Failures are explained in `explain`, so nothing here is ever shown.
impl Interner for Encoding<'_> {
    type NameId = NameId;
    type SolvableId = SolvableId;

    fn display_solvable(&self, solvable: SolvableId) -> impl Display + '_ {
        solvable.to_index()
    }

    fn display_name(&self, name: NameId) -> impl Display + '_ {
        name.to_index()
    }

    fn display_version_set(&self, set: VersionSetId) -> impl Display + '_ {
        set.to_index()
    }

    fn display_string(&self, string: StringId) -> impl Display + '_ {
        string.to_index()
    }

    fn version_set_name(&self, set: VersionSetId) -> NameId {
        NameId::from_index(self.sets[set.to_index()].0)
    }

    fn solvable_name(&self, solvable: SolvableId) -> NameId {
        NameId::from_index(self.options[solvable.to_index()].package)
    }

    fn version_sets_in_union(
        &self,
        union: VersionSetUnionId,
    ) -> impl Iterator<Item = VersionSetId> {
        self.unions[union.to_index()].iter().copied()
    }

    fn resolve_condition(&self, _: ConditionId) -> Condition {
        unreachable!("no requirement has a condition")
    }
}

impl DependencyProvider for Encoding<'_> {
    async fn filter_candidates(
        &self,
        candidates: &[SolvableId],
        set: VersionSetId,
        inverse: bool,
    ) -> Vec<SolvableId> {
        let members = &self.sets[set.to_index()].1;
        candidates
            .iter()
            .copied()
            .filter(|candidate| members.contains(&candidate.to_index()) != inverse)
            .collect()
    }

    async fn get_candidates(&self, name: NameId) -> Option<Candidates> {
        Some(Candidates {
            candidates: self.candidates_of(name.to_index()).map(SolvableId::from_index).collect(),
            ..Candidates::default()
        })
    }

    async fn sort_candidates(&self, _: &SolverCache<Self>, solvables: &mut [SolvableId]) {
        solvables.sort_by_key(|solvable| solvable.to_index());
    }

    async fn get_dependencies(&self, solvable: SolvableId) -> Dependencies {
        self.dependencies[solvable.to_index()]
            .clone()
            .map_or(Dependencies::Unknown(StringId(0)), Dependencies::Known)
    }
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    fn is_valid(options: &[SolverOption], chosen: &[usize]) -> bool {
        let fits = |a: &usize| {
            chosen.iter().all(|b| {
                a == b
                    || (options[*a].package != options[*b].package
                        && !options[*a].clashes.contains(b))
            })
        };
        chosen.contains(&0) && chosen.iter().all(fits) && is_complete(options, chosen, usize::MAX)
    }

    fn catalogs() -> impl Strategy<Value = Vec<SolverOption>> {
        let some = |most| {
            prop::collection::btree_set(0..9_usize, 0..most).prop_map(Vec::from_iter).prop_shuffle()
        };
        let option = (0..5_usize, prop::collection::vec(some(5), 0..3), some(2));
        prop::collection::vec(option, 9).prop_map(|options| {
            let is_other = |package: usize, other: &usize| options[*other].0 != package;
            let choice =
                |(package, requirements, clashes): &(usize, Vec<Vec<usize>>, Vec<usize>)| {
                    SolverOption {
                        package: *package,
                        requirements: requirements.clone(),
                        clashes: clashes
                            .iter()
                            .copied()
                            .filter(|other| is_other(*package, other))
                            .collect(),
                    }
                };
            options.iter().map(choice).collect()
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_agrees_with_brute_force(options in catalogs()) {
            let subset = |bits: u32| (0..options.len()).filter(|option| bits >> option & 1 == 1).collect::<Vec<_>>();
            let is_solvable = (0..1 << options.len()).any(|bits| is_valid(&options, &subset(bits)));
            let solved = solve(&options);
            prop_assert_eq!(solved.is_some(), is_solvable);
            prop_assert!(solved.is_none_or(|chosen| is_valid(&options, &chosen)));
        }
    }
}
