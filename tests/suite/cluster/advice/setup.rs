//! Advice for a cluster that oplift does not run in yet.

use std::net::TcpListener;

use super::case_env::advised_command;
use crate::support::{ClusterEnv, TestEnv, Widget, wait};

/// Returns the cluster, with its controller running.
pub fn controller_is_started() -> ClusterEnv {
    let mut env = ClusterEnv::without_controller();
    env.kubectl("delete crd subscriptions.oplift.dev catalogs.oplift.dev installplans.oplift.dev");
    let run = env.oplift("status");
    env.oplift(&format!(
        "{} --image r.example/oplift",
        advised_command(&run.stderr, "oplift setup").trim_start_matches("oplift ")
    ))
    .ok();
    wait("oplift's CRDs", || env.oplift("status").code == Some(0));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    env.oplift(&format!("controller --health-address {}", taken.local_addr().unwrap()))
        .refused(&["choose another --health-address"]);
    // The installed controller's pod is only simulated.
    env.publish(&Widget::new("1.0.0"));
    env.catalog("main", "repositories: [$R/widget]");
    env.subscribe("widget", "");
    env.oplift("install widget --timeout 21s").refused(&["check that it runs"]);
    env.start_controller("--health-address 127.0.0.1:0");
    env.oplift("install widget").ok();
    env.kubectl("delete opsub/widget opcat/main");
    env
}
