//! Building this workspace's programs, also from inside `cargo test` or `cargo run`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::Run;

pub(crate) const STATIC_LINKING: &str = "-Ctarget-feature=+crt-static";

/// The top of the oplift checkout.
pub fn workspace_root() -> &'static Path {
    let manifest_dir = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest_dir.ancestors().nth(2).expect("the testbed is in crates/testbed")
}

/// `cargo`, in the workspace root.
pub fn command() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace_root());
    // An outer cargo describes the running package in these. Build scripts such as ring's watch
    // them, so passing them on would rebuild half the tree on every change of caller.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Builds a binary for this machine and returns its path.
pub fn build(binary: &str) -> Result<PathBuf> {
    // Any test brings in the features of dev-dependencies, so that `cargo test` shares this work too.
    build_with(build_command().arg("--test=testbed"), binary)
}

/// Builds a binary with a Cargo profile such as `release`.
pub fn build_with_profile(
    binary: &str,
    profile: &str,
    variables: &[(&str, &str)],
) -> Result<PathBuf> {
    build_with(build_command().args(["--profile", profile]).envs(variables.iter().copied()), binary)
}

/// Builds a statically linked binary, which runs in an otherwise empty image.
pub fn build_static(binary: &str, profile: &str, variables: &[(&str, &str)]) -> Result<PathBuf> {
    ensure!(
        cfg!(target_os = "linux"),
        "images need a Linux binary; on this system, build deploy/Containerfile instead"
    );
    let host = rustc().args(["--print", "host-tuple"]).read()?;
    let mut cargo = build_command();
    // Naming the target keeps the flag away from procedural macros, which cannot be static.
    cargo
        .args(["--profile", profile, "--target", host.trim()])
        .env("CARGO_ENCODED_RUSTFLAGS", STATIC_LINKING)
        .envs(variables.iter().copied());
    build_with(&mut cargo, binary)
}

pub(crate) fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
}

fn build_command() -> Command {
    let mut cargo = command();
    // Selecting the whole workspace gives every build the same features, so they share their work.
    cargo
        .args(["build", "--workspace", "--locked"])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit());
    cargo
}

fn build_with(cargo: &mut Command, binary: &str) -> Result<PathBuf> {
    let messages = cargo.arg(format!("--bin={binary}")).read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .find(|path| path.ends_with(binary))
        .with_context(|| format!("cargo built no {binary}"))
}
