//! Skips reconciles that were triggered only by the controller's own writes.
//!
//! Events only decide whether to reconcile. A reconcile that runs reads everything afresh.

use std::{collections::HashMap, time::Duration};

use oplift_api::Subscription;
use oplift_core::seen::{SeenVersion, SeenVersions};
use tokio::time::Instant;

/// The events for one Subscription since its last reconcile began.
#[derive(Default)]
pub struct EventFilter {
    /// The last version of each object, by uid.
    observed: HashMap<String, SeenVersion>,
    is_forced: bool,
    /// The versions that this reconcile knew, and when the next is due, if it need not run sooner.
    settled: Option<(SeenVersions, Instant)>,
}

impl EventFilter {
    pub fn observe(&mut self, object: SeenVersion) {
        self.observed.insert(object.uid.clone(), object);
    }

    /// For a cause that always needs a reconcile.
    pub fn force(&mut self) {
        self.is_forced = true;
    }

    pub fn ignore_until(&mut self, known: SeenVersions, due: Instant) {
        self.settled = Some((known, due));
    }

    /// Consumes the events. If none needs a reconcile, returns the time until the next is due.
    pub fn skip_for(&mut self, subscription: &Subscription, now: Instant) -> Option<Duration> {
        let Self { observed, is_forced, settled } = std::mem::take(self);
        let own = SeenVersion::from_metadata(&subscription.metadata);
        let mut observed = observed.into_values().chain([own]);
        self.settled = settled.filter(|(known, due)| {
            !is_forced && now < *due && observed.all(|version| known.covers(&version))
        });
        self.settled.as_ref().map(|(_, due)| *due - now)
    }
}

#[cfg(test)]
mod tests {
    use oplift_api::{self as api, ObjectId, SubscriptionSpec};

    use super::*;

    #[test]
    fn any_unknown_version_ends_the_skipping_even_if_it_came_during_the_reconcile() {
        let at = |uid: &str, version: &str| {
            let mut subscription = Subscription::new("db", SubscriptionSpec::default());
            subscription.metadata.uid = Some(uid.into());
            subscription.metadata.resource_version = Some(version.into());
            subscription
        };
        let (known, start, minute) = (at("a", "10"), Instant::now(), Duration::from_mins(1));
        let skips = |during_reconcile: &dyn Fn(&mut EventFilter), seen: Subscription, now| {
            let mut filter = EventFilter::default();
            during_reconcile(&mut filter);
            let live = [(ObjectId::new(api::SUBSCRIPTION, None, "db"), known.metadata.clone())];
            filter.ignore_until(SeenVersions::from_live(&live.into()), start + minute);
            [filter.skip_for(&seen, now), filter.skip_for(&known, start)]
        };
        assert_eq!(skips(&|_| {}, at("a", "9"), start), [Some(minute); 2]);
        assert_eq!(skips(&|_| {}, at("a", "11"), start), [None; 2]);
        assert_eq!(skips(&|_| {}, at("a", "10"), start + minute), [None; 2]);
        assert_eq!(skips(&EventFilter::force, at("a", "10"), start), [None; 2]);
        let unknown_object = |filter: &mut EventFilter| {
            filter.observe(SeenVersion::from_metadata(&at("b", "1").metadata));
        };
        assert_eq!(skips(&unknown_object, at("a", "10"), start), [None; 2]);
    }
}
