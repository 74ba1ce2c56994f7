//! From a catalog's files to its blobs, on several threads and without holding the files.
//!
//! One thread reads each file once and cuts it into pieces. The others parse the pieces and boil
//! each blob down to what the caller wants of it, which is all that stays in memory.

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
    blob::Blob,
    tree::{FileId, FileIds, Tree},
};
use crate::{
    diagnostic::{Diagnostic, Location},
    document::{self, Document, FieldMask, Piece, Whole},
    files::{self, Files, Paths},
    limits,
    sync::lock,
};

const PIECE_BYTES: usize = 64 << 10;
/// Past this, the one thread that reads cannot keep them busy.
const MOST_PARSERS: usize = 4;

/// A blob, or what was made of it.
pub struct Located<T = Blob> {
    pub blob: T,
    pub place: Location,
    /// The blob's bytes in its decoded file.
    pub span: Range<usize>,
}

/// A catalog directory's files. A repository's own `.git` is never content.
pub fn listing(root: &Path) -> Result<Paths, files::Error> {
    files::list(root, limits::CATALOG, |name| name != ".git")
}

/// The same with their content, for rewriting or packing them.
pub fn directory(root: &Path) -> Result<Files, files::Error> {
    files::read_all(listing(root)?)
}

/// Every blob, or the first thing that could not be read.
pub fn all(files: &Files) -> Result<Vec<Located>, Diagnostic> {
    let mut blobs = Vec::new();
    let problems = for_each(files, Whole, |blob| blob, |located| blobs.push(located));
    problems.into_iter().next().map_or(Ok(blobs), Err)
}

/// [`scan`] for files in memory, which cannot fail to be read.
pub fn for_each<T: Send + Clone>(
    files: &Files,
    sieve: impl FieldMask,
    boil_down: impl Fn(Blob) -> T + Sync,
    visit: impl FnMut(Located<T>),
) -> Vec<Diagnostic> {
    let Ok::<_, Infallible>(problems) = scan(files, sieve, boil_down, visit);
    problems
}

/// Visits what `boil_down` makes of each blob, by path and line, and returns what could not be
/// parsed. `boil_down` runs in any order, and also on files that turn out to be hidden or ignored.
pub fn scan<C: Tree, S: FieldMask, T: Send + Clone>(
    catalog: &C,
    _: S,
    boil_down: impl Fn(Blob) -> T + Sync,
    mut visit: impl FnMut(Located<T>),
) -> Result<Vec<Diagnostic>, C::Error> {
    let parsed = Mutex::new(BTreeMap::new());
    let parse = |(ticket, order, piece): Job| {
        let outcome = Parsed::new::<S>(piece, &boil_down);
        lock(&parsed).insert((ticket, order), outcome);
    };
    let tickets = with_workers(parse, |send| {
        let mut next = FileId::default();
        catalog.read(&mut |file| cut(file, next.draw(), send))
    })?;
    let mut problems = Vec::new();
    for (path, pieces) in by_path(tickets, std::mem::take(&mut *lock(&parsed))) {
        let mut pieces = Rc::unwrap_or_clone(pieces);
        if pieces.last().is_some_and(|last| last.fault == Some(document::Error::Encoding)) {
            pieces.drain(..pieces.len() - 1);
        }
        for Parsed { blobs, fault } in pieces {
            for (line, span, blob) in blobs {
                let place = Location::line(&path, line);
                match blob {
                    Ok(blob) => visit(Located { blob, place, span }),
                    Err(cause) => problems.push(place.problem(cause)),
                }
            }
            if let Some(fault) = fault {
                problems.push(Location::file(&path).problem(fault));
                break;
            }
        }
    }
    Ok(problems)
}

/// A piece, with its file and its number there. In place of the last may stand why there is none.
type Job = (FileId, usize, Result<Piece<'static>, document::Error>);

fn cut(file: &mut dyn Read, ticket: FileId, send: &dyn Fn(Job)) -> io::Result<FileId> {
    let mut order = 0;
    let mut send = |piece| {
        order += 1;
        send((ticket, order, piece));
    };
    if let Err(not_text) = document::cut(file, PIECE_BYTES, |piece| send(Ok(piece)))? {
        send(Err(not_text));
    }
    Ok(ticket)
}

/// What a piece held, up to the fault that ends its file.
#[derive(Clone)]
struct Parsed<T> {
    /// Each with its line and its span.
    blobs: Vec<(usize, Range<usize>, Result<T, String>)>,
    fault: Option<document::Error>,
}

impl<T> Parsed<T> {
    fn new<S: FieldMask>(
        piece: Result<Piece, document::Error>,
        boil_down: impl Fn(Blob) -> T,
    ) -> Self {
        let mut blobs = Vec::new();
        let outcome = piece.and_then(|piece| {
            piece.for_each::<S>(|Document { value, line, span }| {
                blobs.push((line, span, Blob::parse(value).map(&boil_down)))
            })
        });
        Self { blobs, fault: outcome.err() }
    }
}

/// Each path's pieces in order. Hard links share theirs.
fn by_path<T>(tickets: FileIds, pieces: BTreeMap<(FileId, usize), T>) -> Vec<(String, Rc<Vec<T>>)> {
    let mut files: HashMap<FileId, Vec<T>> = HashMap::new();
    for ((ticket, _), piece) in pieces {
        files.entry(ticket).or_default().push(piece);
    }
    let files: HashMap<_, _> = files.into_iter().map(|(at, file)| (at, Rc::new(file))).collect();
    let file_of = |(path, ticket)| Some((path, files.get(&ticket)?.clone()));
    tickets.into_iter().filter_map(file_of).collect()
}

/// Lets `produce` hand jobs to threads that do `work`. It waits while they are behind.
fn with_workers<J: Send, R>(work: impl Fn(J) + Sync, produce: impl FnOnce(&dyn Fn(J)) -> R) -> R {
    let count = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_PARSERS);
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
