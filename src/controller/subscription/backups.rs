//! Reports the backups that were written.

use oplift_api::{Reason, Subscription, text};
use oplift_core::status::Event;

use crate::{controller::context::Context, engine::backup::Saved};

pub async fn report(
    context: &Context,
    subscription: &Subscription,
    saved: impl IntoIterator<Item = Saved>,
) {
    for Saved { name: backup, count } in saved {
        let (objects, name) = (text::count(count, "object"), subscription.name());
        let message = format!(
            "saved {objects} before a change or deletion; `oplift backups {name} {backup}` prints them, and `oplift restore {name} {backup}` puts them back"
        );
        context
            .events
            .record(subscription, Event::Warning(Reason::Saved.with_message(message)))
            .await;
    }
}
