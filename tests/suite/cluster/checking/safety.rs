//! What a check writes, what it needs, and what it leaves behind.

use serde_json::json;

use super::{NARROW, checks, finding, install, report};
use crate::support::{Chart, ClusterEnv, TestEnv, Widget, items, wait};

const STRICT: &str = "{size: {type: integer, maximum: 2}}";

/// An upgrade that erases a value, makes a resource invalid, and changes a selector.
fn harmful_upgrade(env: &ClusterEnv) -> String {
    install(env, "widget", &Chart::new(&Widget::new("1.0.0")).templated(), "");
    let mut new = Widget::new("2.0.0").fields(STRICT);
    new.deployment["spec"]["selector"]["matchLabels"] = json!({"new": "a"});
    new.deployment["spec"]["template"]["metadata"]["labels"] = json!({"new": "a"});
    format!("widget {} -n widget-system", Chart::new(&new).templated().write(env))
}

fn scratch_crds(env: &ClusterEnv) -> usize {
    let listed = env.cluster.get_path(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?labelSelector=oplift.dev/scratch",
    );
    items(&listed.unwrap()["items"])
        .iter()
        .filter(|it| it["metadata"]["deletionTimestamp"].is_null())
        .count()
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn each_documented_role_is_enough_for_its_mode_and_less_never_passes_silently() {
    let env = ClusterEnv::without_oplift();
    let arguments = harmful_upgrade(&env);
    env.apply(include_str!("../../../../deploy/check/roles.yaml"));
    env.kubectl("create clusterrole narrow --verb=get,list --resource=crd,widgets");
    let bind = |role: &str, probe: &str| {
        env.kubectl(&format!("create clusterrolebinding {role} --clusterrole {role} --user ci"));
        wait(role, || env.can(&format!("{probe} --as ci")));
    };
    let check = |flags: &str| {
        let checked = report(&env, &format!("check {arguments} --as ci {flags}"));
        (checks(&checked, "block").join(" "), checks(&checked, "unchecked").join(" "))
    };
    assert_eq!(check(""), (String::new(), "release rights".into()));
    env.oplift(&format!("check {arguments} --as ci --fail-on unchecked"))
        .refused(&["not everything was checked"]);
    bind("narrow", "list crd");
    assert_eq!(
        check(""),
        ("erased-field".into(), "dry-run invalid-resource release rights".into())
    );

    bind("oplift-check-read", "list secrets");
    let offset = env.audit_offset();
    assert_eq!(
        check("--read-only"),
        ("erased-field immutable-field".into(), "dry-run invalid-resource".into())
    );
    let mut requests = env.requests_since(offset);
    requests.retain(|it| {
        it.is_oplift_request() && (it.code == 403 || !["get", "list"].contains(&&*it.verb))
    });
    assert_eq!(requests, []);
    env.oplift("check --all --read-only --as ci").exits(0, &["widget-system/widget"]);

    let all = "erased-field immutable-field invalid-resource";
    bind("oplift-check-validate", "create crd");
    assert_eq!(check(""), (all.into(), "dry-run".into()));
    bind("oplift-upgrade-crds", "patch crd");
    let v2 = Widget::new("3.0.0").versions([Widget::api_version(
        "v2",
        true,
        "{size: {type: integer}, colour: {type: string}}",
    )]);
    let v2 = Chart::new(&v2).templated().write(&env);
    env.oplift(&format!(
        "upgrade-crds widget {v2} -n widget-system --as ci --dry-run --fail-on unchecked"
    ))
    .ok();
    env.kubectl("delete clusterrolebinding oplift-upgrade-crds");
    bind("oplift-check-dry-run", "create deployments");
    assert_eq!(check(""), (all.into(), String::new()));
    assert_eq!(scratch_crds(&env), 0);

    env.kubectl("delete clusterrolebinding oplift-check-dry-run");
    bind("oplift-upgrade-crds", "watch crd");
    env.oplift(&format!("upgrade-crds widget {v2} -n widget-system --as ci")).ok();
    assert_eq!(env.find("crd widgets.widget.example")["status"]["storedVersions"], json!(["v2"]));
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn scratch_crds_are_removed_after_an_interrupt() {
    let env = ClusterEnv::without_oplift();
    let arguments = harmful_upgrade(&env);
    // Without the right to patch their status, each validation waits for two seconds.
    env.apply(include_str!("../../../../deploy/check/roles.yaml"));
    for role in ["oplift-check-read", "oplift-check-validate"] {
        env.kubectl(&format!("create clusterrolebinding {role} --clusterrole {role} --user ci"));
    }
    wait("the roles", || env.can("create crd --as ci"));
    for (signal, code) in
        [(rustix::process::Signal::INT, 130), (rustix::process::Signal::TERM, 143)]
    {
        let mut check = env.command(&format!("check {arguments} --as ci")).spawn().unwrap();
        wait("a scratch CRD", || scratch_crds(&env) > 0);
        rustix::process::kill_process(rustix::process::Pid::from_child(&check), signal).unwrap();
        assert_eq!(check.wait().unwrap().code(), Some(code));
        assert_eq!(scratch_crds(&env), 0);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn many_resources_take_few_requests_and_the_invalid_one_among_them_is_still_found() {
    let env = ClusterEnv::without_oplift();
    env.apply(&Widget::new("1.0.0").crd.to_string());
    env.kubectl("wait crd --all --for=condition=Established");
    for number in 0..400 {
        let name = format!("w{number:03}");
        let widget = json!({
            "apiVersion": "widget.example/v1",
            "kind": "Widget",
            "metadata": {"name": name},
            "spec": {"size": number.min(199)},
        });
        let path = format!("/apis/widget.example/v1/namespaces/default/widgets/{name}");
        env.cluster.patch_path(&path, "test", testbed::Patch::Apply, &widget).unwrap();
    }
    let mut new = Widget::new("2.0.0").fields(NARROW).crd;
    new["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["x-kubernetes-validations"] =
        json!([{"rule": "self.size != 77"}, {"rule": "self.size >= oldSelf.size"}]);
    env.write("crd.json", new.to_string());

    let offset = env.audit_offset();
    let checked = report(&env, "check --manifests crd.json");
    assert_eq!(finding(&checked, "invalid-resource")["object"], "Widget default/w077");
    let trials = env
        .requests_since(offset)
        .iter()
        .filter(|it| it.resource == "oplifttrials" && it.verb == "create")
        .count();
    // Eight batches, one of them again singly, and that resource under the old schema.
    assert_eq!(trials, 8 + 25 + 1);
}
