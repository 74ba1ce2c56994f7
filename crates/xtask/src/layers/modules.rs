//! Reads a crate's source, and finds what its modules define and refer to.

use std::collections::{BTreeMap, BTreeSet};
use std::{io, mem};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::Visit;
use syn::{Attribute, Item, ItemMod, UseTree};

/// Ends the resolution of an import that names itself, such as `use anyhow::{self}`.
const MAX_REEXPORTS: usize = 16;

type Segments = Vec<String>;
/// Reads a file by its path under `src/`.
type ReadFile<'a> = &'a dyn Fn(&str) -> io::Result<String>;

/// The modules of a library crate, without test code, by their path from the crate root.
pub struct ModuleTree(BTreeMap<Segments, Module>);

#[derive(Default)]
struct Module {
    /// The path behind each name that a `use` declares.
    imports: BTreeMap<String, Segments>,
    /// Every path that the module mentions, as written.
    paths: BTreeSet<Segments>,
    /// The structs, enums, traits and type aliases that it defines.
    types: BTreeSet<String>,
}

impl ModuleTree {
    pub fn parse(read: ReadFile) -> Result<Self> {
        let mut tree = Self(BTreeMap::new());
        let source = read("lib.rs").context("cannot read lib.rs")?;
        tree.add(&[], &syn::parse_file(&source).context("cannot parse lib.rs")?.items, read)?;
        Ok(tree)
    }

    fn add(&mut self, path: &[String], items: &[Item], read: ReadFile) -> Result<()> {
        let mut module = Module::default();
        for item in items {
            match item {
                Item::Mod(child) if is_test_only(&child.attrs) => {}
                Item::Mod(child) => self.add_child(path, child, read)?,
                Item::Use(import) if is_test_only(&import.attrs) => {}
                item => {
                    module.types.extend(type_name(item));
                    module.visit_item(item);
                }
            }
        }
        self.0.insert(path.to_vec(), module);
        Ok(())
    }

    fn add_child(&mut self, parent: &[String], child: &ItemMod, read: ReadFile) -> Result<()> {
        let path = [parent, &[child.ident.to_string()]].concat();
        if let Some((_, items)) = &child.content {
            return self.add(&path, items, read);
        }
        let stem = path.join("/");
        let source = read(&format!("{stem}.rs"))
            .or_else(|_| read(&format!("{stem}/mod.rs")))
            .with_context(|| format!("cannot read the module {stem}"))?;
        let file =
            syn::parse_file(&source).with_context(|| format!("cannot parse the module {stem}"))?;
        self.add(&path, &file.items, read)
    }

    /// Each type's name, with the path of its module.
    pub fn types(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().flat_map(|(path, module)| {
            module.types.iter().map(|name| (name.as_str(), path.join("::")))
        })
    }

    /// For each module, the siblings that it or one of its descendants refers to.
    pub fn sibling_dependencies(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut graph: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (from, module) in &self.0 {
            for to in module.paths.iter().filter_map(|path| self.resolve(from, path, 0)) {
                // If one module contains the other, their paths never differ.
                if let Some(level) = from.iter().zip(&to).position(|(a, b)| a != b) {
                    let siblings = graph.entry(from[..=level].join("::")).or_default();
                    siblings.insert(to[..=level].join("::"));
                }
            }
        }
        graph
    }

    /// The module that defines what `path` names in the module `from`, following re-exports.
    /// A name from another crate resolves to the module that imports it.
    fn resolve(&self, from: &[String], path: &[String], reexports: usize) -> Option<Segments> {
        let mut current = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => current.clear(),
                "self" => {}
                "super" => drop(current.pop()),
                name => {
                    let child = [&current[..], &[name.to_owned()]].concat();
                    if self.0.contains_key(&child) {
                        current = child;
                        continue;
                    }
                    let import = self.0.get(&current)?.imports.get(name);
                    return match import {
                        Some(import) if reexports < MAX_REEXPORTS => {
                            let expanded = [import, &path[index + 1..]].concat();
                            self.resolve(&current, &expanded, reexports + 1)
                        }
                        _ => Some(current),
                    };
                }
            }
        }
        Some(current)
    }
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_use(&extended(&path.ident), &path.tree),
            UseTree::Name(name) if name.ident == "self" => {
                self.add_import(prefix.last().cloned().unwrap_or_default(), prefix.to_vec());
            }
            UseTree::Name(name) => self.add_import(name.ident.to_string(), extended(&name.ident)),
            UseTree::Rename(alias) => {
                self.add_import(alias.rename.to_string(), extended(&alias.ident));
            }
            UseTree::Glob(_) => drop(self.paths.insert(prefix.to_vec())),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_use(prefix, tree)),
        }
    }

    fn add_import(&mut self, name: String, path: Segments) {
        self.paths.insert(path.clone());
        self.imports.insert(name, path);
    }

    /// The arguments of a macro have no fixed syntax, so this takes any `a::b` for a path.
    fn add_paths_in_tokens(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(ident) if colons == 2 => path.push(ident.to_string()),
                TokenTree::Ident(ident) => {
                    self.paths.insert(mem::replace(&mut path, vec![ident.to_string()]));
                }
                TokenTree::Group(group) => self.add_paths_in_tokens(group.stream()),
                _ => {}
            }
            colons = 0;
        }
        self.paths.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_use_tree(&mut self, tree: &UseTree) {
        self.add_use(&[], tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.visit_path(&invocation.path);
        self.add_paths_in_tokens(invocation.tokens.clone());
    }
}

fn type_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Struct(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return None,
    };
    Some(name.to_string())
}

/// Whether an item has `#[cfg(test)]` or `#[cfg(any(test, ...))]`.
fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| {
        let condition = list.tokens.to_string().replace(' ', "");
        list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("any(test,"))
    })
}
