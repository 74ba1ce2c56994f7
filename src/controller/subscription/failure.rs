//! Whether a reconcile can go on after an intent has failed.

use oplift_api::conditions::StatusMessage;
use oplift_core::status::Outcome;

use crate::{client, controller::context::Context, engine};

#[derive(Debug)]
pub enum Failure {
    /// It goes into the conditions, and the remaining intents still run.
    Reportable(engine::Error),
    /// Nothing more may be concluded or written in this reconcile.
    Fatal(client::Error),
}

impl Failure {
    /// Notes the failure in the outcome and the metrics, and returns what to report.
    pub fn report(
        self,
        context: &Context,
        subscription: &str,
        outcome: &mut Outcome,
    ) -> StatusMessage {
        let error = match self {
            Self::Reportable(error) => error,
            Self::Fatal(error) => error.into(),
        };
        if let engine::Error::Api(error) = &error {
            context.metrics.subscriptions.fail(subscription, error);
        }
        outcome.note_api_error(error.api_class());
        error.status_message()
    }
}

impl From<engine::Error> for Failure {
    fn from(error: engine::Error) -> Self {
        error.reportable().map_or_else(Self::Fatal, Self::Reportable)
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        engine::Error::Api(error).into()
    }
}
