//! The programs that a cluster is made of, found on this machine or fetched into a cache.
//!
//! A fetched package lies in `<cache>/<name>-<version>/`: whatever its source delivered under
//! `files/`, and a link or launcher for each of its programs under `bin/`. `bin/` appears last and
//! atomically, so an interrupted fetch is simply done again.

mod conda;
mod debian;
mod download;
mod pins;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};

use crate::process::Run;
use download::Download;
pub(crate) use pins::SERVER;
pub use pins::{GO_ARCH, GO_OS, HELM_VERSION, Program};

/// Searched after PATH, which often lacks the first two and never has the CNI plugins.
const SYSTEM_DIRS: [&str; 5] =
    ["/usr/sbin", "/sbin", "/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];

/// Programs that are released and fetched together.
struct ProgramPackage {
    name: &'static str,
    version: &'static str,
    programs: &'static [&'static str],
    /// If set, an installed copy counts only when these arguments show the pinned minor version.
    version_args: Option<&'static [&'static str]>,
    /// In order of preference.
    sources: Vec<PackageSource>,
}

enum PackageSource {
    /// The conda-forge package of the same name and version.
    Conda,
    Maker(Vec<Download>),
    /// The distribution's package of this name, in whichever version it has.
    Debian(&'static str),
}

impl Program {
    /// Where the program is, fetching it first if this machine has no suitable copy.
    pub fn path(self) -> Result<PathBuf> {
        static KNOWN: Mutex<BTreeMap<Program, PathBuf>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(path) = known.get(&self) {
            return Ok(path.clone());
        }
        let path = self.package().provide(self.name(), &cache_dir()?)?;
        known.insert(self, path.clone());
        Ok(path)
    }

    /// Where the fetched copy is, whatever this machine has installed.
    pub(crate) fn pinned_path(self) -> Result<PathBuf> {
        let (package, cache) = (self.package(), cache_dir()?);
        package.fetch(&cache)?;
        Ok(package.home(&cache).join("bin").join(self.name()))
    }
}

/// Where fetched programs are kept. It is safe to delete.
pub fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home directory to cache programs in; set XDG_CACHE_HOME")?;
    Ok(base.join("oplift-testbed"))
}

/// A PATH on which every program, fetched already or later, is the copy that `path` gives.
pub(crate) fn search_path() -> Result<OsString> {
    let cache = cache_dir()?;
    let mut fetched =
        Program::ALL.map(|program| program.package().home(&cache).join("bin")).to_vec();
    fetched.dedup();
    Ok(env::join_paths(fetched.into_iter().chain(system_dirs()))?)
}

pub(crate) fn find_installed(name: &str) -> Option<PathBuf> {
    find_in(system_dirs(), name)
}

fn system_dirs() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|dir| dir.is_absolute())
        .chain(SYSTEM_DIRS.map(PathBuf::from))
        .collect()
}

fn find_in(dirs: impl IntoIterator<Item = PathBuf>, name: &str) -> Option<PathBuf> {
    dirs.into_iter().map(|dir| dir.join(name)).find(|path| path.is_file())
}

impl ProgramPackage {
    fn home(&self, cache: &Path) -> PathBuf {
        cache.join(format!("{}-{}", self.name, self.version))
    }

    fn provide(&self, program: &str, cache: &Path) -> Result<PathBuf> {
        let fetched = self.home(cache).join("bin").join(program);
        if !fetched.exists() {
            if let Some(installed) = find_installed(program).filter(|path| self.accepts(path)) {
                return Ok(installed);
            }
            self.fetch(cache)?;
        }
        Ok(fetched)
    }

    fn accepts(&self, installed: &Path) -> bool {
        let minor_version = self.version.trim_end_matches(|c| c != '.');
        self.version_args.is_none_or(|args| {
            // Some distributions of kubectl ask the current cluster for its version first.
            let mut probe = Command::new(installed);
            let answer = probe.args(args).env("KUBECONFIG", "/dev/null").read();
            answer.is_ok_and(|answer| answer.contains(minor_version))
        })
    }

    fn fetch(&self, cache: &Path) -> Result<()> {
        let Self { name, version, .. } = self;
        fs::create_dir_all(cache).with_context(|| {
            let cache = cache.display();
            format!("cannot create {cache}; set XDG_CACHE_HOME to a writable directory")
        })?;
        // One lock for all packages, as they share the package managers' state.
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;
        let home = self.home(cache);
        if home.join("bin").exists() {
            return Ok(());
        }

        eprintln!("Fetching {name} into {}", home.display());
        let mut failures = Vec::new();
        for source in &self.sources {
            match self.fetch_from(source, cache) {
                Ok(()) => return Ok(()),
                Err(error) => failures.push(format!("  {error:#}")),
            }
        }
        bail!(
            "cannot get {name} {version}; put {} on PATH, or fix one of these:\n{}",
            self.programs.join(", "),
            failures.join("\n")
        )
    }

    fn fetch_from(&self, source: &PackageSource, cache: &Path) -> Result<()> {
        let home = self.home(cache);
        if home.exists() {
            fs::remove_dir_all(&home)?;
        }
        let files = home.join("files");
        let bin = home.join("bin.partial");
        fs::create_dir_all(&bin)?;
        match source {
            PackageSource::Conda => {
                conda::install(self.name, self.version, &files, &cache.join("conda"))?;
                self.link_programs(&files.join("bin"), &bin)?;
            }
            PackageSource::Maker(downloads) => {
                for download in downloads {
                    download.fetch(self.programs, &files)?;
                }
                self.link_programs(&files, &bin)?;
            }
            PackageSource::Debian(package) => {
                debian::unpack(package, &files, &cache.join("apt"))?;
                debian::write_launchers(self.programs, &files, &bin)?;
            }
        }
        Ok(fs::rename(bin, home.join("bin"))?)
    }

    fn link_programs(&self, from: &Path, bin: &Path) -> Result<()> {
        for program in self.programs {
            let target = from.join(program);
            ensure!(target.is_file(), "the package has no {program}");
            symlink(target, bin.join(program))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
