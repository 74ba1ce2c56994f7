//! The message of the `Contested` condition.

use oplift_api::{ContestedField, Reason, SubscriptionStatus, conditions::StatusMessage, text};

use super::outcome::Outcome;

pub fn message(status: &SubscriptionStatus, outcome: &Outcome) -> Option<StatusMessage> {
    let describe = |entry: &ContestedField| {
        let manager = text::printable(&entry.manager);
        format!("{} of {} is left to {manager}", entry.pointer, entry.object)
    };
    let yielded: Vec<String> =
        status.contested.iter().filter(|it| it.yielded).map(describe).collect();
    let yielded = (!yielded.is_empty()).then(|| {
        format!(
            "{}, until a release or spec.config changes the value; if that is intended, add the field to spec.ignoreDifferences",
            text::some_of(yielded)
        )
    });
    if outcome.repeated_repairs.is_empty() {
        return yielded.map(|message| Reason::Yielded.with_message(message));
    }
    let repeated = outcome.repeated_repairs.iter().map(|(id, what)| format!("{id} ({what})"));
    let repeated = format!(
        "oplift keeps repairing {}, with backoff; stop the other writer, or add the field to spec.ignoreDifferences",
        text::some_of(repeated)
    );
    let parts: Vec<String> = [Some(repeated), yielded].into_iter().flatten().collect();
    Some(Reason::RepairedRepeatedly.with_message(parts.join(". Also, ")))
}
