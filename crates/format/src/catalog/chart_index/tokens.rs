//! The nodes of a YAML stream as tokens, with each alias replaced by the tokens of its anchor.

use std::{collections::HashMap, ops::Range};

use serde_saphyr::granit_parser::{Event, ScalarStyle, ScanError, Span};

use super::Error;
use crate::{document, limits};

/// The parser numbers anchors from one.
const NO_ANCHOR: usize = 0;

#[derive(Clone, PartialEq)]
pub(super) enum Token {
    Scalar(String),
    Null,
    List,
    Map,
    /// Of a list, a map or the stream.
    End,
}

type Events<'a> = dyn Iterator<Item = Result<(Event<'static>, Span), ScanError>> + 'a;

pub(super) struct Tokens<'a> {
    events: &'a mut Events<'a>,
    depth: usize,
    /// The tokens of all anchored nodes.
    recorded: Vec<Token>,
    /// Each anchor whose node has not ended, with its depth and its start in `recorded`.
    recording: Vec<(usize, usize, usize)>,
    anchors: HashMap<usize, Range<usize>>,
    replaying: Range<usize>,
    bytes_to_record: u64,
    bytes_to_replay: u64,
}

impl<'a> Tokens<'a> {
    /// Anchored nodes may take `anchor_bytes` of memory.
    pub fn new(events: &'a mut Events<'a>, anchor_bytes: u64) -> Self {
        Self {
            events,
            depth: 0,
            recorded: Vec::new(),
            recording: Vec::new(),
            anchors: HashMap::new(),
            replaying: 0..0,
            bytes_to_record: anchor_bytes,
            bytes_to_replay: limits::CHART_INDEX_BYTES,
        }
    }

    pub fn take(&mut self) -> Result<Token, Error> {
        let (token, anchor) = self.unrecorded()?;
        if anchor != NO_ANCHOR {
            self.recording.push((anchor, self.depth, self.recorded.len()));
        }
        match token {
            Token::List | Token::Map => self.depth += 1,
            Token::End => self.depth = self.depth.saturating_sub(1),
            Token::Scalar(_) | Token::Null => {}
        }
        if !self.recording.is_empty() {
            spend(&mut self.bytes_to_record, &token)?;
            self.recorded.push(token.clone());
        }
        if let Some((anchor, _, start)) = self.recording.pop_if(|open| open.1 == self.depth) {
            self.anchors.insert(anchor, start..self.recorded.len());
        }
        Ok(token)
    }

    /// The first token of the next node in a list or a map.
    pub fn item(&mut self) -> Result<Option<Token>, Error> {
        Ok(Some(self.take()?).filter(|token| *token != Token::End))
    }

    /// Skips the rest of the node that began with `first`.
    pub fn skip(&mut self, first: &Token) -> Result<(), Error> {
        if matches!(first, Token::List | Token::Map) {
            let inside = self.depth;
            while self.depth >= inside {
                self.take()?;
            }
        }
        Ok(())
    }

    fn unrecorded(&mut self) -> Result<(Token, usize), Error> {
        loop {
            if let Some(token) = self.replaying.next().and_then(|at| self.recorded.get(at)) {
                spend(&mut self.bytes_to_replay, token)?;
                return Ok((token.clone(), NO_ANCHOR));
            }
            let Some(event) = self.events.next() else { return Ok((Token::End, NO_ANCHOR)) };
            let (event, _) = event.map_err(|error| {
                document::Error::Yaml(format!("{} at line {}", error.info(), error.marker().line()))
            })?;
            return Ok(match event {
                Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                    if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
                {
                    (Token::Null, anchor)
                }
                Event::Scalar(text, _, anchor, _) => (Token::Scalar(text.into_owned()), anchor),
                Event::SequenceStart(_, anchor, _) => (Token::List, anchor),
                Event::MappingStart(_, anchor, _) => (Token::Map, anchor),
                Event::SequenceEnd | Event::MappingEnd => (Token::End, NO_ANCHOR),
                Event::Alias(anchor) => {
                    let cycle = || document::Error::Yaml("an anchor contains its own alias".into());
                    self.replaying = self.anchors.get(&anchor).cloned().ok_or_else(cycle)?;
                    continue;
                }
                _ => continue,
            });
        }
    }
}

fn spend(budget: &mut u64, token: &Token) -> Result<(), document::Error> {
    let text = if let Token::Scalar(text) = token { text.len() } else { 0 };
    let left = budget.checked_sub((size_of::<Token>() + text) as u64);
    *budget = left.ok_or(document::Error::AliasesTooLarge)?;
    Ok(())
}
