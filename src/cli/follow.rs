//! The options of the commands that change a Subscription, and following the controller's progress.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use oplift_api::{
    GoDuration, Reason, Subscription,
    conditions::{
        self, CONTENT_CHANGED, DEPRECATED, NAMESPACE_MISSING, READY, SKIPPED, STALLED,
        UPGRADE_AVAILABLE,
    },
    text,
};
use tokio::time::{Instant, sleep};

use super::{
    console, controller_state,
    preview::PreviewArgs,
    status::{for_display, ready_condition},
};
use crate::client::{Client, oplift_kinds};

pub const POLL_INTERVAL: Duration = Duration::from_millis(150);
/// A controller that has said nothing for this long is probably not running.
pub const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(20);

/// The options of every command that changes a Subscription.
#[derive(clap::Args)]
pub struct ChangeArgs {
    /// Show what would happen, as checked by the API server, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,

    /// Return once the Subscription is updated, without following its progress
    #[arg(long)]
    pub no_wait: bool,

    /// How long to follow the progress. The controller continues after that
    #[arg(long, value_name = "DURATION", default_value = "30m")]
    timeout: GoDuration,

    #[command(flatten)]
    pub preview: PreviewArgs,
}

/// Where following a Subscription ended.
pub enum FollowResult {
    Ready(Box<Subscription>),
    /// The change is kept, and is applied when its delay ends.
    Waiting(Box<Subscription>),
    Stopped(Box<Subscription>, anyhow::Error),
    Gone,
}

impl ChangeArgs {
    /// Prompts only on a terminal, since these changes can be undone.
    pub async fn confirm(&self, client: &Client, question: &str) -> Result<()> {
        self.ensure_controller(client).await?;
        if self.yes { Ok(()) } else { console::confirm_on_terminal(question) }
    }

    /// A change that is not followed may wait for a controller that is yet to be installed.
    pub async fn ensure_controller(&self, client: &Client) -> Result<()> {
        if self.no_wait { Ok(()) } else { controller_state::ensure_present(client).await }
    }

    /// Prints each new state of a Subscription, until it is ready, stalled or gone.
    pub async fn follow(&self, client: &Client, asked: &Subscription) -> Result<FollowResult> {
        let began = Instant::now();
        let mut last_line = None;
        loop {
            let line = match oplift_kinds::get::<Subscription>(client, asked.name()).await {
                Ok(Some(live)) if live.object.metadata.uid == asked.metadata.uid => {
                    let live = live.strict()?;
                    let line = progress(&live, began.elapsed());
                    if let Some(result) = final_state(live) {
                        return Ok(result);
                    }
                    line
                }
                Ok(_) => return Ok(FollowResult::Gone),
                // The change is already made, so keep following through server errors.
                Err(error) if error.is_server_error() => Some(error.to_string()),
                Err(error) => return Err(error.into()),
            };
            if let Some(line) = line.filter(|line| Some(line) != last_line.as_ref()) {
                console::say(format_args!("{:>4}s  {line}", began.elapsed().as_secs()));
                last_line = Some(line);
            }
            if began.elapsed() > self.timeout.duration() {
                bail!(
                    "stopped following after {}; the controller continues, and `oplift status {}` shows its progress",
                    self.timeout,
                    asked.name()
                );
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Waits until the controller has acted on a Subscription's present spec.
    pub async fn await_observed(
        &self,
        client: &Client,
        asked: &Subscription,
    ) -> Result<Subscription> {
        let (began, name, mut has_said) = (Instant::now(), asked.name(), false);
        loop {
            let live = oplift_kinds::get::<Subscription>(client, name).await?;
            let Some(live) = live.filter(|it| it.object.metadata.uid == asked.metadata.uid) else {
                bail!("Subscription {name} was deleted meanwhile");
            };
            if live.object.is_observed() {
                return Ok(live.strict()?);
            }
            if began.elapsed() > self.timeout.duration() {
                bail!(
                    "the controller has not answered in {}; check that it runs, and its log",
                    self.timeout
                );
            }
            if began.elapsed() > CONTROLLER_TIMEOUT && !std::mem::replace(&mut has_said, true) {
                console::say("waiting for the controller; check that it runs, and its log");
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Prints the state of a Subscription that is ready or delayed.
    pub fn conclude(&self, subscription: Subscription) -> Result<()> {
        for condition in subscription.status.iter().flat_map(|status| &status.conditions) {
            match condition.type_.as_str() {
                READY if condition.status == "True" => console::say(&condition.message),
                CONTENT_CHANGED | DEPRECATED | NAMESPACE_MISSING | SKIPPED => {
                    console::warn(format_args!("{}: {}", condition.type_, condition.message))
                }
                UPGRADE_AVAILABLE if condition.status != "False" => {
                    console::say(format_args!("note: {}", condition.message))
                }
                _ => {}
            }
        }
        self.preview.output().print(&for_display(subscription), String::new)
    }
}

/// `None` while the controller is still working on the change.
fn final_state(live: Subscription) -> Option<FollowResult> {
    if !live.has_refreshed() {
        return None;
    }
    let ready = ready_condition(&live)?;
    let is_stalled = conditions::is_true(&live.status.as_ref()?.conditions, STALLED);
    if ready.status == "True" && !awaits_providers(&live) {
        Some(FollowResult::Ready(live.into()))
    } else if is_stalled || is_unreachable(ready) {
        let error = failure(ready);
        Some(FollowResult::Stopped(live.into(), error))
    } else if Reason::DELAYS.iter().any(|reason| reason.is_reason_of(ready)) {
        Some(FollowResult::Waiting(live.into()))
    } else {
        None
    }
}

fn progress(live: &Subscription, elapsed: Duration) -> Option<String> {
    match ready_condition(live) {
        Some(ready) if ready.status != "True" => Some(ready.message.clone()),
        Some(_) if awaits_providers(live) => {
            Some(format!("waiting for {}", text::some_of(live.awaited())))
        }
        _ if elapsed > CONTROLLER_TIMEOUT => {
            Some("waiting for the controller; check that it runs, and its log".into())
        }
        _ => None,
    }
}

/// A condition as an error, which keeps the exit code of an unreachable registry.
pub fn failure(condition: &Condition) -> anyhow::Error {
    let message = format!("{}: {}", condition.reason, condition.message);
    if is_unreachable(condition) {
        Reason::RegistryUnreachable.with_message(message).into()
    } else {
        anyhow!(message)
    }
}

fn is_unreachable(condition: &Condition) -> bool {
    Reason::RegistryUnreachable.is_reason_of(condition)
}

/// An upgrade that waits for its providers leaves the operator ready, and is still under way.
fn awaits_providers(subscription: &Subscription) -> bool {
    subscription
        .status
        .iter()
        .flat_map(|status| &status.conditions)
        .any(|condition| Reason::AwaitingProviders.is_reason_of(condition))
}
