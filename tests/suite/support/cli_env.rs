//! Runs `oplift` in a temporary directory, isolated from the user's settings.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{CliRun, Widget};

pub const OPLIFT: &str = env!("CARGO_BIN_EXE_oplift");

pub trait TestEnv {
    fn dir(&self) -> &Path;

    /// The registry that `$R` stands for.
    fn host(&self) -> &str;

    fn bare_command(&self) -> Command;

    /// Words are split at spaces, except within single quotes.
    fn command(&self, line: &str) -> Command {
        let line = line.replace("$R", self.host());
        let pieces = line.split('\'').enumerate();
        let words = pieces.flat_map(|(at, piece)| {
            if at % 2 == 1 { vec![piece] } else { piece.split_whitespace().collect() }
        });
        let mut command = self.bare_command();
        command.args(words).current_dir(self.dir());
        for variable in ["OPLIFT_CACHE_DIR", "OPLIFT_NAMESPACE", "OPLIFT_LOG"] {
            command.env_remove(variable);
        }
        command
    }

    fn oplift(&self, line: &str) -> CliRun {
        self.oplift_with_input(line, "")
    }

    fn oplift_with_input(&self, line: &str, input: &str) -> CliRun {
        CliRun::execute(&mut self.command(line), input)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir().join(name)).unwrap()
    }

    /// Pushes a bundle's directory as `$R/<name>`, and returns its reference by digest.
    fn push(&self, directory: impl AsRef<Path>, name: &str) -> String {
        let line = format!("bundle push '{}' $R/{name} --plain-http", directory.as_ref().display());
        self.oplift(&line).ok().trim().into()
    }

    /// Builds a widget's bundle, and returns its directory.
    fn build(&self, widget: &Widget) -> PathBuf {
        let Widget { package, version, build_options, .. } = widget;
        let out = self.dir().join(format!("{package}-{version}"));
        let _ = fs::remove_dir_all(&out);
        let line = format!(
            "bundle build - --package {package} --version {version} --out '{}' {build_options}",
            out.display()
        );
        self.oplift_with_input(&line, &widget.manifests()).ok();
        out
    }

    /// Builds a widget and pushes it as `$R/<package>:<version>`.
    fn publish(&self, widget: &Widget) -> String {
        self.push(self.build(widget), &format!("{}:{}", widget.package, widget.version))
    }
}

/// A test environment without a cluster.
pub struct CliEnv {
    home: TempDir,
    host: String,
}

impl CliEnv {
    pub fn new() -> Self {
        // Nothing listens on port 1.
        Self::with_registry("127.0.0.1:1")
    }

    pub fn with_registry(registry: &str) -> Self {
        Self { home: tempfile::tempdir().unwrap(), host: registry.into() }
    }

    /// Puts Helm on the PATH.
    pub fn add_helm(&self) {
        let bin = self.dir().join("bin");
        fs::create_dir_all(&bin).unwrap();
        std::os::unix::fs::symlink(testbed::Program::Helm.path().unwrap(), bin.join("helm"))
            .unwrap();
    }
}

impl TestEnv for CliEnv {
    fn dir(&self) -> &Path {
        self.home.path()
    }

    fn host(&self) -> &str {
        &self.host
    }

    fn bare_command(&self) -> Command {
        let mut command = Command::new(OPLIFT);
        command
            .env_clear()
            .env("HOME", self.dir())
            .env("KUBECONFIG", self.dir().join("kubeconfig"));
        command.env("PATH", self.dir().join("bin"));
        command
    }
}
