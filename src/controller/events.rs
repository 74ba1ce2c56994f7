//! Kubernetes events, which are logged too.

use kube::{
    Resource,
    runtime::events::{self, EventType, Recorder},
};
use oplift_api::{conditions::StatusMessage, digest::Digest, text};
use oplift_core::status::Event;

use crate::client::Client;

/// The API server refuses a note of more than 1 KiB.
const NOTE_BYTES: usize = 1000;

pub struct EventRecorder(Recorder);

impl EventRecorder {
    pub fn new(client: &Client) -> Self {
        Self(Recorder::new(client.for_kube(), "oplift".into()))
    }

    /// A failure to record an event is only logged.
    pub async fn record(&self, object: &(impl Resource<DynamicType = ()> + Sync), event: Event) {
        let reference = object.object_ref(&());
        let (type_, StatusMessage { reason, message }) = match event {
            Event::Normal(message) => (EventType::Normal, message),
            Event::Warning(message) => (EventType::Warning, message),
        };
        let note = text::clip(&message, NOTE_BYTES);
        let line = text::printable(&note).replace('\n', " ");
        let kind = reference.kind.as_deref().unwrap_or_default();
        let name = reference.name.as_deref().unwrap_or_default();
        match type_ {
            EventType::Normal => tracing::info!(%kind, %name, %reason, "{line}"),
            EventType::Warning => tracing::warn!(%kind, %name, %reason, "{line}"),
        }
        // The recorder folds events of one reason and action into a series, and keeps only the first note.
        let action = format!("Reconcile-{}", Digest::sha256(&note).short());
        let reason = reason.to_string();
        let event = events::Event { type_, reason, note: Some(note), action, secondary: None };
        if let Err(error) = self.0.publish(&event, &reference).await {
            tracing::warn!(%error, "cannot record an event");
        }
    }
}
