//! Kubernetes events, mirrored to the log.

use jiff::Timestamp;
use kube::Resource;
use oplift_api::{conditions::StatusMessage, kinds, text};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::cluster::{Cluster, Route};

const MESSAGE_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum Tone {
    Normal,
    Warning,
}

/// An event is a courtesy: failing to record one fails nothing else.
pub async fn record(
    cluster: &Cluster,
    object: &(impl Resource<DynamicType = ()> + Sync),
    tone: Tone,
    why: &StatusMessage,
) {
    let reference = object.object_ref(&());
    let (kind, name) =
        (reference.kind.clone().unwrap_or_default(), reference.name.clone().unwrap_or_default());
    let (reason, message) = (why.reason.to_string(), text::clip(&why.message, MESSAGE_BYTES));
    let line = text::printable(&message).replace('\n', " ");
    match tone {
        Tone::Normal => tracing::info!(%kind, %name, %reason, "{line}"),
        Tone::Warning => tracing::warn!(%kind, %name, %reason, "{line}"),
    }
    let now = Timestamp::now();
    let event = json!({
        "metadata": {"name": format!("{name}.{:x}", now.as_nanosecond())},
        "involvedObject": reference,
        "source": {"component": "oplift"},
        "type": tone,
        "reason": reason,
        "message": message,
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    });
    // That is where the events of cluster-scoped objects go.
    if let Err(error) =
        cluster.create::<IgnoredAny>(&Route::all(kinds::EVENT, Some("default")), &event).await
    {
        tracing::warn!(%error, "cannot record an event");
    }
}
