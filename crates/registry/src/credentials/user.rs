//! The logins of the user who runs a command: their files, and the helpers that those name.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use oplift_api::text::some_of;
use oplift_format::reference::Reference;

use super::{Credential, DockerConfig, InvalidDockerConfig, Lookup, docker_config::AuthEntry};

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("{}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Parse { path: PathBuf, cause: InvalidDockerConfig },
    #[error("{helper}, {cause}")]
    Helper { helper: String, cause: HelperError },
}

#[derive(Debug, thiserror::Error)]
pub enum HelperError {
    #[error("cannot be run: {0}")]
    Spawn(io::Error),
    #[error("did not answer in JSON")]
    InvalidOutput,
    #[error("failed ({0})")]
    Failed(ExitStatus),
}

pub(super) fn lookup(reference: &Reference) -> Result<Lookup, LookupError> {
    let files = user_files();
    for path in &files {
        if let Some(found) = from_user_file(path, reference)? {
            return Ok(found);
        }
    }
    Ok(Lookup::none(format_args!("none are in {}", some_of(files.iter().map(|it| it.display())))))
}

fn user_files() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let docker = variable("DOCKER_CONFIG").or_else(|| Some(env::home_dir()?.join(".docker")));
    let files = [
        variable("REGISTRY_AUTH_FILE"),
        docker.map(|directory| directory.join("config.json")),
        variable("XDG_RUNTIME_DIR").map(|directory| directory.join("containers/auth.json")),
    ];
    files.into_iter().flatten().collect()
}

fn from_user_file(path: &Path, reference: &Reference) -> Result<Option<Lookup>, LookupError> {
    let file = path.display();
    let config = match fs::read(path) {
        Ok(bytes) => DockerConfig::from_slice(&bytes)
            .map_err(|cause| LookupError::Parse { path: path.into(), cause })?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => return Err(LookupError::Read { path: path.into(), cause }),
    };
    let registry = reference.registry();
    if let Some(helper) = config.helper(registry) {
        let source = format!("docker-credential-{helper}, named in {file}");
        if let Some(credential) = run_helper(helper, registry)
            .map_err(|cause| LookupError::Helper { helper: source.clone(), cause })?
        {
            return Ok(Some(Lookup::found(vec![credential], source)));
        }
    }
    let stored = config.covering(&reference.repository());
    Ok((!stored.is_empty()).then(|| Lookup::found(stored, file)))
}

fn run_helper(helper: &str, registry: &str) -> Result<Option<Credential>, HelperError> {
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    let mut command = Command::new(format!("docker-credential-{helper}"));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped());
    let output = command.spawn().and_then(|mut child| {
        if let Some(mut input) = child.stdin.take() {
            // A helper with fixed credentials may exit without reading its input.
            let _ = io::Write::write_all(&mut input, server.as_bytes());
        }
        child.wait_with_output()
    });
    let output = output.map_err(HelperError::Spawn)?;
    if output.status.success() {
        let entry: AuthEntry =
            serde_json::from_slice(&output.stdout).map_err(|_| HelperError::InvalidOutput)?;
        Ok(entry.credential())
    } else if String::from_utf8_lossy(&output.stdout).contains("credentials not found") {
        Ok(None)
    } else {
        Err(HelperError::Failed(output.status))
    }
}
