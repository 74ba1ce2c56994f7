//! Reads JSON as deep as the API server stores it, where serde_json alone stops at 128 levels.

use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Deserializer, Error, de::StrRead};

use crate::limits;

/// Like `serde_json::from_slice`.
pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).or_else(|error| {
        let text = str::from_utf8(bytes).map_err(|_| error)?;
        let mut parser = unbounded(text)?;
        let value = T::deserialize(&mut parser)?;
        parser.end().map(|()| value)
    })
}

/// The first value of a stream and the offset of its end, or `None` if only whitespace is left.
pub(super) fn first<T: DeserializeOwned>(text: &str) -> Result<Option<(T, usize)>, Error> {
    let next = |parser: Deserializer<StrRead<'_>>| {
        let mut stream = parser.into_iter::<T>();
        Ok(stream.next().transpose()?.map(|value| (value, stream.byte_offset())))
    };
    next(Deserializer::from_str(text)).or_else(|_: Error| next(unbounded(text)?))
}

/// A parser for the first value of `text`. It takes a pass of its own to know that this is safe, so
/// callers try the ordinary parser first.
fn unbounded(text: &str) -> Result<Deserializer<StrRead<'_>>, Error> {
    if is_too_deep(text) {
        return Err(Error::custom(super::Error::TooDeep));
    }
    let mut parser = Deserializer::from_str(text);
    parser.disable_recursion_limit();
    Ok(parser)
}

fn is_too_deep(text: &str) -> bool {
    let (mut depth, mut is_quoted) = (0, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' if is_quoted => drop(bytes.next()),
            _ if is_quoted => {}
            b'{' | b'[' if depth == limits::DEPTH => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return false,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    false
}
