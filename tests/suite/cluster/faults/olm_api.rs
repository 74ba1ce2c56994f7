//! A client of OLM's API sees the same whatever happens to the controller that serves it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use testbed::proxy::{Fault, ProxiedRequest, Proxy};

use super::{SEED, injector::seeded_random, is_requested};
use crate::support::{
    ClusterEnv,
    olm_api::{FLAGS, GROUP, gadgets},
};

const FAULTS: [Fault; 5] = [
    Fault::Refuse(409),
    Fault::Refuse(500),
    Fault::Sever,
    Fault::LoseAnswer,
    Fault::Misreport(504),
];

/// One of the mapping's, or a change of a native Subscription's finalizer.
fn is_mapped_write(request: &ProxiedRequest) -> bool {
    let path = request.uri.path();
    let is_native = ["/subscriptions", "/catalogs"].iter().any(|kind| path.contains(kind))
        && !path.ends_with("/status");
    request.is_write()
        && (is_native || (path.contains(GROUP) && !path.contains("operatorconditions")))
}

/// Runs the client script, and starts a new controller whenever `has_crashed` is set.
fn run(
    has_crashed: &AtomicBool,
    rule: impl Fn(&ProxiedRequest) -> Option<Fault> + Send + Sync + 'static,
) {
    let mut env = ClusterEnv::with_olm_api();
    env.stop_controller();
    env.catalog_source("demo", &gadgets());
    let _proxy = Proxy::for_api_server(&env.cluster, "proxied", rule).unwrap();
    let start = || env.spawn_controller("oplift", &format!("{FLAGS} --kubeconfig proxied"));
    thread::scope(|scope| {
        let mut controller = start();
        let client = scope.spawn(|| env.assert_same_as_olm());
        while !client.is_finished() {
            if has_crashed.load(SeqCst) || controller.has_exited() {
                drop(controller);
                let _ = env.try_kubectl("delete lease oplift-leader -n oplift-system --wait=false");
                has_crashed.store(false, SeqCst);
                controller = start();
            }
            thread::sleep(Duration::from_millis(100));
        }
    });
}

#[test]
#[ignore = "needs a cluster"]
fn a_crash_after_every_write() {
    if !is_requested("crashes while OLM's API is served") {
        return;
    }
    let (has_crashed, crashes) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let (crashed, count) = (has_crashed.clone(), crashes.clone());
    run(&has_crashed, move |request| {
        if crashed.load(SeqCst) {
            return Some(Fault::Sever);
        }
        is_mapped_write(request).then(|| {
            count.fetch_add(1, SeqCst);
            crashed.store(true, SeqCst);
            Fault::LoseAnswer
        })
    });
    println!("stopped after each of {} writes", crashes.load(SeqCst));
    assert!(crashes.load(SeqCst) > 20);
}

#[test]
#[ignore = "needs a cluster"]
fn a_third_of_the_writes_fail() {
    if !is_requested("faults while OLM's API is served") {
        return;
    }
    let seed = std::env::var(SEED).unwrap_or_else(|_| "1".into());
    let (writes, failures) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let count = failures.clone();
    run(&AtomicBool::new(false), move |request| {
        let number = is_mapped_write(request).then(|| writes.fetch_add(1, SeqCst))?;
        let fault = FAULTS.get(seeded_random(&format!("{seed} {number}"), 3 * FAULTS.len()))?;
        count.fetch_add(1, SeqCst);
        Some(*fault)
    });
    println!("{} writes failed", failures.load(SeqCst));
    assert!(failures.load(SeqCst) > 0);
}
