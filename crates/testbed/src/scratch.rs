//! A temporary directory that goes away even if its owner is killed.
//!
//! `Drop` does not run after SIGKILL, Ctrl-C or for a `static`, so the removal is left to a
//! cleanup process. It waits for the end of a pipe, which the kernel closes whatever happens.

use std::fs::{self, Permissions};
use std::io::{self, PipeWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};

/// An owner that was killed may have left a `kubectl` running, which can create
/// its cache directory anew: hence the second sweep.
const CLEANUP_SCRIPT: &str = r#"
goodbye=$(cat)
[ ! -f "$1/cleanup.sh" ] || (cd "$1" && sh cleanup.sh)
rm -rf "$1" && [ -n "$goodbye" ] && exit
sleep 1
rm -rf "$1"
"#;

#[derive(Debug)]
pub(crate) struct Scratch {
    path: PathBuf,
    // Fields drop in order: the pipe must close before the cleanup process is waited for.
    lease: PipeWriter,
    _janitor: CleanupProcess,
}

impl Scratch {
    pub fn new() -> Result<Arc<Self>> {
        let dir = tempfile::Builder::new()
            .prefix("oplift-testbed-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot create a temporary directory; check TMPDIR")?;
        let (leases, lease) = io::pipe()?;
        let cleanup = Command::new("sh")
            .args(["-c", CLEANUP_SCRIPT, "cleanup"])
            .arg(dir.path())
            .stdin(leases)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of the Ctrl-C that ends the owner.
            .process_group(0)
            .spawn()
            .context("cannot start sh")?;
        Ok(Arc::new(Self { path: dir.keep(), lease, _janitor: CleanupProcess(cleanup) }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file, creating its directory, and returns its full path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.path))?;
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// A handle that keeps the directory in place while any process has it open.
    pub fn lease(&self) -> Result<PipeWriter> {
        Ok(self.lease.try_clone()?)
    }

    /// Sets a shell script to run in the directory just before its removal.
    pub fn before_removal(&self, script: &str) -> Result<()> {
        self.write("cleanup.sh", script).map(drop)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = writeln!(self.lease, "goodbye");
    }
}

#[derive(Debug)]
struct CleanupProcess(Child);

impl Drop for CleanupProcess {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
