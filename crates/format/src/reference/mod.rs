//! Image references.

pub mod grammar;

use std::{fmt, str::FromStr};

use oplift_api::{Mirror, digest::Digest};

/// `registry/repository:tag` or `...@digest`. Parsing admits only characters that are safe in a URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    registry: String,
    path: String,
    tag: Option<String>,
    digest: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("its mirror {mirror} cannot be a repository's name")]
pub struct InvalidMirror {
    pub reference: Reference,
    pub mirror: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{text:?} is not an image reference ({cause}); write it like registry.example/team/name:1.2.3"
)]
pub struct MalformedReference {
    text: String,
    cause: String,
}

impl Reference {
    /// The reference without tag or digest.
    pub fn repository(&self) -> String {
        format!("{}/{}", self.registry, self.path)
    }

    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The host that serves the registry's API. Only Docker Hub's differs from its name.
    pub fn api_host(&self) -> &str {
        if self.registry == "docker.io" { "index.docker.io" } else { &self.registry }
    }

    /// The repository's path within its registry.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn digest(&self) -> Option<Digest> {
        self.digest.as_ref()?.parse().ok()
    }

    pub fn at(&self, digest: &Digest) -> Self {
        Self { tag: None, digest: Some(digest.to_string()), ..self.clone() }
    }

    pub fn with_tag(&self, tag: &str) -> Result<Self, MalformedReference> {
        format!("{}:{tag}", self.repository()).parse()
    }

    /// The same image in its mirror, if it has one.
    pub fn through(&self, mirrors: &[Mirror]) -> Result<Self, Box<InvalidMirror>> {
        let own = self.repository();
        let Some(mirror) = Mirror::locate(mirrors, &own) else { return Ok(self.clone()) };
        match self.to_string().replacen(&own, &mirror, 1).parse() {
            // A host alone would be read as a name on Docker Hub.
            Ok(mirrored) if mirror.contains('/') => Ok(mirrored),
            _ => Err(InvalidMirror { reference: self.clone(), mirror }.into()),
        }
    }

    /// The tag that stores artifacts attached to a digest: `sha256-<hex><suffix>`.
    pub fn attachment_tag(&self, digest: &Digest, suffix: &str) -> Self {
        self.tagged(format!("sha256-{}{suffix}", digest.hex()))
    }

    /// Sets the tag without validating it.
    pub fn tagged(&self, tag: String) -> Self {
        Self { tag: Some(tag), digest: None, ..self.clone() }
    }

    /// The digest or tag that identifies the manifest in a URL.
    pub fn selector(&self) -> &str {
        self.digest.as_deref().or(self.tag.as_deref()).unwrap_or("latest")
    }
}

impl FromStr for Reference {
    type Err = MalformedReference;

    fn from_str(text: &str) -> Result<Self, MalformedReference> {
        let malformed = |cause: &dyn fmt::Display| MalformedReference {
            // Text before an @ that is followed by a path is credentials. Keep it out of the error.
            text: text
                .rsplit_once('@')
                .filter(|(_, rest)| rest.contains('/'))
                .map_or(text, |(_, rest)| rest)
                .into(),
            cause: cause.to_string(),
        };
        let reference = grammar::parse(text).map_err(|error| malformed(&error))?;
        if let Some(Err(error)) = reference.digest.as_deref().map(Digest::from_str) {
            return Err(malformed(&error));
        }
        Ok(reference)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.path)?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        match &self.digest {
            Some(digest) => write!(f, "@{digest}"),
            None => Ok(()),
        }
    }
}
