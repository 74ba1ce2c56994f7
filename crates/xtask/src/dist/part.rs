//! What needs a binary for one platform: its archive, its image, and the manifests that it prints.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use testbed::image::{Image, gzip, tar_header};
use testbed::process::Run;
use testbed::{cargo, workspace_root};

use super::{Args, Platform};

pub(super) const IMAGE_LAYOUT: &str = "image";
pub(super) const MANIFEST: &str = "oplift.yaml";
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "oplift.bash"), ("fish", "oplift.fish"), ("zsh", "_oplift")];

pub(super) fn build(args: &Args) -> Result<()> {
    let (platform, image) = (Platform::HOST, args.tagged_image());
    let is_linux = platform.os == "linux";
    // macOS has no static system libraries.
    let build = if is_linux { cargo::build_static } else { cargo::build_with_profile };
    let binary = build("oplift", &args.profile, &[("OPLIFT_DEFAULT_IMAGE", &image)])?;

    let directory = args.part(platform);
    fs::create_dir_all(&directory)?;
    fs::write(directory.join(platform.archive()), archive(&binary)?)?;
    let manifest =
        Command::new(&binary).args(["setup", "--dry-run", "--output=yaml"]).env_clear().read()?;
    fs::write(directory.join(MANIFEST), manifest)?;
    if is_linux {
        let image = Image::from_binary(&binary)?.with_ca_roots()?.with_helm()?;
        image.write_layout(&directory.join(IMAGE_LAYOUT))?;
    }
    Ok(())
}

/// The same binary gives the same bytes.
fn archive(binary: &Path) -> Result<Vec<u8>> {
    let mut files = vec![
        ("oplift".to_owned(), 0o755, fs::read(binary)?),
        ("LICENSE".to_owned(), 0o644, fs::read(workspace_root().join("LICENSE"))?),
    ];
    for (shell, name) in COMPLETIONS {
        let script = Command::new(binary).args(["completions", shell]).read()?;
        files.push((format!("completions/{name}"), 0o644, script.into()));
    }
    let mut archive = tar::Builder::new(Vec::new());
    for (path, mode, content) in files {
        archive.append_data(&mut tar_header(mode, content.len()), path, &content[..])?;
    }
    gzip(&archive.into_inner()?)
}
