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

#[test]
fn arguments_go_where_the_program_reads_its_flags() {
    for (before, after) in [
        ("-a=1 -b -- file", "-b -a=2 -- file"),
        ("-- program", "-- program -a=2"),
        ("-g -- program -a=1", "-g -- program -a=2"),
    ] {
        let mut container = json!({"args": before.split(' ').collect::<Vec<_>>()});
        add_arguments(&["-a=2".into()], &mut container);
        assert_eq!(container["args"], json!(after.split(' ').collect::<Vec<_>>()));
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
    let warnings = |settings: &str| {
        let rendered = configured(&workload("Deployment"), settings).unwrap();
        without_effect(&config(settings), &rendered).len()
    };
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
