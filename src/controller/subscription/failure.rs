//! Whether a reconcile can go on after an intent has failed.

use oplift_api::conditions::StatusMessage;
use oplift_core::{backoff::ErrorClass, status::Outcome};

use crate::{client, controller::context::Context, engine};

#[derive(Debug)]
pub enum Failure {
    /// It goes into the conditions, and the remaining intents still run.
    Reportable(engine::Error),
    /// Nothing more may be concluded or written in this reconcile.
    Fatal(client::Error),
}

impl Failure {
    /// The class, if a request to the API server failed.
    pub fn api_class(&self) -> Option<ErrorClass> {
        match self {
            Self::Reportable(error) => error.api_class(),
            Self::Fatal(error) => Some(error.class()),
        }
    }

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
        // A refusal shows in the conditions at once. Other errors show only if they last.
        if let engine::Error::Api(error) = &error
            && error.class() != ErrorClass::Terminal
        {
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
