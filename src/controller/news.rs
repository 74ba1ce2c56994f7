//! Sparing a settled Subscription the pass that the echo of its last one would bring.
//!
//! Events only ever decide whether to look. A pass that does look reads everything afresh.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use oplift_api::Subscription;
use oplift_core::seen::{SeenVersion, SeenVersions};
use oplift_format::sync::lock;
use tokio::time::Instant;

/// By Subscription.
#[derive(Default)]
pub struct News(Mutex<HashMap<String, Inbox>>);

/// What has come since a Subscription's last pass began.
#[derive(Default)]
struct Inbox {
    /// The last state of each object, by uid.
    seen: HashMap<String, SeenVersion>,
    is_summoned: bool,
    /// If that pass left nothing to do: what it knew, and when the next is due anyway.
    rest: Option<(SeenVersions, Instant)>,
}

impl News {
    pub fn show(&self, subscription: &str, object: SeenVersion) {
        self.with(subscription, |inbox| inbox.seen.insert(object.uid.clone(), object));
    }

    /// For a cause that always takes a pass.
    pub fn summon(&self, subscription: &str) {
        self.with(subscription, |inbox| inbox.is_summoned = true);
    }

    pub fn rest(&self, subscription: &str, known: SeenVersions, until: Instant) {
        self.with(subscription, |inbox| inbox.rest = Some((known, until)));
    }

    /// Empties the inbox. If there was nothing new in it, says how long the rest goes on.
    pub fn rest_left(&self, subscription: &Subscription, now: Instant) -> Option<Duration> {
        self.with(subscription.name(), |inbox| {
            let Inbox { seen, is_summoned, rest } = std::mem::take(inbox);
            let mut seen =
                seen.into_values().chain([SeenVersion::from_metadata(&subscription.metadata)]);
            inbox.rest = rest.filter(|(known, until)| {
                !is_summoned && now < *until && seen.all(|state| known.covers(&state))
            });
            inbox.rest.as_ref().map(|(_, until)| *until - now)
        })
    }

    pub fn forget(&self, subscription: &str) {
        lock(&self.0).remove(subscription);
    }

    fn with<T>(&self, subscription: &str, work: impl FnOnce(&mut Inbox) -> T) -> T {
        work(lock(&self.0).entry(subscription.into()).or_default())
    }
}

#[cfg(test)]
mod tests {
    use oplift_api::{self as api, ObjectId, SubscriptionSpec};

    use super::*;

    #[test]
    fn a_rest_ends_for_good_with_any_news_even_from_before_it_began() {
        let at = |uid: &str, version: &str| {
            let mut subscription = Subscription::new("db", SubscriptionSpec::default());
            subscription.metadata.uid = Some(uid.into());
            subscription.metadata.resource_version = Some(version.into());
            subscription
        };
        let (known, start, minute) = (at("a", "10"), Instant::now(), Duration::from_mins(1));
        let rests = |during_pass: &dyn Fn(&News), seen: Subscription, now| {
            let (news, id) = (News::default(), ObjectId::new(api::SUBSCRIPTION, None, "db"));
            during_pass(&news);
            news.rest(
                "db",
                SeenVersions::from_live(&[(id, known.metadata.clone())].into()),
                start + minute,
            );
            [news.rest_left(&seen, now), news.rest_left(&known, start)]
        };
        assert_eq!(rests(&|_| {}, at("a", "9"), start), [Some(minute); 2]);
        assert_eq!(rests(&|_| {}, at("a", "11"), start), [None; 2]);
        assert_eq!(rests(&|_| {}, at("a", "10"), start + minute), [None; 2]);
        assert_eq!(rests(&|news| news.summon("db"), at("a", "10"), start), [None; 2]);
        let stranger =
            |news: &News| news.show("db", SeenVersion::from_metadata(&at("b", "1").metadata));
        assert_eq!(rests(&stranger, at("a", "10"), start), [None; 2]);
    }
}
