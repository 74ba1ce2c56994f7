//! The messages that both conditions and events use.

use oplift_api::{Reason, Release, SubscriptionStatus, conditions::StatusMessage};

pub fn installed(package: &str, release: &Release) -> StatusMessage {
    let Release { version, namespace, .. } = release;
    Reason::Installed.with_message(format!("{package} {version} is installed in {namespace}"))
}

pub fn transition(status: &SubscriptionStatus, to: &Release) -> StatusMessage {
    let (revision, Release { version: to, bundle, .. }) = (to.revision(), to);
    match (&status.installed, &status.adopted_from) {
        (None, Some(origin)) => {
            Reason::Installing.with_message(format!("adopting {to} from {origin}"))
        }
        (None, None) => Reason::Installing.with_message(format!("installing {to}")),
        (Some(from), _) if from.version < *to => {
            Reason::Upgrading.with_message(format!("upgrading from {} to {to}", from.version))
        }
        (Some(from), _) if from.version == *to && from.bundle != *bundle => {
            Reason::Upgrading.with_message(format!("replacing {} with {bundle}", from.bundle))
        }
        (Some(from), _)
            if from.version == *to
                && let Some(revision) = revision =>
        {
            let verb = if Some(revision) > from.revision() { "applying" } else { "going back to" };
            Reason::Upgrading.with_message(format!("{verb} revision {revision} of {to}"))
        }
        (Some(_), _) => Reason::Upgrading.with_message(format!("going back to {to}")),
    }
}

pub fn suspended() -> StatusMessage {
    Reason::Suspended
        .with_message("nothing is installed, upgraded or repaired until spec.suspend is removed")
}
