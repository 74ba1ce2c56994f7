//! What OLM's clients see.

use std::time::Duration;

use crate::support::{
    ClusterEnv,
    olm_api::{GROUP, gadgets},
};

#[test]
#[ignore = "needs a cluster"]
fn a_script_sees_what_it_sees_under_olm_and_an_idle_controller_is_silent() {
    let env = ClusterEnv::with_olm_api();
    env.catalog_source("demo", &gadgets());
    env.assert_same_as_olm();

    // As on OperatorHub's install pages. It takes up the kept resources.
    env.olm_subscribe("operators", "gadget", "channel: stable");
    env.await_state("operators", "gadget", "AtLatestKnown", "gadget.v1.2.0");
    env.await_object("csv gadget.v1.2.0 -n operators", |it| it["status"]["phase"] == "Succeeded");
    env.await_object("installplans.operators.coreos.com -n operators", |it| {
        it["items"][0]["status"]["phase"] == "Complete"
    });
    assert!(env.find("gadget first -n team").is_object());

    let offset = env.audit_offset();
    env.kubectl("label namespace default unrelated=true");
    std::thread::sleep(Duration::from_secs(3));
    let mut requests = env.requests_since(offset);
    requests.retain(|it| it.is_from_controller() && it.group == GROUP && it.is_write());
    assert_eq!(requests, []);
}
