//! Checks the structure of the product: no I/O crates below the logic, no module cycles, and no type
//! name with two meanings.

mod cycles;
mod modules;
mod type_names;

use std::fs;

use anyhow::{Result, ensure};
use testbed::process::Run;
use testbed::{cargo, workspace_root};

use modules::ModuleTree;
use type_names::TypeNames;

const PURE_CRATES: [&str; 3] = ["oplift-api", "oplift-format", "oplift-core"];
const IO_CRATES: [&str; 5] = ["kube-client", "reqwest", "hyper", "clap", "tokio"];
const PRODUCT_SOURCES: [&str; 5] =
    ["src", "crates/api/src", "crates/format/src", "crates/registry/src", "crates/core/src"];

pub fn run() -> Result<()> {
    let mut violations = Vec::new();
    for package in PURE_CRATES {
        let tree = cargo::command()
            .args(["tree", "--locked", "--edges=normal", "--prefix=none", "--package", package])
            .read()?;
        for dependency in io_crates_in(&tree) {
            violations.push(format!(
                "{package} depends on {dependency}; see `cargo tree -p {package} -e normal -i {dependency}`"
            ));
        }
    }
    let mut type_names = TypeNames::default();
    for directory in PRODUCT_SOURCES {
        let root = workspace_root().join(directory);
        let tree = ModuleTree::parse(&|file| fs::read_to_string(root.join(file)))?;
        for cycle in cycles::find(&tree.sibling_dependencies()) {
            violations.push(format!("{directory}: modules form a cycle: {}", cycle.join(" -> ")));
        }
        type_names.add(directory, &tree);
    }
    violations.extend(type_names.clashes());
    ensure!(violations.is_empty(), "the structure is broken:\n{}", violations.join("\n"));
    Ok(())
}

fn io_crates_in(cargo_tree: &str) -> Vec<&'static str> {
    let is_listed =
        |name: &&str| cargo_tree.lines().any(|line| line.split(' ').next() == Some(name));
    IO_CRATES.into_iter().filter(is_listed).collect()
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use super::*;

    fn cycles_in(files: &[(&str, &str)]) -> Vec<String> {
        let read = |path: &str| match files.iter().find(|(name, _)| *name == path) {
            Some((_, source)) => Ok((*source).to_owned()),
            None => Err(ErrorKind::NotFound.into()),
        };
        let dependencies = ModuleTree::parse(&read).unwrap().sibling_dependencies();
        cycles::find(&dependencies).iter().map(|cycle| cycle.join(" -> ")).collect()
    }

    #[test]
    fn an_indirect_cycle_is_found_through_imports_paths_and_macros() {
        let files = [
            ("lib.rs", "mod a; mod b; mod c;"),
            ("a.rs", "use crate::{b::{inner::Thing as Other}};"),
            ("b/mod.rs", "pub mod inner;"),
            ("b/inner.rs", "fn f() { super::super::c::g(); }"),
            ("c.rs", "fn g() { json!({\"x\": crate::a::X}); }"),
        ];
        assert_eq!(cycles_in(&files), ["a -> b -> c -> a"]);
    }

    #[test]
    fn a_reexport_does_not_hide_a_nested_cycle() {
        let source = "mod p { pub use a::A; mod a { use super::b::B; } mod b { use super::A; } }";
        assert_eq!(cycles_in(&[("lib.rs", source)]), ["p::a -> p::b -> p::a"]);
    }

    #[test]
    fn parents_tests_and_other_crates_form_no_cycle() {
        let source = "
            pub use a::A;
            struct Shared;
            #[cfg(test)] mod tests;
            mod a { use crate::{Shared, b::B}; }
            mod b { use super::Shared; use other::a::A; #[cfg(test)] mod tests { use crate::a::A; } }";
        assert_eq!(cycles_in(&[("lib.rs", source)]), [""; 0]);
    }

    #[test]
    fn io_crates_are_matched_by_their_whole_name() {
        assert_eq!(
            io_crates_in("kube-core v5.3.0\nhyperloglog v1.0.0\ntokio v1.0.0 (*)"),
            ["tokio"]
        );
    }
}
