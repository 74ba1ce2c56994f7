//! Registry mirrors, which redirect image pulls to another registry.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A registry host and an optional path. As in container runtimes, a host must be `localhost` or
/// contain a dot or a port.
const PREFIX: &str = r"^(localhost|[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+|[a-zA-Z0-9.-]+:[0-9]+)(/[a-z0-9]+([._-]+[a-z0-9]+)*)*/?$";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Mirror {
    /// The registry or repository prefix to replace, without a scheme, tag or digest. For example,
    /// quay.io or docker.io/library.
    #[schemars(regex(pattern = PREFIX), length(max = 255))]
    pub from: String,
    /// The prefix to use instead. For example, registry.corp/quay.
    #[schemars(regex(pattern = PREFIX), length(max = 255))]
    pub to: String,
}

impl Mirror {
    /// The mirrored name of a repository, if a mirror applies. The longest matching `from` wins. A
    /// repository that is already in the mirror is not rewritten, even if `to` is below `from`.
    pub fn locate(mirrors: &[Self], repository: &str) -> Option<String> {
        let matches =
            mirrors.iter().filter_map(|m| Some((m, strip_path_prefix(&m.from, repository)?)));
        let (Self { from, to }, rest) = matches.min_by_key(|(_, rest)| rest.len())?;
        let is_already_mirrored =
            strip_path_prefix(from, to).is_some() && strip_path_prefix(to, repository).is_some();
        (!is_already_mirrored).then(|| format!("{}{rest}", to.trim_end_matches('/')))
    }
}

/// Strips `prefix` from `path`, matching only whole path segments.
fn strip_path_prefix<'a>(prefix: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(prefix.trim_end_matches('/'))?;
    (rest.is_empty() || rest.starts_with('/')).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mirrors;

    #[test]
    fn the_longest_prefix_of_whole_parts_decides() {
        let mirrors = mirrors(&[
            ("quay.io/acme", "corp.example/acme/"),
            ("quay.io/", "corp.example/quay"),
            ("corp.example", "corp.example/copy"),
            ("corp.example/old", "corp.example"),
        ]);
        let locate = |repository| Mirror::locate(&mirrors, repository);
        assert_eq!(locate("quay.io/acme/db").unwrap(), "corp.example/acme/db");
        assert_eq!(locate("quay.io/acme-labs/db").unwrap(), "corp.example/quay/acme-labs/db");
        assert_eq!(locate("corp.example/db").unwrap(), "corp.example/copy/db");
        assert_eq!(locate("corp.example/old/db").unwrap(), "corp.example/db");
        for unmoved in ["quay.io.example/db", "quay.io:5000/db", "corp.example/copy/db"] {
            assert_eq!(locate(unmoved), None);
        }
    }
}
