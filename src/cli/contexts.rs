//! Runs a command against several clusters at once.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use serde::Serialize;

use super::{Global, console, exit};

/// A cluster that does not answer holds up the table for no longer than this.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// What one cluster has answered.
#[derive(Serialize)]
pub struct Answer<T> {
    pub context: String,
    #[serde(flatten)]
    pub value: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_text")]
    pub error: Option<anyhow::Error>,
}

#[expect(clippy::ref_option, reason = "serde passes a reference to the field")]
fn as_text<S: serde::Serializer>(
    error: &Option<anyhow::Error>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    error.as_ref().map(|error| format!("{error:#}")).serialize(serializer)
}

impl<T> Answer<T> {
    /// Puts the context before each row of so many cells. Without rows there is one that says why,
    /// which is `if_empty` unless the cluster has failed.
    pub fn rows(
        &self,
        mut rows: Vec<Vec<String>>,
        cells: usize,
        if_empty: &str,
    ) -> Vec<Vec<String>> {
        if rows.is_empty() {
            rows.push(vec!["-".into(); cells - 1]);
            rows[0].push(self.failure().unwrap_or(if_empty).into());
        }
        rows.into_iter().map(|row| [vec![self.context.clone()], row].concat()).collect()
    }

    fn failure(&self) -> Option<&'static str> {
        self.error
            .as_ref()
            .map(|it| if exit::is_unreachable(it) { "Unreachable" } else { "Failed" })
    }
}

pub async fn ask_each<T>(
    global: &Global,
    ask: impl AsyncFn(&Global) -> Result<T>,
) -> Result<Vec<Answer<T>>> {
    let answer = async |(context, global): (String, Global)| {
        let asked = async {
            global.client().await?.probe(PROBE_TIMEOUT).await?;
            ask(&global).await
        };
        match asked.await {
            Ok(value) => {
                console::say(format_args!("{context}: done"));
                Answer { context, value: Some(value), error: None }
            }
            Err(error) => {
                console::say(format_args!("{context}: {error:#}"));
                Answer { context, value: None, error: Some(error) }
            }
        }
    };
    Ok(join_all(global.for_each_context()?.into_iter().map(answer)).await)
}

/// Fails unless every cluster has answered. One that is unreachable decides the exit code.
pub fn ensure_answered<T>(answers: Vec<Answer<T>>) -> Result<()> {
    let errors = answers.into_iter().filter_map(|it| Some(it.error?.context(it.context)));
    match errors.min_by_key(|error| !exit::is_unreachable(error)) {
        Some(error) => Err(error),
        None => Ok(()),
    }
}
