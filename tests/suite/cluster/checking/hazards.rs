//! Each kind of hazard, and its harmless twin, compared with what Helm then does.

use serde_json::json;

use super::{
    NARROW, checks, finding, install, report,
    truth::{Outcome, compare},
};
use crate::support::{Chart, ClusterEnv, TestEnv, Widget, assert_mentions, items, wait};

const PASSWORD: &str = "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: {{ randAlphaNum 20 | quote }} }}";
const KEPT_PASSWORD: &str = r#"{{ $old := lookup "v1" "Secret" .Release.Namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data: {password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $old | quote }} }"#;
const COLOURED: &str = "{size: {type: integer}, colour: {type: string}}";
const FIXED_PASSWORD: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: first}}";
const SETTINGS: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: first}}";
const OWNER: &str = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: owner}}";
const JOB_OF_REVISION: &str = "{apiVersion: batch/v1, kind: Job, metadata: {name: 'job-{{ .Release.Revision }}'},
    spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: 'job:{{ .Chart.Version }}'}]}}}}";

/// Has the check that blocks, if one is to.
struct Hazard {
    package: &'static str,
    old: fn(Widget) -> Chart,
    new: fn(Widget) -> Chart,
    /// What happens to the cluster between the install and the upgrade.
    meanwhile: fn(&ClusterEnv, &str),
    install_flags: &'static str,
    upgrade_flags: &'static str,
    block: Option<&'static str>,
}

#[expect(clippy::needless_pass_by_value, reason = "the table's functions change the widget")]
fn plain(widget: Widget) -> Chart {
    Chart::new(&widget)
}

fn templated(widget: Widget) -> Chart {
    plain(widget).templated()
}

fn template(chart: Chart, manifest: &str) -> Chart {
    chart.file("templates/extra.yaml", &format!("---\n{manifest}"))
}

fn hazard(
    package: &'static str,
    old: fn(Widget) -> Chart,
    new: fn(Widget) -> Chart,
    block: Option<&'static str>,
) -> Hazard {
    Hazard { package, old, new, meanwhile: |_, _| {}, install_flags: "", upgrade_flags: "", block }
}

fn crd_hazards() -> Vec<Hazard> {
    let crd_if_asked = |it: Widget| {
        let crd = format!("{{{{ if .Values.crds }}}}\n{:#}\n{{{{ end }}}}", it.crd);
        plain(it).without("crds/crd.yaml").file("templates/crd.yaml", &crd)
    };
    let only_v2 = |it: Widget| {
        templated(it.versions([Widget::api_version(
            "v2",
            true,
            "{size: {type: integer}, colour: {type: string}}",
        )]))
    };
    let keep = |env: &ClusterEnv, package: &str| {
        env.kubectl(&format!(
            "annotate crd widgets.{package}.example helm.sh/resource-policy=keep"
        ));
    };
    let upgrade_crds = |env: &ClusterEnv, package: &str| {
        let newer = templated(
            Widget::for_package(package, "3.0.0")
                .fields(&COLOURED.replace("}}", "}, shape: {type: string}}")),
        );
        env.oplift(&format!("upgrade-crds {package} {} -n {package}-system", newer.write(env)))
            .ok();
        wait("the new field", || {
            let patch = r#"{"spec":{"shape":"round"}}"#;
            let name = env.kubectl(&format!("get widgets.{package}.example -n default -o name"));
            env.kubectl(&format!("patch {name} -n default --type merge -p {patch} -o json"))
                .contains("round")
        });
    };
    let asked = |package, upgrade_flags, block| Hazard {
        install_flags: "--set crds=true",
        upgrade_flags,
        ..hazard(package, crd_if_asked, crd_if_asked, block)
    };
    vec![
        hazard("routine", templated, templated, None),
        hazard("erased", templated, |it| templated(it.fields(NARROW)), Some("erased-field")),
        hazard("skipped", plain, |it| plain(it.fields(NARROW)), None),
        hazard(
            "invalid",
            templated,
            |it| {
                templated(it.fields("{size: {type: integer, maximum: 2}, colour: {type: string}}"))
            },
            Some("invalid-resource"),
        ),
        hazard("stored", templated, only_v2, Some("stored-version")),
        hazard("dropped", templated, |it| plain(it).without("crds/crd.yaml"), Some("deleted-crd")),
        hazard("moved", templated, plain, Some("deleted-crd")),
        Hazard { meanwhile: keep, ..hazard("kept", templated, plain, None) },
        hazard("unmarked", plain, templated, Some("conflict")),
        Hazard {
            meanwhile: upgrade_crds,
            ..hazard(
                "reverted",
                |it| templated(it.fields(COLOURED)),
                |it| templated(it.fields(COLOURED)),
                Some("erased-field"),
            )
        },
        asked("reused", "", None),
        asked("forgotten", "--set other=1", Some("deleted-crd")),
        asked("merged", "--set other=1 --reuse-values", None),
        Hazard {
            upgrade_flags: "--install",
            ..hazard("again", plain, |it| plain(it.fields(NARROW)), None)
        },
    ]
}

fn object_hazards(is_server_side: bool) -> Vec<Hazard> {
    let reselected = |mut it: Widget| {
        it.deployment["spec"]["selector"]["matchLabels"]["tier"] = "new".into();
        it.deployment["spec"]["template"]["metadata"]["labels"]["tier"] = "new".into();
        plain(it)
    };
    let own_a_claim = |env: &ClusterEnv, package: &str| {
        let owner = env.owner(&format!("serviceaccount owner -n {package}-system"));
        env.apply(&format!(
            "{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data, namespace: {package}-system, ownerReferences: [{owner}]}},
              spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}}}"
        ));
    };
    let edit = |env: &ClusterEnv, package: &str| {
        env.kubectl(&format!("set image deployment/{package} operator=mine -n {package}-system"));
    };
    let create_owner = |env: &ClusterEnv, package: &str| {
        env.kubectl(&format!("create serviceaccount owner -n {package}-system"));
    };
    let rotate = |env: &ClusterEnv, package: &str| {
        env.patch(&format!("secret login -n {package}-system"), "stringData: {password: second}");
    };
    let freeze = |env: &ClusterEnv, package: &str| {
        env.patch(
            &format!("configmap settings -n {package}-system"),
            "{data: {a: second}, immutable: true}",
        );
    };
    let fixed_password = |it| template(plain(it), FIXED_PASSWORD);
    let settings = |it| template(plain(it), SETTINGS);
    let with_owner = |it| template(plain(it), OWNER);
    let job = |it| template(plain(it), JOB_OF_REVISION);
    let password = |it| template(plain(it), PASSWORD);
    let kept_password = |it| template(plain(it), KEPT_PASSWORD);
    let old_api = |it| {
        template(
            plain(it),
            "{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: old}}",
        )
    };
    let too_new = |it: Widget| {
        let fields = json!({"apiVersion": "v2", "name": it.package, "version": it.version, "kubeVersion": ">=9"});
        plain(it).file("Chart.yaml", &fields.to_string())
    };
    let new_kind = |mut it: Widget| {
        let resource = format!(
            "{{apiVersion: {}.example/v2, kind: Widget, metadata: {{name: own}}}}",
            it.package
        );
        it.crd["spec"]["versions"]
            .as_array_mut()
            .unwrap()
            .push(Widget::api_version("v2", false, NARROW));
        template(plain(it), &resource)
    };
    vec![
        hazard("selector", plain, reselected, Some("immutable-field")),
        hazard("port", |it| service_at(it, 80), |it| service_at(it, 81), None),
        hazard("revision", job, job, None),
        hazard("password", password, password, Some("generated-secret")),
        hazard("lookup", kept_password, kept_password, None),
        Hazard {
            meanwhile: own_a_claim,
            ..hazard("collected", with_owner, plain, Some("deleted-data"))
        },
        Hazard {
            meanwhile: rotate,
            ..hazard("rotated", fixed_password, fixed_password, Some("conflict"))
        },
        Hazard {
            meanwhile: freeze,
            ..hazard(
                "frozen",
                settings,
                settings,
                Some(if is_server_side { "conflict" } else { "immutable-field" }),
            )
        },
        hazard("pruned", with_owner, plain, None),
        hazard("api", plain, old_api, Some("removed-api")),
        hazard("early", plain, new_kind, Some("removed-api")),
        hazard("kube", plain, too_new, Some("chart")),
        Hazard {
            meanwhile: edit,
            ..hazard("edited", plain, plain, is_server_side.then_some("conflict"))
        },
        Hazard {
            meanwhile: create_owner,
            ..hazard("foreign", plain, with_owner, Some("conflict"))
        },
        Hazard {
            meanwhile: create_owner,
            upgrade_flags: "--take-ownership",
            ..hazard("taken", plain, with_owner, None)
        },
    ]
}

fn service_at(widget: Widget, port: u16) -> Chart {
    let spec = format!("{{ports: [{{name: web, port: {port} }} ] }}");
    template(
        plain(widget),
        &format!("{{apiVersion: v1, kind: Service, metadata: {{name: web}}, spec: {spec} }}"),
    )
}

fn sample(hazards: Vec<Hazard>) -> Vec<Hazard> {
    let step = if testbed::run_long_test("two in three of the hazards") { 1 } else { 3 };
    hazards.into_iter().step_by(step).collect()
}

/// A client-side release of Helm 4 is applied and recorded as one of Helm 3 is.
fn compare_all(hazards: Vec<Hazard>, method: &str) {
    let env = ClusterEnv::without_oplift();
    for Hazard { package, old, new, meanwhile, install_flags, upgrade_flags, block } in hazards {
        install(
            &env,
            package,
            &old(Widget::for_package(package, "1.0.0")),
            &format!("{method} {install_flags}"),
        );
        meanwhile(&env, package);
        let chart = new(Widget::for_package(package, "2.0.0")).write(&env);
        let stored = [
            format!("widgets.{package}.example -A"),
            format!("secrets,pvc -n {package}-system -l !owner"),
        ];
        let compared = compare(
            &env,
            &format!("{package} {chart} -n {package}-system {upgrade_flags}"),
            &stored,
        );
        assert_eq!(
            checks(&compared.report, "block"),
            Vec::from_iter(block),
            "{package}: {:#}",
            compared.report
        );
        assert_eq!(compared.outcome == Outcome::Harmless, block.is_none());
        println!("| {package} | {} | {:?} |", block.unwrap_or("none"), compared.outcome);
    }
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn every_harm_to_stored_resources_is_predicted_and_every_block_is_real() {
    compare_all(sample(crd_hazards()), "");
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn every_failure_over_other_objects_is_predicted_and_every_block_is_real() {
    compare_all(sample(object_hazards(true)), "");
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn the_same_holds_for_releases_that_are_applied_client_side() {
    let mut hazards = object_hazards(false);
    if testbed::run_long_test("every hazard for a client-side release") {
        hazards.extend(crd_hazards());
    } else {
        hazards
            .retain(|it| ["selector", "port", "edited", "rotated", "frozen"].contains(&it.package));
    }
    compare_all(hazards, "--server-side=false");
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn what_does_not_block_is_still_reported_and_secrets_are_masked() {
    let env = ClusterEnv::without_oplift();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: {{ .Values.password }} }}";
    install(
        &env,
        "widget",
        &template(plain(Widget::new("1.0.0")), secret),
        "--set password=hunter2-old",
    );
    let mut new = Widget::new("2.0.0")
        .fields("{size: {type: integer}, colour: {type: string}, shape: {type: string}}");
    new.role["rules"]
        .as_array_mut()
        .unwrap()
        .push(json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}));
    let chart =
        template(plain(new), secret).hook("migrate", "{helm.sh/hook: pre-upgrade}").write(&env);
    let line = format!(
        "check widget {chart} -n widget-system --set password=hunter2-new --atomic --wait --timeout 9m --install=false"
    );

    let checked = report(&env, &format!("{line} --diff"));
    assert_eq!((&checked["from"], &checked["path"]), (&json!("1.0.0"), &json!(["2.0.0"])));
    assert_eq!(checks(&checked, "warn"), ["rights", "skipped-crd", "takeover"]);
    assert_eq!(checks(&checked, "unchecked"), ["hook"]);
    assert_mentions(
        finding(&checked, "skipped-crd")["message"].as_str().unwrap(),
        &["lacks spec.shape", "upgrade-crds"],
    );
    let steps: Vec<String> = items(&checked["steps"])
        .iter()
        .map(|it| format!("{} {}", it["action"], it["object"]).replace('"', ""))
        .collect();
    assert_eq!(
        steps,
        [
            "hook Job widget-system/migrate",
            "update Secret widget-system/login",
            "update ClusterRole widget",
            "update Deployment widget-system/widget"
        ]
    );
    let text = env
        .oplift(&format!("{line} --diff"))
        .exits(0, &["data.password", "widget:2.0.0", "changes nothing"]);
    assert!(
        !format!("{text}{checked}").contains("hunter2") && !text.contains("aHVudGVy"),
        "{text}"
    );

    env.oplift(&format!("check widget {chart}"))
        .refused(&["no release widget in the namespace default"]);
    env.oplift(&format!("check other {chart} -n new --install --create-namespace"))
        .refused(&["belongs to the release widget-system/widget"]);
    env.kubectl("label secret sh.helm.release.v1.widget.v1 -n widget-system status=pending-upgrade --overwrite");
    env.oplift(&line).refused(&["helm rollback widget 1 -n widget-system"]);
    env.helm("rollback widget 1 -n widget-system");
    env.oplift(&line).ok();
}
