//! What is kept of one Catalog between polls, and which content a poll may replace.

use std::sync::Arc;

use oplift_api::{CatalogSpec, Reason, conditions::StatusMessage, digest::Digest, text};
use oplift_format::catalog::Snapshot;
use oplift_registry::catalog::Tags;

#[derive(Debug, Clone, Default)]
pub struct Shelf {
    /// The content in use.
    pub content: Option<Arc<Snapshot>>,
    /// What the last poll ran into.
    pub last_error: Option<StatusMessage>,
    pub(super) tags: Arc<Tags>,
    /// A faulty image that was passed over, so that it is not downloaded on every poll.
    passed_over: Option<(Digest, StatusMessage)>,
}

impl Shelf {
    pub fn holding(content: Option<Snapshot>) -> Self {
        Self { content: content.map(Arc::new), ..Self::default() }
    }

    /// Whether its content, if it has any, has passed the checks that the spec demands.
    pub fn satisfies(&self, spec: &CatalogSpec) -> bool {
        self.content
            .as_ref()
            .is_none_or(|content| oplift_registry::catalog::is_trusted(content, spec))
    }

    /// Gives up content that has turned out not to be signed.
    pub fn withdraw(&mut self, digest: &Digest) {
        if self.content.as_ref().is_some_and(|content| content.digest == *digest) {
            *self = Self::default();
        }
    }

    /// The digest at which a poll has nothing new to tell.
    pub fn known(&self, spec: &CatalogSpec) -> Option<&Digest> {
        let passed_over = self.passed_over.as_ref().map(|(digest, _)| digest);
        // A bundle that could not be read may be repaired under the same digest.
        let is_final = |content: &&Snapshot| spec.image.is_some() || content.faults.is_empty();
        passed_over.or(self.content.as_deref().filter(is_final).map(|content| &content.digest))
    }

    /// Takes in a poll's result, where `None` means unchanged.
    ///
    /// A faulty image never replaces a sound one: what it lacks could reroute an upgrade. In
    /// repositories a fault concerns one tag, and must not hide the tags after it.
    pub fn take(&mut self, spec: &CatalogSpec, polled: Result<Option<Snapshot>, StatusMessage>) {
        match polled {
            Err(why) => return self.last_error = Some(why),
            Ok(None) => {}
            Ok(Some(new)) => {
                let is_empty = new.index.packages.is_empty();
                let has_sound = self.content.as_ref().is_some_and(|old| old.faults.is_empty());
                match faults_of(&new) {
                    Some(why) if spec.image.is_none() && is_empty => {
                        return self.last_error = Some(why);
                    }
                    Some(why) if spec.image.is_some() && (is_empty || has_sound) => {
                        self.passed_over = Some((new.digest, why))
                    }
                    _ => (self.content, self.passed_over) = (Some(Arc::new(new)), None),
                }
            }
        }
        let passed_over = self.passed_over.as_ref().map(|(_, why)| why.clone());
        self.last_error = passed_over.or_else(|| faults_of(self.content.as_deref()?));
    }
}

fn faults_of(snapshot: &Snapshot) -> Option<StatusMessage> {
    let first = snapshot.faults.first()?;
    let more = match snapshot.faults.len() - 1 {
        0 => String::new(),
        more => format!(" (and {})", text::count(more, "more fault")),
    };
    let reason =
        if snapshot.trust.has_refused { Reason::Unverified } else { Reason::InvalidContent };
    Some(reason.with_message(format!("{first}{more}")))
}
