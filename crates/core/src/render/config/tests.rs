use oplift_format::testing::{objects, yaml};

use super::*;

fn workload(kind: &str) -> String {
    format!(
        "---\n{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: w, annotations: {{own: x}}}}, spec: {{template: {{spec: {{containers: [{{
          name: {kind}, volumeMounts: [{{name: work, mountPath: /a}}, {{name: tmp, mountPath: /tmp}}]}}]}}}}}}}}\n"
    )
}

fn config(settings: &str) -> Config {
    json::typed(yaml(&format!("{{{settings}}}"))).unwrap()
}

fn configured(manifests: &str, settings: &str) -> Result<Vec<Object>, String> {
    let mut all = objects(manifests);
    apply(&config(settings), &mut all).map(|()| all).map_err(|error| error.to_string())
}

fn container(workload: &Object) -> &Value {
    &workload.body()["spec"]["template"]["spec"]["containers"][0]
}

#[test]
fn every_mount_takes_effect() {
    let mounts = |words: &str| {
        let pairs = words.split(' ').filter_map(|word| word.split_once(':'));
        pairs.map(|(name, path)| json!({"name": name, "mountPath": path})).collect::<Value>()
    };
    for (added, expected) in [
        ("work:/b", "work:/b tmp:/tmp"),
        ("new:/b new:/c", "work:/a tmp:/tmp new:/b new:/c"),
        ("work:/b work:/c", "work:/b tmp:/tmp work:/c"),
        ("work:/b work:/a", "work:/a tmp:/tmp work:/b"),
        ("new:/tmp new:/tmp", "work:/a new:/tmp"),
        ("work:/tmp tmp:/a", "tmp:/a work:/tmp"),
    ] {
        let all = configured(&workload("Deployment"), &format!("volumeMounts: {}", mounts(added)));
        assert_eq!(container(&all.unwrap()[0])["volumeMounts"], mounts(expected), "{added}");
    }
}

fn warnings(manifests: &str, settings: &str) -> Vec<Finding> {
    without_effect(&config(settings), &configured(manifests, settings).unwrap())
}

fn running_with(arguments: &str) -> String {
    let arguments = json!(arguments.split(' ').collect::<Vec<_>>());
    workload("Deployment").replace("volumeMounts:", &format!("args: {arguments}, volumeMounts:"))
}

#[test]
fn arguments_go_to_the_end_unless_they_replace_a_flag_before_the_separator() {
    for (before, after, is_doubtful) in [
        ("-a=1 -b", "-b -a=2", false),
        ("-a=1 -b -- file", "-b -a=2 -- file", false),
        ("-- program", "-- program -a=2", false),
        ("-g -- program -a=1", "-g -- program -a=2", true),
        ("-g -- program -b", "-g -- program -b -a=2", false),
        ("-g -- /manager", "-g -- /manager -a=2", true),
        ("--log=x -- /manager", "--log=x -- /manager -a=2", true),
        ("-c script --", "-c script -- -a=2", true),
    ] {
        let (manifests, settings) = (running_with(before), "args: [-a=2]");
        let all = configured(&manifests, settings).unwrap();
        assert_eq!(container(&all[0])["args"], json!(after.split(' ').collect::<Vec<_>>()));
        assert_eq!(warnings(&manifests, settings).len(), usize::from(is_doubtful), "{before}");
    }
}

#[test]
fn a_flag_gets_before_the_separator_as_advised() {
    let manifests = running_with("-b -- file");
    let warning = warnings(&manifests, "args: [-a]").remove(0);
    assert!(warning.message.ends_with("set them with spec.config.patches instead"), "{warning}");
    let patch = "patches: [{target: {kind: Deployment}, patch: '[{op: add, path: /spec/template/spec/containers/0/args/0, value: -a}]'}]";
    let all = configured(&manifests, patch).unwrap();
    assert_eq!(container(&all[0])["args"], json!(["-a", "-b", "--", "file"]));
    assert_eq!(warnings(&manifests, patch), []);
}

#[test]
fn a_workload_that_the_general_settings_skip_is_reported_until_it_is_configured_as_advised() {
    let skipped = |first: &str, settings: &str| -> Vec<String> {
        let manifests = workload(first) + &workload("DaemonSet");
        warnings(&manifests, settings).into_iter().map(|it| it.object).collect()
    };
    let general = "env: [{name: A, value: b}]";
    assert_eq!(skipped("StatefulSet", general), [""; 0]);
    assert_eq!(skipped("Deployment", "containers: [{name: Deployment, args: [-a]}]"), [""; 0]);
    for (more, expected) in [
        ("", &["DaemonSet w"][..]),
        ("containers: [{name: Deployment}]", &["DaemonSet w"]),
        ("containers: [{name: DaemonSet, env: [{name: A, value: b}]}]", &[]),
        ("patches: [{target: {kind: DaemonSet}, patch: '{}'}]", &[]),
    ] {
        assert_eq!(skipped("Deployment", &format!("{general}, {more}")), expected, "{more}");
    }
}

#[test]
fn other_workloads_are_configured_where_no_deployment_can_be() {
    let settings = "replicas: 2, args: [-a], containers: [{name: DaemonSet, args: [-b]}]";
    let outcome = |first: &str| {
        let all = configured(&(workload(first) + &workload("DaemonSet")), settings).unwrap();
        all.iter()
            .map(|it| json!([it.body()["spec"]["replicas"], container(it)["args"]]))
            .collect::<Value>()
    };
    assert_eq!(outcome("StatefulSet"), json!([[2, ["-a"]], [null, ["-a", "-b"]]]));
    assert_eq!(outcome("Deployment"), json!([[2, ["-a"]], [null, ["-b"]]]));
}

#[test]
fn a_setting_that_cannot_take_effect_is_refused_and_the_advice_works() {
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {ttlSecondsAfterFinished: 1}}";
    let patch = |text: &str| format!("patches: [{{target: {{kind: Job}}, patch: '{text}'}}]");
    let (deployment, daemons) = (workload("Deployment"), workload("DaemonSet"));
    let (one, other) = ("{name: a, mountPath: /x}", "{name: a, mountPath: /x, subPath: b}");
    let named = |fields: &str| format!("containers: [{{name: Deployment, {fields}}}]");
    for (manifests, refused, phrase, corrected) in [
        (job, "nodeSelector: {}".into(), "use spec.config.patches", patch("spec: {suspend: true}")),
        (
            job,
            patch("spec: {ttlSecondsAfterFinished: 2}"),
            "/spec/ttlSecondsAfterFinished",
            patch("{}"),
        ),
        (job, patch("status: {active: 1}"), "/status of Job j", patch("{}")),
        (&daemons, "replicas: 2".into(), "remove", String::new()),
        (
            &deployment,
            format!("volumes: [{one}, {other}]"),
            "volumes has the same name at [0] and [1]",
            format!("volumes: [{one}]"),
        ),
        (
            &deployment,
            named(&format!("volumeMounts: [{one}, {other}]")),
            "containers[0].volumeMounts",
            named(&format!("volumeMounts: [{other}]")),
        ),
        (
            &deployment,
            named("deployment: typo"),
            "\"typo/Deployment\", but the bundle's containers are: w/Deployment",
            named("deployment: w"),
        ),
    ] {
        let error = configured(manifests, &refused).unwrap_err();
        assert!(error.contains(phrase), "{error}");
        configured(manifests, &corrected).unwrap();
    }
}

#[test]
fn what_olm_ignores_is_reported() {
    let warnings = |settings: &str| warnings(&workload("Deployment"), settings).len();
    assert_eq!(warnings("annotations: {own: z, new: z}, selector: {}"), 2);
    let patch =
        "patches: [{target: {kind: Deployment}, patch: 'metadata: {annotations: {own: z}}'}]";
    assert_eq!(warnings(&format!("annotations: {{own: z}}, {patch}")), 0);
}

#[test]
fn a_patch_of_an_object_that_is_not_applied_is_refused() {
    let namespace = objects("{apiVersion: v1, kind: Namespace, metadata: {name: n1}}");
    let config = config("patches: [{target: {kind: Namespace}, patch: '{}'}]");
    assert!(check_applied(&config, &namespace, &[namespace[0].id().clone()].into()).is_ok());
    let refusal = check_applied(&config, &namespace, &[].into()).unwrap_err();
    assert!(refusal.to_string().contains("Namespace n1 existed before"), "{refusal}");
    assert!(refusal.to_string().ends_with("remove the patch"), "{refusal}");
    check_applied(&Config { patches: Vec::new(), ..config }, &namespace, &[].into()).unwrap();
}
