//! Reads manifests from files, directories and standard input.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use oplift_format::{
    bundle,
    document::AliasBudget,
    files::{self, Files},
    limits,
    object::Object,
};

use super::console;

/// `flag` is the option that the paths were given to.
pub fn objects(paths: &[PathBuf], flag: &str) -> Result<Vec<Object>> {
    let (aliases, mut objects) = (AliasBudget::default(), Vec::new());
    for path in paths {
        let files = if path != "-" && path.is_dir() {
            in_directory(path, &format!("`{flag} -`"))?
        } else {
            vec![(console::input_name(path), console::read_input(path)?)]
        };
        let before = objects.len();
        for (name, content) in files {
            objects.extend(
                bundle::read_manifests(&name, &content, &aliases)?.into_iter().map(|it| it.object),
            );
        }
        // A pipeline whose earlier command has failed must not pass.
        ensure!(objects.len() > before, "{} has no manifests", console::input_name(path));
    }
    Ok(objects)
}

/// The name and content of each manifest file below a directory. `piped_to` says in an error how to
/// give standard input instead.
pub fn in_directory(directory: &Path, piped_to: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let (name, mut files) = (directory.display(), Vec::new());
    for (path, content) in read_tree(directory)? {
        let file = directory.join(&path);
        match (
            file.file_stem().and_then(|it| it.to_str()),
            file.extension().and_then(|it| it.to_str()),
        ) {
            (Some("kustomization" | "Kustomization"), _) => {
                bail!("{name} is for Kustomize; pipe `kubectl kustomize {name}` to {piped_to}")
            }
            (_, Some("yaml" | "yml" | "json")) => files.push((file.display().to_string(), content)),
            _ => console::warn(format_args!(
                "{} is skipped, because its name does not end in .yaml, .yml or .json",
                file.display()
            )),
        }
    }
    Ok(files)
}

pub fn read_tree(root: &Path) -> Result<Files, files::Error> {
    files::read(root, limits::BUNDLE, |name| !name.starts_with('.'))
}
