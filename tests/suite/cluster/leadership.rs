//! Leader election: only one controller writes at a time, however the previous leader ended.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};
use testbed::{AuditEntry, Daemon};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, condition, wait, yaml};

/// Starts a controller with its own ServiceAccount. A separate binding grants access to Leases.
fn replica(env: &ClusterEnv, name: &str) -> Daemon {
    env.kubectl(&format!("create serviceaccount {name}"));
    for role in ["work", "cluster-admin"] {
        env.kubectl(&format!(
            "create clusterrolebinding {name}-{role} --clusterrole={role} --serviceaccount=default:{name}"
        ));
    }
    let mut kubeconfig = yaml(&env.read("admin.kubeconfig"));
    kubeconfig["users"][0]["user"] =
        json!({"token": env.kubectl(&format!("create token {name}")).trim()});
    env.write(name, kubeconfig.to_string());
    let replica =
        env.spawn_controller(name, &format!("--kubeconfig {name} --health-address 127.0.0.1:0"));
    wait("a replica to start", || replica.log().contains("serving"));
    replica
}

fn await_log(replica: &Daemon, phrase: &str) {
    wait(phrase, || replica.log().contains(phrase));
}

/// Nothing can hold back a write that has passed the fence when the process is frozen. The Lease's own
/// writes carry a resource version, and so are refused later.
fn await_no_write_in_flight(env: &ClusterEnv) {
    wait("the leader to be idle", || {
        let offset = env.audit_offset();
        sleep(Duration::from_secs(1));
        !env.requests_since(offset).iter().any(|it| it.is_oplift_request() && it.verb != "watch")
    });
}

#[test]
#[ignore = "needs a cluster"]
fn leaders_never_overlap_when_disconnected_frozen_or_stopped() {
    let env = ClusterEnv::without_controller();
    env.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: work}, rules: [{resources: ['*'], verbs: ['*'], apiGroups:
          ['', apps, oplift.dev, widget.example, apiextensions.k8s.io, rbac.authorization.k8s.io, admissionregistration.k8s.io]}]}",
    );
    let first = replica(&env, "first");
    await_log(&first, "leading");
    env.publish(&Widget::new("1.0.0"));
    env.publish(&Widget::new("1.1.0").never_ready());
    env.create_catalog(&["widget"]);
    env.oplift("install widget --version 1.0.0").ok();
    let second = replica(&env, "second");
    // kubectl can wait forever for an object that is made again at once.
    let make_work =
        || env.kubectl("delete service widget -n widget-system --ignore-not-found --wait=false");

    // The first loses access to its Lease but can still write, and has drift to repair.
    env.kubectl("delete clusterrolebinding first-cluster-admin");
    let cut_off = env.audit_offset();
    wait("the second to lead", || {
        make_work();
        second.log().contains("leading")
    });
    assert_mentions(&first.log(), &["lost the leadership"]);
    assert!(env.writes_since(cut_off)[0].user.ends_with("first"));

    // A frozen leader looks dead to the third replica, but later resumes with work queued.
    let third = replica(&env, "third");
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    env.await_object("opsub widget", |it| {
        condition(it, "Ready").to_string().contains("ImagePullBackOff")
    });
    await_no_write_in_flight(&env);
    second.signal("STOP").unwrap();
    env.patch(
        "opsub widget",
        "spec: {config: {containers: [{name: operator, image: registry.example/fixed}]}}",
    );
    make_work();
    env.await_installed("widget", "1.1.0");
    second.signal("CONT").unwrap();
    await_log(&second, "lost the leadership");
    assert_eq!(env.history("widget"), ["1.0.0 Complete", "1.1.0 Complete"]);

    let fourth = replica(&env, "fourth");
    make_work();
    third.terminate().unwrap();
    env.await_object("service widget -n widget-system", Value::is_object);
    await_log(&fourth, "leading");
    fourth.terminate().unwrap();
    assert!(env.find("lease oplift-leader -n oplift-system")["spec"]["holderIdentity"].is_null());

    // Losing a race for the Lease is no write.
    let is_write = |request: &AuditEntry| {
        request.user.starts_with("system:serviceaccount:default:")
            && !(request.name == "oplift-leader" && request.code == 409)
            && !["get", "list", "watch"].contains(&request.verb.as_str())
    };
    let writes: Vec<_> = env.requests_since(0).into_iter().filter(is_write).collect();
    let terms = writes.chunk_by(|a, b| a.user == b.user);
    let leaders = terms.map(|term| term[0].user.rsplit(':').next().unwrap());
    assert_eq!(leaders.collect::<Vec<_>>(), ["first", "second", "third", "fourth"], "{writes:#?}");
    assert_eq!(writes.last().unwrap().name, "oplift-leader");
}
