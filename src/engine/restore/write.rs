//! The writes of a restore.

use http::StatusCode;
use oplift_api::{json::items, labels::RESTORE_MANAGER, text};
use serde_json::Value;

use super::Restore;
use crate::client::{Error, WriteTarget};

/// An operator may write to a new object several times at once.
const ATTEMPTS: usize = 10;

impl Restore<'_> {
    /// The object as the server would store it.
    pub(super) async fn rehearse(
        self,
        target: WriteTarget<'_>,
        body: &Value,
    ) -> Result<Value, Error> {
        let reply = self.client.dry_run().write_as(RESTORE_MANAGER, target, body).await?;
        match reply.refusal {
            Some(refusal) => Err(by_field(refusal, &reply.body)),
            None => Ok(reply.body),
        }
    }

    /// Writes nothing in a dry run.
    pub(super) async fn commit(self, target: WriteTarget<'_>, body: &Value) -> Result<(), Error> {
        if self.dry_run {
            return Ok(());
        }
        let written = self.client.write_as(RESTORE_MANAGER, target, body).await;
        written.map_err(|error| by_field(error, &Value::Null))
    }

    pub(super) async fn write(self, target: WriteTarget<'_>, body: &Value) -> Result<(), Error> {
        if self.dry_run {
            self.rehearse(target, body).await.map(drop)
        } else {
            self.commit(target, body).await
        }
    }
}

/// Repeats a read and its write for as long as someone else writes in between.
pub(super) async fn until_no_conflict<T, F: Future<Output = Result<T, Error>>>(
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.is_conflict() => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

/// The server's account of an invalid object quotes values, so only the fields are passed on.
fn by_field(mut error: Error, status: &Value) -> Error {
    if let Error::Response { code, message, .. } = &mut error {
        let causes = items(&status["details"]["causes"]).iter();
        let mut fields: Vec<&str> = causes.filter_map(|cause| cause["field"].as_str()).collect();
        fields.retain(|field| !matches!(*field, "" | "<nil>"));
        fields.dedup();
        let hint = "the same request with kubectl --dry-run=server shows why";
        if *code == StatusCode::UNPROCESSABLE_ENTITY && !fields.is_empty() {
            *message = format!("the server refuses {} ({hint})", text::some_of(fields));
        } else if *code == StatusCode::BAD_REQUEST && !message.contains("denied the request") {
            *message = format!("the server cannot decode it ({hint})");
        }
    }
    error
}
