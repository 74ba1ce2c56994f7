//! Parses YAML within limits on its depth and on the memory that its aliases take.
//!
//! Nearly every document is shallow and has no anchor, and is parsed once. Any other is measured
//! first, from the parser's events, which takes no recursion and expands no alias.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use serde::de::DeserializeOwned;
use serde_saphyr::{
    DuplicateKeyPolicy, Options,
    granit_parser::{self, ErrorKind, Event, Parser},
};

use super::Error;
use crate::limits;

/// As deep as a document is parsed on the caller's stack.
pub(super) const ORDINARY_DEPTH: usize = 128;
/// The stack that the parser needs for each level.
const LEVEL_STACK_BYTES: usize = if cfg!(debug_assertions) { 48 << 10 } else { 16 << 10 };

/// The parser numbers anchors from one.
const NO_ANCHOR: usize = 0;

// About what a `Value` of each type takes in memory, without its text or its items.
const SCALAR_BYTES: u64 = 64;
const SEQUENCE_BYTES: u64 = 160;
const MAPPING_BYTES: u64 = 640;

/// The memory that aliases may still take. Documents that are kept together share one.
#[derive(Debug)]
pub struct AliasBudget(AtomicU64);

impl Default for AliasBudget {
    fn default() -> Self {
        Self(limits::YAML_ALIAS_BYTES.into())
    }
}

impl AliasBudget {
    fn spend(&self, bytes: u64) -> Result<(), Error> {
        let spent = self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes));
        spent.map(drop).map_err(|_| Error::AliasesTooLarge)
    }
}

/// `lines_before` counts the file's lines above `text`, and is called only for an error.
pub(super) fn parse<T: DeserializeOwned + Send>(
    text: &str,
    aliases: &AliasBudget,
    lines_before: impl FnOnce() -> usize,
) -> Result<Vec<T>, Error> {
    if let Ok(values) = serde_saphyr::from_multiple_with_options(text, options(ORDINARY_DEPTH, 0)) {
        return Ok(values);
    }
    let ExpandedSize { depth, bytes } = measure(text)?;
    aliases.spend(bytes)?;
    let parse = |text: &str| {
        with_stack_for(depth, || {
            let options = options(depth.max(ORDINARY_DEPTH), limits::YAML_ALIASES);
            serde_saphyr::from_multiple_with_options(text, options)
                .map_err(|error| Error::Yaml(error.to_string()))
        })
    };
    // Parse again with blank lines prepended, so the error has the file's line number.
    parse(text).map_err(|error| parse(&("\n".repeat(lines_before()) + text)).err().unwrap_or(error))
}

fn options(depth: usize, aliases: usize) -> Options {
    serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        emit_comments: false,
        // A snippet could show a line of a Secret.
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: limits::YAML_NODES,
        },
        budget: serde_saphyr::budget! {
            max_depth: depth,
            flow_nesting_limit: depth,
            max_anchors: aliases,
            max_aliases: aliases,
            // The parser copies a node once for each anchor around it, with or without an alias.
            max_recorded_anchor_events: 250_000,
            max_nodes: limits::YAML_NODES,
            max_events: 2 * limits::YAML_NODES,
            enforce_alias_anchor_ratio: false,
        },
    }
}

fn with_stack_for<T: Send>(
    depth: usize,
    parse: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    if depth <= ORDINARY_DEPTH {
        return parse();
    }
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(depth * LEVEL_STACK_BYTES);
        let thread = thread.spawn_scoped(scope, parse).map_err(|_| Error::NoStack { depth })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[derive(Clone, Copy, Default)]
struct ExpandedSize {
    depth: usize,
    bytes: u64,
}

/// The depth of a text with its aliases expanded, and the memory that they add. It stops at a syntax
/// error, where parsing will stop too.
fn measure(text: &str) -> Result<ExpandedSize, Error> {
    let options = granit_parser::options! {
        flow_nesting_limit: limits::DEPTH,
        block_nesting_limit: limits::DEPTH,
    };
    let mut total = ExpandedSize::default();
    let mut anchored: HashMap<usize, ExpandedSize> = HashMap::new();
    let mut open: Vec<(usize, ExpandedSize)> = Vec::new();
    for event in Parser::new_from_str_with_options(text, options) {
        let event = match event {
            Ok((event, _)) => event,
            Err(error) if *error.kind() == ErrorKind::RecursionLimitExceeded => {
                return Err(Error::TooDeep);
            }
            Err(_) => break,
        };
        let mut start = |anchor, bytes| {
            open.push((anchor, ExpandedSize { depth: 1, bytes }));
            None
        };
        let finished = match event {
            Event::SequenceStart(_, anchor, _) => start(anchor, SEQUENCE_BYTES),
            Event::MappingStart(_, anchor, _) => start(anchor, MAPPING_BYTES),
            Event::SequenceEnd | Event::MappingEnd => open.pop(),
            Event::Scalar(text, _, anchor, _) => {
                Some((anchor, ExpandedSize { depth: 0, bytes: SCALAR_BYTES + text.len() as u64 }))
            }
            Event::Alias(anchor) => {
                let copy = anchored.get(&anchor).copied().unwrap_or_default();
                total.bytes = total.bytes.saturating_add(copy.bytes);
                Some((NO_ANCHOR, copy))
            }
            _ => None,
        };
        total.depth = total.depth.max(open.len() + finished.map_or(0, |(_, node)| node.depth));
        if total.depth > limits::DEPTH {
            return Err(Error::TooDeep);
        }
        let Some((anchor, node)) = finished else { continue };
        if anchor != NO_ANCHOR {
            anchored.insert(anchor, node);
        }
        if let Some((_, parent)) = open.last_mut() {
            parent.depth = parent.depth.max(node.depth + 1);
            parent.bytes = parent.bytes.saturating_add(node.bytes);
        }
    }
    Ok(total)
}
