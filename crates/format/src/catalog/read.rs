//! Parses a catalog's files into blobs, in parallel and without keeping the files in memory.
//!
//! One thread reads each file once and splits it into chunks. Worker threads parse the chunks and
//! apply the caller's `project` function to each blob. Only its results stay in memory.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    io::{self, Read},
    iter,
    num::NonZero,
    ops::Range,
    path::Path,
    rc::Rc,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use super::{
    blob::{Blob, InvalidBlob},
    tree::{FileId, FileIds, Tree},
};
use crate::{
    diagnostic::{Diagnostic, Location},
    document::{self, AliasBudget, Chunk, Document, FieldMask, Whole},
    files::{self, Files, Paths},
    limits,
    sync::lock,
};

const CHUNK_BYTES: usize = 64 << 10;
/// The single reader thread cannot keep more parsers than this busy.
const MAX_PARSER_THREADS: usize = 4;

/// A blob, or a value derived from it, with its location.
pub struct Located<T = Blob> {
    pub blob: T,
    pub location: Location,
    /// The blob's bytes in its decoded file.
    pub span: Range<usize>,
}

/// Lists the files of a catalog directory, excluding `.git`.
pub fn list_files(root: &Path) -> Result<Paths, files::Error> {
    files::list(root, limits::CATALOG, |name| name != ".git")
}

/// Reads the files of a catalog directory into memory, for rewriting or packing.
pub fn directory(root: &Path) -> Result<Files, files::Error> {
    files::read_all(list_files(root)?)
}

/// Parses every blob, failing on the first error.
pub fn all(files: &Files) -> Result<Vec<Located>, Diagnostic> {
    let mut blobs = Vec::new();
    let diagnostics = for_each(files, Whole, |blob| blob, |located| blobs.push(located));
    match diagnostics.into_iter().next() {
        Some(first) => Err(first),
        None => Ok(blobs),
    }
}

/// [`scan`] for files in memory, which cannot fail to be read.
pub fn for_each<T: Send + Clone>(
    files: &Files,
    mask: impl FieldMask,
    project: impl Fn(Blob) -> T + Sync,
    visit: impl FnMut(Located<T>),
) -> Vec<Diagnostic> {
    let Ok::<_, Infallible>(diagnostics) = scan(files, mask, project, visit);
    diagnostics
}

/// Calls `visit` with `project(blob)` for each blob, ordered by path and line, and returns the
/// parse errors. `project` runs in any order, and also on files that turn out to be hidden or
/// ignored.
pub fn scan<C: Tree, S: FieldMask, T: Send + Clone>(
    catalog: &C,
    _: S,
    project: impl Fn(Blob) -> T + Sync,
    mut visit: impl FnMut(Located<T>),
) -> Result<Vec<Diagnostic>, C::Error> {
    let parsed = Mutex::new(BTreeMap::new());
    let aliases = AliasBudget::default();
    let parse = |(file_id, sequence, chunk): Job| {
        let outcome = Parsed::new::<S>(chunk, &aliases, &project);
        lock(&parsed).insert((file_id, sequence), outcome);
    };
    let file_ids = with_workers(parse, |send| {
        let mut next = FileId::default();
        catalog.read(&mut |file| send_chunks(file, next.allocate(), send))
    })?;
    let mut diagnostics = Vec::new();
    for (path, chunks) in by_path(file_ids, std::mem::take(&mut *lock(&parsed))) {
        let mut chunks = Rc::unwrap_or_clone(chunks);
        if chunks.last().is_some_and(|last| last.error == Some(document::Error::Encoding)) {
            chunks.drain(..chunks.len() - 1);
        }
        for Parsed { blobs, error } in chunks {
            for (line, span, blob) in blobs {
                let location = Location::line(&path, line);
                match blob {
                    Ok(blob) => visit(Located { blob, location, span }),
                    Err(cause) => diagnostics.push(location.diagnostic(cause)),
                }
            }
            if let Some(error) = error {
                diagnostics.push(Location::file(&path).diagnostic(error));
                break;
            }
        }
    }
    Ok(diagnostics)
}

/// A file's id, a sequence number within the file, and the chunk or the error that ended the file.
type Job = (FileId, usize, Result<Chunk<'static>, document::Error>);

fn send_chunks(file: &mut dyn Read, file_id: FileId, send: &dyn Fn(Job)) -> io::Result<FileId> {
    let mut sequence = 0;
    let mut send = |chunk| {
        sequence += 1;
        send((file_id, sequence, chunk));
    };
    if let Err(not_text) = document::split(file, CHUNK_BYTES, |chunk| send(Ok(chunk)))? {
        send(Err(not_text));
    }
    Ok(file_id)
}

/// The blobs of one chunk, up to the first syntax or encoding error.
#[derive(Clone)]
struct Parsed<T> {
    /// Each with its line and its span.
    blobs: Vec<(usize, Range<usize>, Result<T, InvalidBlob>)>,
    error: Option<document::Error>,
}

impl<T> Parsed<T> {
    fn new<S: FieldMask>(
        chunk: Result<Chunk, document::Error>,
        aliases: &AliasBudget,
        project: impl Fn(Blob) -> T,
    ) -> Self {
        let mut blobs = Vec::new();
        let outcome = chunk.and_then(|chunk| {
            chunk.for_each::<S>(aliases, |Document { value, line, span }| {
                blobs.push((line, span, Blob::parse(value).map(&project)))
            })
        });
        Self { blobs, error: outcome.err() }
    }
}

/// Groups chunks by path, in order. Hard links share the same chunks.
fn by_path<T>(
    file_ids: FileIds,
    chunks: BTreeMap<(FileId, usize), T>,
) -> Vec<(String, Rc<Vec<T>>)> {
    let mut files: HashMap<FileId, Vec<T>> = HashMap::new();
    for ((file_id, _), chunk) in chunks {
        files.entry(file_id).or_default().push(chunk);
    }
    let files: HashMap<_, _> = files.into_iter().map(|(at, file)| (at, Rc::new(file))).collect();
    let file_of = |(path, file_id)| Some((path, files.get(&file_id)?.clone()));
    file_ids.into_iter().filter_map(file_of).collect()
}

/// Runs `work` on worker threads for each job that `produce` sends. Sending blocks while the queue
/// is full.
fn with_workers<J: Send, R>(work: impl Fn(J) + Sync, produce: impl FnOnce(&dyn Fn(J)) -> R) -> R {
    let count = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_PARSER_THREADS);
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(2 * count);
        for receiver in iter::repeat_n(Arc::new(Mutex::new(receiver)), count) {
            let jobs = iter::from_fn(move || lock(&receiver).recv().ok());
            let worker = thread::Builder::new().stack_size(limits::STACK_BYTES);
            worker.spawn_scoped(scope, || jobs.for_each(&work)).expect("a thread can be started");
        }
        // Sending fails only once every worker has panicked, which the scope passes on.
        produce(&move |job| drop(sender.send(job)))
    })
}
