//! What a chart's templates may read from the cluster.

use oplift_api::kinds;

/// A read that Helm may make.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Read {
    /// The list of API groups.
    Groups,
    /// The resources of this API version.
    Resources(String),
    Secrets,
    /// Objects of another kind.
    Objects,
    Version,
    /// The versions of the core group.
    CoreVersions,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LookupDenial {
    #[error("a chart may only get and list objects")]
    NotAnObject,
    #[error(
        "the chart may read Secrets only in its own namespace; to allow this, add {0:?} to spec.lookupSecretsIn"
    )]
    OtherSecrets(String),
}

/// Subresources are refused, since some of them reach pods and nodes. `path` is as it was sent.
pub fn authorize(path: &str, secret_namespaces: &[String]) -> Result<Read, LookupDenial> {
    let segments: Vec<&str> = path.split('/').skip(1).collect();
    let (api_version, rest) = match segments[..] {
        ["version"] => return Ok(Read::Version),
        ["api"] => return Ok(Read::CoreVersions),
        ["apis"] => return Ok(Read::Groups),
        ["api", version, ref rest @ ..] => (version.to_owned(), rest),
        ["apis", group, version, ref rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return Err(LookupDenial::NotAnObject),
    };
    let (namespace, plural, name) = match *rest {
        [] => (None, "", None),
        [plural] => (None, plural, None),
        [plural, name] => (None, plural, Some(name)),
        ["namespaces", namespace, plural] => (Some(namespace), plural, None),
        ["namespaces", namespace, plural, name] => (Some(namespace), plural, Some(name)),
        _ => return Err(LookupDenial::NotAnObject),
    };
    // The server decodes the path, and must then see the same segments.
    let is_plain = |segment: &&str| {
        let has_escape = segment.contains('%') && Some(*segment) != name;
        let is_separator = ["%2f", "%2e"].iter().any(|it| segment.to_lowercase().contains(it));
        !matches!(*segment, "" | "." | "..") && !has_escape && !is_separator
    };
    if !segments.iter().all(is_plain) || matches!(plural, "watch" | "proxy") {
        return Err(LookupDenial::NotAnObject);
    }
    if rest.is_empty() {
        return Ok(Read::Resources(api_version));
    }
    if !kinds::group_of(&api_version).is_empty() || plural != kinds::SECRET.plural {
        return Ok(Read::Objects);
    }
    let namespace = namespace.unwrap_or("*");
    if secret_namespaces.iter().any(|allowed| allowed == "*" || allowed == namespace) {
        Ok(Read::Secrets)
    } else {
        Err(LookupDenial::OtherSecrets(namespace.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_reads_objects_and_only_its_own_secrets() {
        let other = |namespace: &str| Err(LookupDenial::OtherSecrets(namespace.into()));
        for (path, expected) in [
            ("/apis/apps/v1", Ok(Read::Resources("apps/v1".into()))),
            ("/apis/apps/v1/namespaces/x/deployments/a", Ok(Read::Objects)),
            ("/api/v1/namespaces/kube-system", Ok(Read::Objects)),
            ("/api/v1/namespaces/db/secrets/a", Ok(Read::Secrets)),
            ("/api/v1/namespaces/x/secrets/a", other("x")),
            ("/api/v1/secrets", other("*")),
            ("/api/v1/watch/secrets", Err(LookupDenial::NotAnObject)),
            ("/api/v1/namespaces/x/s%65crets", Err(LookupDenial::NotAnObject)),
            ("/api/v1/namespaces/x%2Fsecrets", Err(LookupDenial::NotAnObject)),
            ("/api/v1/namespaces/db/pods/a/log", Err(LookupDenial::NotAnObject)),
            ("/api/v1/nodes/a/proxy", Err(LookupDenial::NotAnObject)),
            ("/metrics", Err(LookupDenial::NotAnObject)),
        ] {
            assert_eq!(authorize(path, &["db".into()]), expected, "{path}");
        }
        assert_eq!(authorize("/api/v1/secrets", &["*".into()]), Ok(Read::Secrets));
    }
}
