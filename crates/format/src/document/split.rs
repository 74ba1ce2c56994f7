//! Splits a file at document boundaries while reading it, into chunks that parse independently.

use std::{
    borrow::Cow,
    io::{self, Read},
};

use super::{Chunk, Error, Syntax, TextPosition, UTF8_BOM, decode, yaml_spans};

/// Reads to the end of the file or to the first encoding error. Each chunk has about `size` bytes,
/// or more if one document is larger.
pub fn split(
    mut file: impl Read,
    size: usize,
    mut emit: impl FnMut(Chunk<'static>),
) -> io::Result<Result<(), Error>> {
    let mut buffer = Vec::with_capacity(size);
    file.by_ref().take(UTF8_BOM.len() as u64).read_to_end(&mut buffer)?;
    if buffer == UTF8_BOM {
        buffer.clear();
    } else if let [0xFE | 0xFF, ..] = buffer[..] {
        // Probably UTF-16. Such files are small in practice, so read it whole.
        file.read_to_end(&mut buffer)?;
        return Ok(decode(&buffer).map(|text| emit(Chunk::whole(text.into_owned().into()))));
    }
    let mut start = TextPosition::default();
    let mut syntax = None;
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
        let Some((end, lookahead_end)) = boundary else { continue };
        emit(Chunk { text: Cow::Owned(text[..lookahead_end].into()), end, syntax, start });
        start = start.after(&text[..end]);
        if has_ended {
            return Ok(Ok(()));
        }
        buffer.drain(..end);
    }
}

/// Decodes the buffer, leaving out a final character that is not completely read yet.
fn whole_characters(bytes: &[u8], has_ended: bool) -> Option<&str> {
    match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() && !has_ended => {
            str::from_utf8(&bytes[..error.valid_up_to()]).ok()
        }
        text => text.ok(),
    }
}

/// Finds the last boundary between two top-level objects. Returns its offset, and the end of the
/// lookahead text that identifies it.
///
/// `}{"a`, with optional whitespace, is valid only between top-level objects: inside a value a
/// comma would be missing, and inside a string the quote would end it right before a letter. In
/// invalid input the parser fails within the lookahead, so it reports the same error as for the
/// whole file.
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
