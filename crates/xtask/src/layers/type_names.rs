//! Finds the type names that the product defines more than once.

use std::collections::BTreeMap;

use super::modules::ModuleTree;

/// By convention, these are read together with the name of their module.
const QUALIFIED: [&str; 3] = ["Args", "Command", "Error"];
/// The types of OLM's API keep OLM's names.
const OLM_API: (&str, &str) = ("crates/api/src", "olm::");

/// Where each name is defined.
#[derive(Default)]
pub struct TypeNames(BTreeMap<String, Vec<String>>);

impl TypeNames {
    pub fn add(&mut self, directory: &str, tree: &ModuleTree) {
        for (name, module) in tree.types() {
            let is_olms = directory == OLM_API.0 && module.starts_with(OLM_API.1);
            if !is_olms && !QUALIFIED.contains(&name) {
                self.0.entry(name.into()).or_default().push(format!("{module} of {directory}"));
            }
        }
    }

    pub fn clashes(&self) -> impl Iterator<Item = String> {
        let repeated = self.0.iter().filter(|(_, places)| places.len() > 1);
        repeated.map(|(name, places)| {
            format!("{name} is defined in {}; give each its own name", places.join(" and in "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_clashes_across_crates_unless_it_is_conventional_or_in_a_test() {
        let mut names = TypeNames::default();
        for (directory, source) in [
            ("a", "mod x { struct Plan; struct Error; struct Step; }"),
            ("b", "mod y { enum Plan {} struct Error; } #[cfg(test)] mod tests { struct Step; }"),
        ] {
            names.add(directory, &ModuleTree::parse(&|_| Ok(source.into())).unwrap());
        }
        assert_eq!(
            names.clashes().collect::<Vec<_>>(),
            ["Plan is defined in x of a and in y of b; give each its own name"]
        );
    }
}
