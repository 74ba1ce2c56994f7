//! The keys of a Docker configuration, matched as the kubelet and crane match them.

use globset::Glob;

/// How well a key fits a repository. The greater is tried first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum KeyMatch {
    /// The key is a URL on that host with another path. Docker and crane ignore such a path.
    Host,
    /// The key's path ends within a segment of the repository's, which the kubelet allows.
    Prefix,
    Covers {
        path_length: usize,
        is_exact_host: bool,
    },
}

/// `repository` is a host and a path.
pub(super) fn fit(key: &str, repository: &str) -> Option<KeyMatch> {
    let ((pattern, prefix), (host, path)) = (split(key), split(repository));
    let prefix = match prefix.split_at_checked(3) {
        Some(("v1/" | "v2/", rest)) => rest,
        _ => prefix,
    };
    let prefix = prefix.trim_end_matches('/');
    let is_exact_host = pattern.eq_ignore_ascii_case(host);
    if !is_exact_host && !matches(pattern, host) {
        return None;
    }
    match path.strip_prefix(prefix) {
        Some(rest) if prefix.is_empty() || rest.is_empty() || rest.starts_with('/') => {
            Some(KeyMatch::Covers { path_length: prefix.len(), is_exact_host })
        }
        Some(_) => Some(KeyMatch::Prefix),
        None => (is_exact_host && key.contains("://")).then_some(KeyMatch::Host),
    }
}

pub(super) fn host(key: &str) -> &str {
    split(key).0
}

/// The host with its port, and the path. Docker Hub has several names.
fn split(key: &str) -> (&str, &str) {
    let address = key.split_once("://").map_or(key, |(_, rest)| rest);
    match address.split_once('/').unwrap_or((address, "")) {
        ("index.docker.io" | "registry-1.docker.io", path) => ("docker.io", path),
        other => other,
    }
}

/// A wildcard stands for part of one label of the name, and never for the port.
fn matches(pattern: &str, host: &str) -> bool {
    let [(pattern, port), (name, actual_port)] =
        [pattern, host].map(|it| it.split_once(':').unwrap_or((it, "")));
    let (patterns, labels) = (pattern.split('.'), name.split('.'));
    let is_match = |(pattern, label): (&str, &str)| {
        pattern == label || Glob::new(pattern).is_ok_and(|it| it.compile_matcher().is_match(label))
    };
    port == actual_port
        && pattern.contains(['*', '?', '['])
        && patterns.clone().count() == labels.clone().count()
        && patterns.zip(labels).all(is_match)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_fits_only_its_own_hosts() {
        for (key, repository, fits) in [
            ("r.example/v1/", "r.example/a", true),
            ("https://r.example/v2/team", "r.example/team/a", true),
            ("r.example/team", "r.example/other/a", false),
            ("https://r.example/team", "r.example/other/a", true),
            ("https://index.docker.io/v1/", "docker.io/library/a", true),
            ("*.example", "r.example/a", true),
            ("eu-*.r.example:5000", "eu-1.r.example:5000/a", true),
            ("*.example", "a.r.example/a", false),
            ("*.example", "example/a", false),
            ("*.example", "r.example:5000/a", false),
            ("r.example:*", "r.example:5000/a", false),
            ("r.example", "r.example.net/a", false),
            ("r.example:5000", "r.example/a", false),
            ("[::1]:5000", "[::1]:5000/a", true),
        ] {
            assert_eq!(fit(key, repository).is_some(), fits, "{key} for {repository}");
        }
    }
}
