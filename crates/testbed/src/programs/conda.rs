//! Packages from conda-forge, through whichever of its clients is installed.

use std::env;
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
    let mut command = Command::new(client);
    // Clients record each environment in the home directory, so they get another one, and are
    // pointed back at the user's settings for proxies and mirrors.
    let settings = env::home_dir().map(|home| home.join(".condarc"));
    if let Some(settings) = settings.filter(|file| file.exists()) {
        command.env("CONDARC", env::var_os("CONDARC").unwrap_or(settings.into()));
    }
    command
        .args(["create", "--yes", "--quiet"])
        .args(["--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .arg(format!("{name}={version}"))
        .env("HOME", state)
        .env("MAMBA_ROOT_PREFIX", state)
        .env("CONDA_PKGS_DIRS", state.join("pkgs"))
        .read()
        .map(drop)
}
