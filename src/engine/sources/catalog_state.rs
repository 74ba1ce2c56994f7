//! What is kept of one Catalog between polls, and which content a poll may replace.

use std::sync::Arc;

use oplift_api::{CatalogSpec, Reason, conditions::StatusMessage, digest::Digest, text};
use oplift_format::catalog::Snapshot;
use oplift_registry::catalog::{self, Tags};

#[derive(Debug, Clone, Default)]
pub struct CatalogState {
    /// The content in use.
    pub content: Option<Arc<Snapshot>>,
    pub last_error: Option<StatusMessage>,
    pub(super) tags: Arc<Tags>,
    /// An invalid image that was not taken, so that it is not downloaded on every poll.
    rejected: Option<(Digest, StatusMessage)>,
}

impl CatalogState {
    pub(super) fn new(content: Option<Snapshot>) -> Self {
        Self { content: content.map(Arc::new), ..Self::default() }
    }

    /// Whether its content, if it has any, has passed the checks that the spec demands.
    pub(super) fn is_trusted_by(&self, spec: &CatalogSpec) -> bool {
        self.content.as_ref().is_none_or(|content| catalog::is_trusted(content, spec))
    }

    /// Drops content that has turned out not to be signed.
    pub(super) fn drop_unsigned(&mut self, digest: &Digest) {
        if self.content.as_ref().is_some_and(|content| content.digest == *digest) {
            *self = Self::default();
        }
    }

    /// The digest at which a poll would find nothing new.
    pub(super) fn known_digest(&self, spec: &CatalogSpec) -> Option<&Digest> {
        let rejected = self.rejected.as_ref().map(|(digest, _)| digest);
        // In repositories, a bundle that could not be read may become readable under the same digest.
        let is_final =
            |content: &&Snapshot| spec.repositories.is_empty() || content.faults.is_empty();
        rejected.or(self.content.as_deref().filter(is_final).map(|content| &content.digest))
    }

    /// Takes the content that a poll found, where `None` means unchanged.
    ///
    /// An invalid image never replaces a valid one, because what it lacks could reroute an upgrade.
    /// Elsewhere a fault concerns one tag or one chart, and must not hide the others.
    pub(super) fn update(&mut self, spec: &CatalogSpec, polled: Option<Snapshot>) {
        if let Some(new) = polled {
            let is_empty = new.index.packages.is_empty();
            let has_valid = self.content.as_ref().is_some_and(|old| old.faults.is_empty());
            match faults(&new) {
                Some(cause) if spec.image.is_none() && is_empty => {
                    self.last_error = Some(cause);
                    return;
                }
                Some(cause) if spec.image.is_some() && (is_empty || has_valid) => {
                    self.rejected = Some((new.digest, cause));
                }
                _ => {
                    self.content = Some(Arc::new(new));
                    self.rejected = None;
                }
            }
        }
        let rejected = self.rejected.as_ref().map(|(_, cause)| cause.clone());
        self.last_error = rejected.or_else(|| faults(self.content.as_deref()?));
    }
}

fn faults(snapshot: &Snapshot) -> Option<StatusMessage> {
    let first = snapshot.faults.first()?;
    let more = match snapshot.faults.len() - 1 {
        0 => String::new(),
        more => format!(" (and {})", text::count(more, "more fault")),
    };
    let reason =
        if snapshot.trust.has_refused { Reason::Unverified } else { Reason::InvalidContent };
    Some(reason.with_message(format!("{first}{more}")))
}
