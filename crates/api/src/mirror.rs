//! Registry mirrors: which images are taken from somewhere else.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A host, as container runtimes tell one from a path on Docker Hub, and perhaps a path below it.
const PREFIX: &str = r"^(localhost|[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+|[a-zA-Z0-9.-]+:[0-9]+)(/[a-z0-9]+([._-]+[a-z0-9]+)*)*/?$";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Mirror {
    /// A registry, or a path in one, with no scheme, tag or digest: quay.io, or docker.io/library.
    #[schemars(regex(pattern = PREFIX), length(max = 255))]
    pub from: String,
    /// What takes its place: registry.corp/quay.
    #[schemars(regex(pattern = PREFIX), length(max = 255))]
    pub to: String,
}

impl Mirror {
    /// Where a repository is mirrored, if it is. The longest `from` decides. What is in the mirror
    /// already stays there, even if the mirror lies below its own `from`.
    pub fn locate(mirrors: &[Self], repository: &str) -> Option<String> {
        let matches = mirrors.iter().filter_map(|m| Some((m, below(&m.from, repository)?)));
        let (Self { from, to }, rest) = matches.min_by_key(|(_, rest)| rest.len())?;
        let is_there = below(from, to).is_some() && below(to, repository).is_some();
        (!is_there).then(|| format!("{}{rest}", to.trim_end_matches('/')))
    }
}

/// The rest of a path after a prefix of whole parts.
fn below<'a>(prefix: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(prefix.trim_end_matches('/'))?;
    (rest.is_empty() || rest.starts_with('/')).then_some(rest)
}

#[cfg(test)]
mod tests {
    use crate::testing::mirrors;

    use super::*;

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
