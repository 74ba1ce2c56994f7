//! Parses image references, following the distribution project's grammar.
//!
//! oci-spec uses a regular expression, which is slow for the tens of thousands of references in a
//! catalog. A property test checks that both give the same results.

use super::Reference;

const DOCKER_HUB: &str = "docker.io";
const LONGEST_REPOSITORY: usize = 255;
const LONGEST_TAG: usize = 128;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("repository name must have at least one component")]
    NameEmpty,
    #[error("repository name must not be more than {LONGEST_REPOSITORY} characters")]
    NameTooLong,
    #[error("invalid reference format")]
    ReferenceInvalidFormat,
    #[error("invalid checksum digest length")]
    DigestInvalidLength,
    #[error("unsupported digest algorithm")]
    DigestUnsupported,
}

/// Parses `[host[:port]/]path[:tag][@digest]`, applying Docker's defaults.
pub fn parse(text: &str) -> Result<Reference, ParseError> {
    let (tagged, digest) = split_off(text, text.find('@'));
    let (name, tag) =
        split_off(tagged, tagged.rfind(':').filter(|at| !tagged[*at..].contains('/')));
    if text.is_empty() {
        return Err(ParseError::NameEmpty);
    } else if !(is_name(name) && tag.is_none_or(is_tag) && digest.is_none_or(is_digest)) {
        return Err(ParseError::ReferenceInvalidFormat);
    }
    let (registry, repository) = split_registry(name);
    if repository.len() > LONGEST_REPOSITORY {
        return Err(ParseError::NameTooLong);
    }
    digest.map(check_algorithm).transpose()?;
    let tag = if digest.is_none() { tag.or(Some("latest")) } else { tag };
    Ok(Reference {
        registry,
        path: repository,
        tag: tag.map(Into::into),
        digest: digest.map(Into::into),
    })
}

/// Splits `text` around the separator at `index`, if there is one.
fn split_off(text: &str, index: Option<usize>) -> (&str, Option<&str>) {
    index.map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

fn split_registry(name: &str) -> (String, String) {
    let (registry, path) = match name.split_once('/') {
        Some(("index.docker.io", path)) => (DOCKER_HUB, path),
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => (DOCKER_HUB, name),
    };
    let is_official = registry == DOCKER_HUB && !path.contains('/');
    (registry.into(), if is_official { format!("library/{path}") } else { path.into() })
}

fn is_name(name: &str) -> bool {
    let after_host = name.split_once('/').filter(|(first, _)| is_host(first));
    after_host.map_or(name, |(_, path)| path).split('/').all(is_path_part)
}

fn is_host(text: &str) -> bool {
    let (host, port) = split_off(text, text.find(':'));
    let is_label = |label: &str| {
        consists_of(label, |c| c.is_ascii_alphanumeric() || c == '-')
            && label.trim_matches('-') == label
    };
    host.split('.').all(is_label)
        && port.is_none_or(|port| consists_of(port, |it| it.is_ascii_digit()))
}

fn is_path_part(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator =
        |gap: &str| matches!(gap, "." | "_" | "__") || gap.bytes().all(|it| it == b'-');
    part.starts_with(is_plain) && part.ends_with(is_plain) && part.split(is_plain).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    consists_of(tag, |c| c.is_alphanumeric() || matches!(c, '_' | '.' | '-'))
        && !tag.starts_with(['.', '-'])
        && tag.chars().count() <= LONGEST_TAG
}

fn is_digest(digest: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphabetic())
            && consists_of(word, |c| c.is_ascii_alphanumeric())
    };
    digest.split_once(':').is_some_and(|(algorithm, digits)| {
        algorithm.split(['-', '_', '+', '.']).all(is_word)
            && digits.len() >= 32
            && consists_of(digits, |c| c.is_ascii_hexdigit())
    })
}

fn check_algorithm(digest: &str) -> Result<(), ParseError> {
    match digest.split_once(':').map(|(algorithm, digits)| (algorithm, digits.len())) {
        Some(("sha256", 64) | ("sha384", 96) | ("sha512", 128)) => Ok(()),
        Some(("sha256" | "sha384" | "sha512", _)) => Err(ParseError::DigestInvalidLength),
        _ => Err(ParseError::DigestUnsupported),
    }
}

fn consists_of(text: &str, fits: impl Fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(fits)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 500, ..seeded() })]

        #[test]
        fn it_agrees_with_oci_spec(
            host in r"((index\.)?docker\.io/|localhost/|[aA][-._]?b?(:[5x]?)?/)?",
            path in r"([a1]{1,2}(([._/]|__|--|[-._/:@A]{1,3})[a1]){0,3}|a{247,256}|[-.]?)",
            tag in r"(:[a_A.é-]{0,3}|:a{128,129})?",
            digest in r"(@(sha256|sha256|sha512|a\+b|1):([aF0]{64}|a{128}|a{31,32}|g{64}))?",
        ) {
            let text = [host, path, tag, digest].concat();
            let ours = parse(&text).map(|it| it.to_string()).map_err(|error| error.to_string());
            let theirs = text.parse::<oci_spec::distribution::Reference>();
            let theirs = theirs.map(|it| it.to_string()).map_err(|error| error.to_string());
            prop_assert_eq!(ours, theirs, "{}", text);
        }
    }
}
