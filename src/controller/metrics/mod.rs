//! Prometheus metrics. They are taken from what reconciles have read anyway, so they cost no request.

mod kind_metrics;
mod samples;

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering},
};

use jiff::Timestamp;
use oplift_api::{self as api, Catalog, CatalogStatus, Subscription};
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use self::kind_metrics::KindMetrics;

type Labels = Vec<(&'static str, String)>;

/// In seconds. A reconcile that migrates resources or loads a catalog can take minutes.
const BUCKETS: [f64; 11] = [0.01, 0.025, 0.1, 0.25, 0.5, 1., 2.5, 10., 30., 120., 600.];

pub struct Metrics {
    pub subscriptions: KindMetrics<Subscription>,
    pub catalogs: KindMetrics<Catalog>,
    is_leading: AtomicBool,
    durations: Family<Labels, Histogram>,
    errors: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let durations: Family<Labels, Histogram> =
            Family::new_with_constructor(|| Histogram::new(BUCKETS));
        let errors = Family::default();
        Self {
            subscriptions: KindMetrics::new(api::SUBSCRIPTION.name, &durations, &errors),
            catalogs: KindMetrics::new(api::CATALOG.name, &durations, &errors),
            is_leading: AtomicBool::new(false),
            durations,
            errors,
        }
    }
}

impl Metrics {
    pub fn note_leading(&self) {
        self.is_leading.store(true, Ordering::Relaxed);
    }

    pub fn note_subscription(&self, subscription: &Subscription) {
        self.subscriptions.note(&subscription.metadata, samples::for_subscription(subscription));
    }

    pub fn note_poll(&self, catalog: &Catalog, status: &CatalogStatus, now: Timestamp) {
        self.catalogs.note(&catalog.metadata, samples::for_poll(catalog, status, now));
    }

    /// The gauges are made anew for each scrape, so none can be left over.
    pub fn encode(&self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("oplift");
        registry.register(
            "reconcile_duration_seconds",
            "How long reconciles took",
            self.durations.clone(),
        );
        registry.register(
            "reconcile_errors",
            "Failed requests to the API server that left a reconcile unfinished",
            self.errors.clone(),
        );
        let mut all = samples::for_process(self.is_leading.load(Ordering::Relaxed));
        all.extend(self.subscriptions.samples());
        all.extend(self.catalogs.samples());
        all.sort_by_key(|sample| sample.name);
        for samples in all.chunk_by(|a, b| a.name == b.name) {
            let family = Family::<Labels, Gauge>::default();
            for sample in samples {
                family.get_or_create(&sample.labels).set(sample.value);
            }
            registry.register(samples[0].name, samples[0].help, family);
        }
        let mut page = String::new();
        text::encode(&mut page, &registry).map(|()| page)
    }
}

#[cfg(test)]
mod tests {
    use kube::runtime::{reflector, watcher::Event};
    use oplift_api::{
        Reason,
        conditions::{self, Health},
    };
    use oplift_format::testing::yaml;

    use super::*;
    use crate::client::Error;

    fn catalog(uid: &str) -> Catalog {
        let text = format!("{{metadata: {{name: main, uid: {uid}}}, spec: {{}}}}");
        serde_json::from_value(yaml(&text)).unwrap()
    }

    #[test]
    fn a_series_ends_with_its_object_however_that_goes() {
        let (metrics, (store, mut watch)) = (Metrics::default(), reflector::store());
        metrics.catalogs.follow(store);
        let note =
            |uid| metrics.note_poll(&catalog(uid), &CatalogStatus::default(), Timestamp::MIN);
        let is_exported = || metrics.encode().unwrap().contains(r#"catalog="main""#);
        watch.apply_watcher_event(&Event::Apply(catalog("a")));
        note("a");
        assert!(is_exported());

        watch.apply_watcher_event(&Event::Delete(catalog("a")));
        note("a");
        assert!(!is_exported(), "a reconcile ended after the delete");
        watch.apply_watcher_event(&Event::Apply(catalog("b")));
        assert!(!is_exported(), "another object took the name");

        note("b");
        assert!(is_exported());
        watch.apply_watcher_event(&Event::Init);
        watch.apply_watcher_event(&Event::InitDone);
        assert!(!is_exported(), "the watch missed the delete");
    }

    #[test]
    fn a_catalog_ages_from_when_its_polls_began_to_fail() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut status = CatalogStatus::default();
        let mut poll = |health: Health, second| {
            status.conditions =
                conditions::merge(health.conditions(), &status.conditions, None, at(second));
            let samples = samples::for_poll(&catalog("a"), &status, at(second));
            samples.iter().find(|sample| sample.name.contains("fresh")).unwrap().value
        };
        let good = || Health::Ready(Reason::Loaded.with_message(""));
        let bad = || Health::from_problem(Reason::RegistryUnreachable.with_message(""));
        let polls =
            [poll(good(), 1), poll(good(), 2), poll(bad(), 3), poll(bad(), 9), poll(good(), 10)];
        assert_eq!(polls, [1, 2, 3, 3, 10]);
    }

    #[test]
    fn errors_are_counted_from_zero_and_by_kind() {
        let metrics = Metrics::default();
        metrics.subscriptions.fail("a", &Error::NotInstalled);
        let page = metrics.encode().unwrap();
        assert!(
            page.contains("oplift_reconcile_errors_total{kind=\"Subscription\"} 1\n"),
            "{page}"
        );
        assert!(page.contains("oplift_reconcile_errors_total{kind=\"Catalog\"} 0\n"), "{page}");
    }
}
