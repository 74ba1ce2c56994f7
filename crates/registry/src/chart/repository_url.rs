//! The URL of an HTTP chart repository, and the URLs of its files.

use std::{fmt, str::FromStr};

use oplift_format::reference::Reference;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::oci::OCI_SCHEME;

const INDEX_FILE: &str = "index.yaml";

/// It is shown without its login and its query, which may be a token.
#[derive(Clone)]
pub struct RepositoryUrl {
    /// Ends with a slash.
    base: Url,
    query: Option<String>,
    pub(super) login: Option<(String, String)>,
}

/// Does not quote the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum InvalidRepositoryUrl {
    #[error("an oci:// chart has no index; list it in spec.repositories")]
    Oci,
    #[error(
        "it is not an HTTP URL; write it like https://charts.example/stable, and percent-encode any password"
    )]
    Malformed,
}

impl FromStr for RepositoryUrl {
    type Err = InvalidRepositoryUrl;

    fn from_str(text: &str) -> Result<Self, InvalidRepositoryUrl> {
        if text.starts_with(OCI_SCHEME) {
            return Err(InvalidRepositoryUrl::Oci);
        }
        let url = Url::parse(text).ok().filter(is_http).ok_or(InvalidRepositoryUrl::Malformed)?;
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty() || url.password().is_some())
            .then(|| (decode(url.username()), decode(url.password().unwrap_or_default())));
        let mut base = public(&url);
        let directory = url.path().strip_suffix("/index.yaml").unwrap_or(url.path());
        base.set_path(&format!("{}/", directory.trim_end_matches('/')));
        Ok(Self { base, query: url.query().map(String::from), login })
    }
}

impl fmt::Display for RepositoryUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.base.as_str().trim_end_matches('/'))
    }
}

impl RepositoryUrl {
    /// With its port, unless that is the scheme's own.
    pub fn host(&self) -> &str {
        self.base.authority()
    }

    pub(super) fn path(&self) -> &str {
        self.base.path().trim_end_matches('/')
    }

    /// Whether a URL has the repository's scheme, host and port.
    pub(super) fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.base.origin()
    }

    pub(super) fn index(&self) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{INDEX_FILE}", self.path()));
        self.with_query(url)
    }

    /// Makes a URL from the index absolute. The result has no login, and not the repository's query.
    pub(super) fn resolve(&self, listed: &str) -> Option<String> {
        if let Some(image) = listed.strip_prefix(OCI_SCHEME) {
            let image = image.replace('+', "_");
            return image.parse::<Reference>().is_ok().then(|| format!("{OCI_SCHEME}{image}"));
        }
        let mut url = without_login(self.base.join(listed).ok().filter(is_http)?);
        // Helm replaces the query of a relative URL with the repository's.
        if self.query.is_some()
            && (url.query() == self.query.as_deref() || Url::parse(listed).is_err())
            && self.is_own(&url)
        {
            url.set_query(None);
        }
        // A copy has no spare capacity.
        Some(url.as_str().into())
    }

    /// Gives the repository's query to a URL of its own that has none.
    pub(super) fn with_query(&self, mut url: Url) -> Url {
        if self.is_own(&url) && url.query().is_none() {
            url.set_query(self.query.as_deref());
        }
        url
    }

    /// The name that a chart has for `mirrors`: the repository's host and path, then the chart's name.
    pub fn image_name(&self, chart: &str) -> Option<Reference> {
        let host = self.host();
        // Without a dot or a port, it would be read as a name on Docker Hub.
        let host = if host.contains(['.', ':']) {
            host.into()
        } else {
            format!("{host}:{}", self.base.port_or_known_default()?)
        };
        let segments = self.path().split('/').map(|segment| {
            let words = segment.split(|c: char| !c.is_ascii_alphanumeric());
            words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").to_lowercase()
        });
        let parts = [host].into_iter().chain(segments).chain([chart.into()]);
        parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/").parse().ok()
    }
}

pub(super) fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// The part of a URL that may be shown.
pub(super) fn public(url: &Url) -> Url {
    let mut url = without_login(url.clone());
    url.set_query(None);
    url.set_fragment(None);
    url
}

fn without_login(mut url: Url) -> Url {
    // Both fail only for a URL without a host, which has no login.
    let _ = (url.set_username(""), url.set_password(None));
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> RepositoryUrl {
        text.parse().unwrap()
    }

    #[test]
    fn urls_resolve_as_in_helm_and_only_requests_have_the_query() {
        let repository = url("https://me:p%40ss@charts.example/stable?token=t");
        assert_eq!(repository.to_string(), "https://charts.example/stable");
        assert_eq!(repository.login, Some(("me".into(), "p@ss".into())));
        assert_eq!(repository.index().as_str(), "https://charts.example/stable/index.yaml?token=t");
        for (listed, resolved, query) in [
            ("a.tgz", "https://charts.example/stable/a.tgz", Some("token=t")),
            ("../a.tgz?own", "https://charts.example/a.tgz", Some("token=t")),
            ("/x/a.tgz", "https://charts.example/x/a.tgz", Some("token=t")),
            ("https://charts.example/a?own", "https://charts.example/a?own", Some("own")),
            ("http://charts.example/a.tgz", "http://charts.example/a.tgz", None),
            ("https://u:p@cdn.example/a.tgz", "https://cdn.example/a.tgz", None),
            ("oci://r.example/a:1.0.0+b", "oci://r.example/a:1.0.0_b", None),
        ] {
            assert_eq!(repository.resolve(listed).unwrap(), resolved);
            assert_eq!(repository.with_query(resolved.parse().unwrap()).query(), query, "{listed}");
        }
        for unusable in ["file:///a.tgz", "s3://bucket/a.tgz", "oci://u:p@r.example/a"] {
            assert_eq!(repository.resolve(unusable), None);
        }
    }

    #[test]
    fn a_repository_may_be_written_in_several_ways() {
        for text in
            ["http://a.example/b", "http://a.example:80/b/", "http://a.example/b/index.yaml"]
        {
            assert_eq!(url(text).index().as_str(), "http://a.example/b/index.yaml");
        }
        for text in ["a.example/b", "me:secret@a.example", "ftp://a.example", "oci://a.example/b"] {
            assert!(!text.parse::<RepositoryUrl>().err().unwrap().to_string().contains("secret"));
        }
    }

    #[test]
    fn every_repository_gives_its_charts_image_names() {
        let name = |text| url(text).image_name("db").unwrap().repository();
        assert_eq!(name("https://charts.example"), "charts.example/db");
        assert_eq!(
            name("https://a.example:8443/~Team/Helm_charts/"),
            "a.example:8443/team/helm-charts/db"
        );
        assert_eq!(name("http://museum"), "museum:80/db");
    }
}
