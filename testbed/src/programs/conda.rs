//! Packages from conda-forge, through whichever of its clients is installed.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::find_installed;
use crate::process::Run;

/// Installs a package under `prefix`. The client's own files go to `state`, not the user's home.
pub(super) fn install(name: &str, version: &str, prefix: &Path, state: &Path) -> Result<()> {
    let client = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(find_installed)
        .context("none of micromamba, mamba and conda is on PATH")?;
    Command::new(client)
        .args(["create", "--yes", "--quiet"])
        .args(["--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .arg(format!("{name}={version}"))
        .env("MAMBA_ROOT_PREFIX", state)
        .env("CONDA_PKGS_DIRS", state.join("pkgs"))
        .env("MAMBA_REGISTER_ENVS", "false")
        .env("CONDA_REGISTER_ENVS", "false")
        .read()
        .map(drop)
}
