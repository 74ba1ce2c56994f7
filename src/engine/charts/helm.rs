//! Runs the `helm` program, with no environment, credentials or files but those that it is given.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use oplift_api::{json, text, version::Version};
use oplift_format::{
    chart::Values,
    files::{self, Files},
    limits,
};
use oplift_registry::blocking;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    sync::{OnceCell, Semaphore},
};

use super::error::ChartError;

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MEMORY_LIMIT: u64 = 768 << 20;
const STDERR_LIMIT: u64 = 1 << 20;

/// Helm shares the controller's container, whose memory limit in `deploy/` allows for this many.
/// With fewer, templates that never end would more easily keep others waiting.
const MOST_AT_ONCE: usize = 4;
static RUNNING: Semaphore = Semaphore::const_new(MOST_AT_ONCE);

#[derive(Clone, Copy)]
pub struct HelmTemplate<'a> {
    /// The chart's name and version, for messages.
    pub chart: &'a str,
    pub archive: &'a [u8],
    pub release_name: &'a str,
    pub namespace: &'a str,
    pub values: &'a Values,
    pub is_upgrade: bool,
    pub skips_schema: bool,
}

/// The cluster that Helm renders for.
#[derive(Clone, Copy)]
pub enum RenderCluster<'a> {
    /// The URL of a proxy.
    Server(&'a str),
    /// None, with this version of Kubernetes or else Helm's own.
    Offline(Option<&'a Version>),
}

impl HelmTemplate<'_> {
    /// The rendered files. An error may quote values.
    ///
    /// With `--output-dir`, Helm does not look the rendered objects up in the cluster. So it renders
    /// kinds that are not served yet, and objects that exist already.
    pub async fn run(self, target: RenderCluster<'_>) -> Result<Files, ChartError> {
        let (server, target_flag) = match target {
            RenderCluster::Server(url) => (Some(url), Some("--dry-run=server".into())),
            RenderCluster::Offline(version) => {
                (None, version.map(|it| format!("--kube-version={it}")))
            }
        };
        // Without this flag, Helm 3 has `lookup` but not the cluster's capabilities. Helm 4 refuses it.
        let validates = server.is_some() && is_version_3().await?;
        let home = tempfile::tempdir()?;
        let kubeconfig = json!({
            "current-context": "oplift",
            "contexts": [{"name": "oplift", "context": {"cluster": "oplift"}}],
            "clusters": [{"name": "oplift", "cluster": {"server": server}}],
        });
        fs::write(home.path().join("kubeconfig"), kubeconfig.to_string())?;
        fs::write(home.path().join("chart.tgz"), self.archive)?;
        fs::create_dir(home.path().join("out"))?;

        let mut helm = command(home.path());
        helm.args(["template", "--include-crds", "--skip-tests"])
            .args(target_flag)
            .args(validates.then_some("--validate"))
            .args(self.skips_schema.then_some("--skip-schema-validation"))
            .args(["--kubeconfig=kubeconfig", "--output-dir=out", "--values=-", "--qps=1000"])
            .arg(format!("--namespace={}", self.namespace))
            .args(self.is_upgrade.then_some("--is-upgrade"))
            .args(self.values.integer_expressions().iter().map(|it| format!("--set={it}")))
            .args(["--", self.release_name, "./chart.tgz"]);
        let values = oplift_format::document::to_flow_yaml(&json::to_value(&self.values.tree));
        run(helm, self.chart, values.as_bytes()).await?;
        let output =
            blocking(move || files::read(&home.path().join("out"), limits::CHART, |_| true));
        output.await.map_err(|error| match error {
            files::Error::TooLarge { limit, .. } => {
                over_limit(self.chart, format!("{limit} of output"))
            }
            other => ChartError::Failed { chart: self.chart.into(), cause: other.to_string() },
        })
    }
}

/// Packages a chart's directory, with Helm's own handling of `.helmignore`, links and subcharts.
pub async fn package(directory: &Path) -> Result<Vec<u8>, ChartError> {
    let home = tempfile::tempdir()?;
    let mut helm = command(home.path());
    helm.args(["package", "--destination=out", "--"]).arg(std::path::absolute(directory)?);
    run(helm, &directory.display().to_string(), &[]).await?;
    let mut packaged = fs::read_dir(home.path().join("out"))?;
    let archive = packaged.next().unwrap_or_else(|| Err(std::io::ErrorKind::NotFound.into()))?;
    Ok(fs::read(archive.path())?)
}

/// The Helm that has run oplift as its plugin, or else the one on `PATH`.
pub fn program() -> PathBuf {
    let named = PathBuf::from(std::env::var_os("HELM_BIN").unwrap_or("helm".into()));
    // Helm is run in another directory.
    if named.components().count() > 1 {
        std::path::absolute(&named).unwrap_or(named)
    } else {
        named
    }
}

/// Whether this process runs no Helm at the moment.
pub(super) fn is_idle() -> bool {
    RUNNING.available_permits() == MOST_AT_ONCE
}

pub async fn is_version_3() -> Result<bool, ChartError> {
    static ANSWER: OnceCell<bool> = OnceCell::const_new();
    let ask = async || {
        let home = tempfile::tempdir()?;
        let mut helm = command(home.path());
        helm.args(["version", "--template={{.Version}}"])
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        Ok(helm.output().await.map_err(ChartError::NoHelm)?.stdout.starts_with(b"v3."))
    };
    ANSWER.get_or_try_init(ask).await.copied()
}

fn command(home: &Path) -> Command {
    let mut helm = Command::new(program());
    helm.env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs(["HOME", "TMPDIR"].map(|name| (name, home.as_os_str())))
        // Go collects garbage harder near this, so that only memory in use reaches the limit.
        .env("GOMEMLIMIT", (MEMORY_LIMIT / 2).to_string())
        .current_dir(home)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    helm
}

async fn run(mut helm: Command, chart: &str, input: &[u8]) -> Result<(), ChartError> {
    let _permit = RUNNING.acquire().await;
    let child = helm.spawn().map_err(ChartError::NoHelm)?;
    let (status, stderr) = tokio::time::timeout(TIME_LIMIT, finish(child, input))
        .await
        .map_err(|_| over_limit(chart, format!("{} seconds", TIME_LIMIT.as_secs())))??;
    if status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&stderr);
    match stderr.split_once("Error: ") {
        Some((_, error)) => {
            let lines = error
                .lines()
                .map(str::trim)
                .filter(|it| !it.is_empty() && !it.starts_with("Use --debug"));
            Err(ChartError::Failed {
                chart: chart.into(),
                cause: lines.collect::<Vec<_>>().join(" "),
            })
        }
        // Go's runtime ends the program when it is refused memory.
        None if stderr.contains("fatal error:") => {
            Err(over_limit(chart, format!("{} of memory", text::size(MEMORY_LIMIT))))
        }
        None => Err(ChartError::Failed {
            chart: chart.into(),
            cause: format!("it ended with {status}"),
        }),
    }
}

/// Helm renders nothing before it has read its input, and by then the limits apply.
async fn finish(mut child: Child, input: &[u8]) -> std::io::Result<(ExitStatus, Vec<u8>)> {
    limit_memory(&child)?;
    let (stdin, stderr) = (child.stdin.take(), child.stderr.take());
    let write = async {
        // If Helm has ended early, its own message says why.
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(input).await;
        }
    };
    let mut message = Vec::new();
    let read = async {
        let Some(mut stderr) = stderr else { return Ok(0) };
        (&mut stderr).take(STDERR_LIMIT).read_to_end(&mut message).await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await
    };
    tokio::join!(write, read).1?;
    Ok((child.wait().await?, message))
}

/// The output is bounded with it, since Helm holds all of that in memory before it writes.
#[cfg(target_os = "linux")]
fn limit_memory(child: &Child) -> std::io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let limit = Some(getrlimit(Resource::Data).maximum.unwrap_or(u64::MAX).min(MEMORY_LIMIT));
    if pid.is_some() {
        prlimit(pid, Resource::Data, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

/// Only Linux can set the limits of another process.
#[cfg(not(target_os = "linux"))]
fn limit_memory(_: &Child) -> std::io::Result<()> {
    Ok(())
}

fn over_limit(chart: &str, limit: String) -> ChartError {
    ChartError::OverLimit { chart: chart.into(), limit }
}
