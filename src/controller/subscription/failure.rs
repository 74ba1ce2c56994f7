//! Whether a reconcile can go on after an intent has failed.

use oplift_api::conditions::StatusMessage;
use oplift_core::{backoff::ErrorClass, status::Outcome};

use crate::{client, controller::context::Context, engine};

#[derive(Debug)]
pub enum Failure {
    /// It goes into the conditions, and the remaining intents still run.
    Reportable(engine::Error),
    /// Another Subscription has claimed an object since the plan was checked. The next plan may find a
    /// free name, and reports the conflict otherwise.
    LostRace(StatusMessage),
    /// Nothing more may be concluded or written in this reconcile.
    Fatal(client::Error),
}

impl Failure {
    pub fn after_checked_claim(error: engine::Error) -> Self {
        match error {
            engine::Error::Rejected(cause) => Self::LostRace(cause),
            engine::Error::Api(error) => error.into(),
        }
    }

    /// The class, if a request to the API server failed.
    pub fn api_class(&self) -> Option<ErrorClass> {
        match self {
            Self::Reportable(error) => error.api_class(),
            Self::LostRace(_) => Some(ErrorClass::Conflict),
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
        outcome.note_api_error(self.api_class());
        let error = match self {
            Self::Reportable(error) => error,
            Self::LostRace(cause) => return cause,
            Self::Fatal(error) => error.into(),
        };
        // A refusal shows in the conditions at once. Other errors show only if they last.
        if let engine::Error::Api(error) = &error
            && error.class() != ErrorClass::Terminal
        {
            context.metrics.subscriptions.fail(subscription, error);
        }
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
