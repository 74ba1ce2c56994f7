//! Cutting a file between documents as it is read, into pieces that can be parsed apart.

use std::{
    borrow::Cow,
    io::{self, Read},
    mem,
};

use super::{Error, Piece, Position, Syntax, UTF8_MARK, decode, yaml_spans};

/// Reads until a file ends or turns out not to be text. A piece has about `size` bytes, or as many
/// more as a document takes.
pub fn cut(
    mut file: impl Read,
    size: usize,
    mut emit: impl FnMut(Piece<'static>),
) -> io::Result<Result<(), Error>> {
    let mut buffer = Vec::with_capacity(size);
    file.by_ref().take(UTF8_MARK.len() as u64).read_to_end(&mut buffer)?;
    if buffer == UTF8_MARK {
        buffer.clear();
    } else if let [0xFE | 0xFF, ..] = buffer[..] {
        // Perhaps UTF-16, in which nobody saves a large file.
        file.read_to_end(&mut buffer)?;
        return Ok(decode(&buffer).map(|text| emit(Piece::whole(text.into_owned().into()))));
    }
    let (mut start, mut syntax) = (Position::default(), None);
    loop {
        // Doubling bounds how often a long document is searched for its end.
        let wanted = size.max(buffer.len());
        buffer.reserve_exact(wanted);
        let has_ended = file.by_ref().take(wanted as u64).read_to_end(&mut buffer)? < wanted;
        let Some(text) = whole_characters(&buffer, has_ended) else {
            return Ok(Err(Error::Encoding));
        };
        syntax = syntax.or_else(|| Syntax::detect(text, has_ended));
        let Some(syntax) = syntax else { continue };
        let boundary = match syntax {
            _ if has_ended => Some((text.len(), text.len())),
            Syntax::Json => last_json_boundary(text),
            Syntax::Yaml => last_yaml_boundary(text).map(|end| (end, end)),
        };
        let Some((end, proof_end)) = boundary else { continue };
        let next = start.after(&text[..end]);
        let (text, start) = (Cow::Owned(text[..proof_end].into()), mem::replace(&mut start, next));
        emit(Piece { text, end, syntax, start });
        if has_ended {
            return Ok(Ok(()));
        }
        buffer.drain(..end);
    }
}

/// The text, short of a last character whose bytes have not all come yet.
fn whole_characters(bytes: &[u8], has_ended: bool) -> Option<&str> {
    match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() && !has_ended => {
            str::from_utf8(&bytes[..error.valid_up_to()]).ok()
        }
        text => text.ok(),
    }
}

/// Where one object last ends before another, and where the text that proves it ends.
///
/// `}{"a`, with any space between the marks, is valid nowhere else: inside a value a comma would be
/// missing, and inside a string the quote would end it right before a letter. Where it is not valid,
/// the parser stops within the proof, and so says just what it would of the whole file.
fn last_json_boundary(text: &str) -> Option<(usize, usize)> {
    text.rmatch_indices('{').find_map(|(brace, _)| {
        let before = text[..brace].trim_end_matches(JSON_SPACE);
        let key = text[brace + 1..].trim_start_matches(JSON_SPACE).strip_prefix('"')?;
        let rest = key.strip_prefix(|first: char| first.is_ascii_alphabetic())?;
        before.ends_with('}').then_some((before.len(), text.len() - rest.len()))
    })
}

const JSON_SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

fn last_yaml_boundary(text: &str) -> Option<usize> {
    let whole_lines = &text[..=text.rfind('\n')?];
    yaml_spans(whole_lines).pop().map(|last| last.start).filter(|start| *start > 0)
}
