//! Packages of Debian and its relatives, unpacked into the cache instead of installed.

use std::env;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{find_in, find_installed};
use crate::process::{Run, write_launcher};

const PROGRAM_DIRS: [&str; 5] = ["usr/bin", "usr/sbin", "bin", "sbin", "usr/lib/cni"];

/// Unpacks `package`, and those of its dependencies that the system lacks, under `root`.
pub(super) fn unpack(package: &str, root: &Path, state: &Path) -> Result<()> {
    let apt_get = find_installed("apt-get").context("this system has no apt-get")?;
    fs::create_dir_all(state.join("lists/partial"))?;
    let downloads = tempfile::tempdir_in(state)?;
    fs::create_dir(downloads.path().join("partial"))?;

    // The system's sources and proxies apply; its state and its hooks do not.
    let config = state.join("apt.conf");
    let settings = format!(
        r#"
Dir::State::lists "{state}/lists";
Dir::State::extended_states "{state}/extended_states";
Dir::Cache "{state}";
Dir::Cache::archives "{downloads}";
Dir::Log "{state}";
Debug::NoLocking "true";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"#,
        state = state.display(),
        downloads = downloads.path().display(),
    );
    fs::write(&config, settings)?;
    let apt = |args: &[&str]| Command::new(&apt_get).arg("-c").arg(&config).args(args).read();
    apt(&["update"])?;
    apt(&[
        "install",
        "--download-only",
        "--reinstall",
        "--no-install-recommends",
        "--yes",
        package,
    ])?;

    for entry in fs::read_dir(&downloads)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "deb") {
            let mut dpkg = Command::new("dpkg-deb");
            dpkg.arg("--extract").arg(file).arg(root).read()?;
        }
    }
    Ok(())
}

/// Writes into `bin` a script for each program that runs it with the libraries under `root`.
pub(super) fn write_launchers(programs: &[&str], root: &Path, bin: &Path) -> Result<()> {
    let triplet = format!("{}-linux-gnu", env::consts::ARCH);
    let libraries = ["usr/lib", "lib"].map(|dir| root.join(dir).join(&triplet));
    for program in programs {
        // The plain iptables names are links that only a real installation creates.
        let file = program.replace("iptables", "iptables-nft");
        let path = find_in(PROGRAM_DIRS.map(|dir| root.join(dir)), &file)
            .with_context(|| format!("the distribution's package has no {file}"))?;
        let mut command = Command::new(path);
        command
            .env("LD_LIBRARY_PATH", env::join_paths(&libraries)?)
            .env("XTABLES_LIBDIR", libraries[0].join("xtables"));
        write_launcher(&bin.join(program), &command)?;
    }
    Ok(())
}
