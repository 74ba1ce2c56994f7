//! An HTTP chart repository on a loopback port.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const INDEX: &str = "/index.yaml";

/// Serves charts with a generated index, and any other files, until it is dropped.
#[derive(Debug)]
pub struct ChartRepository {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

/// A request that a [`ChartRepository`] has answered.
#[derive(Clone, Debug)]
pub struct ChartRequest {
    /// The path, with its query.
    pub target: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    /// The status of the answer.
    pub status: u16,
}

#[derive(Debug, Default)]
struct State {
    entries: BTreeMap<String, Vec<Value>>,
    /// Each path's ETag and content.
    files: BTreeMap<String, (String, Arc<[u8]>)>,
    redirects: BTreeMap<String, String>,
    authorization: Option<String>,
    requests: Vec<ChartRequest>,
}

impl ChartRepository {
    /// Starts a repository that has no index yet.
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let repository = Self { address: listener.local_addr()?, state: Arc::default() };
        let state = Arc::downgrade(&repository.state);
        thread::spawn(move || serve(&listener, &state));
        Ok(repository)
    }

    /// The archive of a chart without templates.
    pub fn empty_chart(name: &str, version: &str) -> Result<Vec<u8>> {
        let fields = json!({"apiVersion": "v2", "name": name, "version": version}).to_string();
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(fields.len() as u64);
        builder.append_data(&mut header, format!("{name}/Chart.yaml"), fields.as_bytes())?;
        Ok(builder.into_inner()?.finish()?)
    }

    /// As for `helm repo add`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Serves an archive as `/NAME-VERSION.tgz`, and lists it in the index with its digest.
    pub fn add(&self, name: &str, version: &str, archive: Vec<u8>) {
        let file = format!("{name}-{version}.tgz");
        let digest = hex::encode(Sha256::digest(&archive));
        self.put(&format!("/{file}"), archive);
        self.list(json!({"name": name, "version": version, "urls": [file], "digest": digest}));
    }

    /// Adds an entry to the index, or replaces the one with its name and version.
    pub fn list(&self, entry: Value) {
        let mut state = lock(&self.state);
        let name = entry["name"].as_str().unwrap_or_default();
        let versions = state.entries.entry(name.into()).or_default();
        versions.retain(|listed| listed["version"] != entry["version"]);
        versions.push(entry);
        let index = json!({"apiVersion": "v1", "entries": state.entries});
        drop(state);
        self.put(INDEX, index.to_string());
    }

    /// Serves a file, which may replace the index or an archive.
    pub fn put(&self, path: &str, content: impl Into<Vec<u8>>) {
        let content = content.into();
        let etag = format!("\"{}\"", hex::encode(Sha256::digest(&content)));
        lock(&self.state).files.insert(path.into(), (etag, content.into()));
    }

    /// Answers a path with a redirect.
    pub fn redirect(&self, path: &str, location: &str) {
        lock(&self.state).redirects.insert(path.into(), location.into());
    }

    /// Refuses every request without this login.
    pub fn require_login(&self, username: &str, password: &str) {
        let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
        lock(&self.state).authorization = Some(format!("Basic {encoded}"));
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<ChartRequest> {
        std::mem::take(&mut lock(&self.state).requests)
    }
}

impl Drop for ChartRepository {
    fn drop(&mut self) {
        // The server's thread ends at the first connection after its state is gone.
        self.state = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn serve(listener: &TcpListener, state: &Weak<Mutex<State>>) {
    for stream in listener.incoming().flatten() {
        let Some(state) = state.upgrade() else { return };
        thread::spawn(move || answer(&stream, &state));
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let Some(target) = lines.next().and_then(|line| line.split(' ').nth(1).map(String::from))
    else {
        return Ok(());
    };
    let header = |line: String| line.split_once(": ").map(|it| (it.0.to_lowercase(), it.1.into()));
    let headers: BTreeMap<String, String> = lines.map_while(header).collect();
    let path = target.split('?').next().unwrap_or_default();

    let mut state = lock(state);
    let is_denied = state.authorization.is_some()
        && headers.get("authorization") != state.authorization.as_ref();
    let (status, header, body) = match (state.redirects.get(path), state.files.get(path)) {
        _ if is_denied => (401, "www-authenticate: Basic".into(), Arc::default()),
        (Some(location), _) => (302, format!("location: {location}"), Arc::default()),
        (None, Some((etag, _))) if headers.get("if-none-match") == Some(etag) => {
            (304, format!("etag: {etag}"), Arc::default())
        }
        (None, Some((etag, content))) => (200, format!("etag: {etag}"), content.clone()),
        (None, None) => (404, "content-type: text/plain".into(), Arc::default()),
    };
    state.requests.push(ChartRequest { target, headers, status });
    drop(state);
    let length = body.len();
    let head = format!("{header}\r\ncontent-length: {length}\r\nconnection: close");
    stream.write_all(format!("HTTP/1.1 {status} Status\r\n{head}\r\n\r\n").as_bytes())?;
    stream.write_all(&body)
}
