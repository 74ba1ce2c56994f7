//! Reads an index in YAML, one version at a time.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Read},
    iter,
};

use serde_json::Value;
use serde_saphyr::granit_parser::{self, Parser};

use super::{
    Collector, Error, FIELDS, Packages, package,
    skim::Skim,
    tokens::{Token, Tokens},
};
use crate::{catalog::Package, limits};

/// A longer line is read in parts, since a whole index may be on one.
const PART_BYTES: u64 = 1 << 16;
const MERGE_KEY: &str = "<<";

pub(super) fn read(file: &mut dyn BufRead, collector: &Collector<'_>) -> Result<Packages, Error> {
    parse(Lines { file, skim: None, is_inside_line: false }, limits::YAML_ALIAS_BYTES, collector)
}

/// Fails on any anchor, since a dropped field may have defined it again.
pub(super) fn read_skimmed(
    file: &mut dyn BufRead,
    collector: &Collector<'_>,
) -> Result<Packages, Error> {
    parse(Lines { file, skim: Some(Skim::default()), is_inside_line: false }, 0, collector)
}

struct Lines<'a> {
    file: &'a mut dyn BufRead,
    skim: Option<Skim>,
    is_inside_line: bool,
}

impl Lines<'_> {
    /// The next line, or the next part of a long one. It is empty if it was dropped.
    fn read(&mut self) -> io::Result<Option<String>> {
        let mut bytes = Vec::new();
        if (&mut self.file).take(PART_BYTES).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
        // A part ends with a whole character.
        for _ in 1..char::MAX.len_utf8() {
            let Some(&byte @ 0x80..0xC0) = self.file.fill_buf()?.first() else { break };
            bytes.push(byte);
            self.file.consume(1);
        }
        let is_continued = self.is_inside_line;
        self.is_inside_line = !bytes.ends_with(b"\n");
        let mut part = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        match &mut self.skim {
            Some(skim) if !is_continued => skim.apply(&mut part),
            Some(skim) if skim.is_dropping => part.clear(),
            _ => {}
        }
        Ok(Some(part))
    }
}

fn parse(
    mut lines: Lines<'_>,
    anchor_bytes: u64,
    collector: &Collector<'_>,
) -> Result<Packages, Error> {
    let (mut line, mut at, mut failure) = (String::new(), 0, None);
    let chars = iter::from_fn(|| {
        while at == line.len() {
            line = lines.read().map_err(|error| failure = Some(error)).ok()??;
            at = 0;
        }
        let next = line[at..].chars().next()?;
        at += next.len_utf8();
        Some(next)
    });
    let packages = {
        let options = granit_parser::options! { emit_comments: false };
        let mut events = Parser::new_from_iter_with_options(chars, options);
        root(&mut Tokens::new(&mut events, anchor_bytes), collector)
    };
    failure.map_or(packages, |error| Err(error.into()))
}

/// Reads the first document that is not empty.
fn root(tokens: &mut Tokens<'_>, collector: &Collector<'_>) -> Result<Packages, Error> {
    let mut first = tokens.take()?;
    while first == Token::Null {
        first = tokens.take()?;
    }
    if first != Token::Map {
        return Err(Error::NoEntries);
    }
    let entries = |tokens: &mut Tokens<'_>, _: &str, first| match first {
        Token::Null => Ok(Packages::new()),
        Token::Map => map(tokens, &|chart| collector.wants(chart), &|tokens, chart, first| {
            versions(tokens, chart, &first, collector)
        }),
        _ => Err(Error::Misshapen("its `entries` are not a map of charts".into())),
    };
    map(tokens, &|key| key == "entries", &entries)?.remove("entries").ok_or(Error::NoEntries)
}

fn versions(
    tokens: &mut Tokens<'_>,
    chart: &str,
    first: &Token,
    collector: &Collector<'_>,
) -> Result<Package, Error> {
    match first {
        Token::List => {}
        Token::Null => return Ok(Package::default()),
        _ => {
            let chart = oplift_api::text::clip(chart, 100);
            return Err(Error::Misshapen(format!("its entry {chart:?} is not a list of versions")));
        }
    }
    let mut entries = Vec::new();
    while let Some(first) = tokens.item()? {
        if first == Token::Map {
            let fields = map(tokens, &|key| FIELDS.contains(&key), &field)?;
            entries.extend(collector.entry(chart, &Value::from_iter(fields))?);
        } else {
            tokens.skip(&first)?;
        }
    }
    Ok(package(chart, entries))
}

/// A scalar stays text, so that the version `1.10` and a digest of digits keep their zeros. Of a
/// list, only the first item is kept.
fn field(tokens: &mut Tokens<'_>, key: &str, first: Token) -> Result<Value, Error> {
    match first {
        Token::Scalar(text) if key == "deprecated" => {
            Ok(["true", "yes", "on", "y"].contains(&&*text.to_ascii_lowercase()).into())
        }
        Token::Scalar(text) => Ok(text.into()),
        Token::List => {
            let mut kept = None;
            while let Some(item) = tokens.item()? {
                tokens.skip(&item)?;
                kept.get_or_insert(item);
            }
            Ok(if let Some(Token::Scalar(text)) = kept { vec![text].into() } else { Value::Null })
        }
        other => tokens.skip(&other).map(|()| Value::Null),
    }
}

type ReadValue<'a, T> = dyn Fn(&mut Tokens<'_>, &str, Token) -> Result<T, Error> + 'a;

/// Reads the wanted values of a map that has begun, with those that it merges from other maps.
fn map<T>(
    tokens: &mut Tokens<'_>,
    wants: &dyn Fn(&str) -> bool,
    value: &ReadValue<'_, T>,
) -> Result<BTreeMap<String, T>, Error> {
    let mut values = BTreeMap::new();
    while let Some(key) = tokens.item()? {
        tokens.skip(&key)?;
        let first = tokens.take()?;
        let mut merge = |tokens: &mut Tokens<'_>, first| {
            if first != Token::Map {
                return tokens.skip(&first);
            }
            for (key, merged) in map(tokens, wants, value)? {
                values.entry(key).or_insert(merged);
            }
            Ok(())
        };
        match key {
            Token::Scalar(key) if key == MERGE_KEY && first == Token::List => {
                while let Some(item) = tokens.item()? {
                    merge(tokens, item)?;
                }
            }
            Token::Scalar(key) if key == MERGE_KEY => merge(tokens, first)?,
            Token::Scalar(key) if wants(&key) => {
                let read = value(tokens, &key, first)?;
                values.insert(key, read);
            }
            _ => tokens.skip(&first)?,
        }
    }
    Ok(values)
}
