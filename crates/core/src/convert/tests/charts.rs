//! Flux's and Argo CD's manifests.

use oplift_api::{json, kinds::APPLICATION};
use serde_json::json;

use super::*;

const HTTP: &str = "url: 'https://charts.example/', interval: 1h";
const CATALOG: &str = "{helmRepository: 'https://charts.example/', pollInterval: 60m}";
const AUTOMATED: &str = "syncPolicy: {automated: {}}";

fn repository(spec: &str) -> String {
    object(HELM_REPOSITORY, "name: repo, namespace: flux", &format!("spec: {{{spec}}}"))
}

fn release(chart: &str, spec: &str) -> String {
    let source = "sourceRef: {kind: HelmRepository, name: repo}";
    let spec = format!(
        "spec: {{interval: 5m, chart: {{spec: {{chart: db, {source}, {chart}}}}}, {spec}}}"
    );
    object(HELM_RELEASE, "name: db, namespace: flux", &spec)
}

fn pinned(spec: &str) -> String {
    release("version: 1.2.3", spec)
}

fn referring(kind: Kind, spec: &str) -> [String; 2] {
    let reference = format!("spec: {{chartRef: {{kind: {}, name: chart}}}}", kind.name);
    [
        object(HELM_RELEASE, "name: db, namespace: flux", &reference),
        object(kind, "name: chart, namespace: flux", &format!("spec: {{{spec}}}")),
    ]
}

fn application(spec: &str) -> String {
    let spec = format!("spec: {{project: default, destination: {{namespace: a}}, {spec}}}");
    object(APPLICATION, "name: app, namespace: argocd", &spec)
}

fn argo(helm: &str, rest: &str) -> String {
    let chart = "repoURL: 'https://charts.example', chart: db, targetRevision: 1.2.3";
    application(&format!("source: {{{chart}, helm: {{{helm}}}}}, {rest}"))
}

/// Demands these fields of the only Subscription, and one note with each of `noted`.
#[track_caller]
fn has(input: &[String], expected: &str, noted: &[&str]) {
    let conversion = manifests(&objects(&input.concat()), &[]).unwrap();
    let [subscription] = &conversion.subscriptions[..] else { panic!("{conversion:?}") };
    let spec = &subscription.object.body()["spec"];
    json::typed_copy::<SubscriptionSpec>(spec).unwrap();
    for (field, value) in yaml(expected).as_object().unwrap() {
        assert_eq!(spec[field], *value, "{field}");
    }
    let notes: Vec<&str> = conversion.notes.iter().map(|note| note.message.as_str()).collect();
    assert_eq!(notes.len(), noted.len(), "{notes:#?}");
    for phrase in noted {
        assert!(notes.iter().any(|note| note.contains(phrase)), "{phrase} in {notes:#?}");
    }
}

#[test]
fn a_helm_release_of_any_version_converts_with_its_repository() {
    let subscription = "{catalog: repo, version: 1.2.3, namespace: flux, releaseName: db}";
    for version in ["v2", "v2beta2", "v2beta1"] {
        let release = pinned("install: {crds: CreateReplace, createNamespace: true}")
            .replace("/v2", &format!("/{version}"));
        check(&[release, repository(HTTP)], &format!("[{CATALOG}, {subscription}]"), &[]);
    }
    check(&[pinned("")], &format!("[{subscription}]"), &[]);
    check(&[repository(HTTP)], &format!("[{CATALOG}]"), &[]);
    let live = manifests(&objects(&pinned("")), &objects(&repository(HTTP))).unwrap();
    assert_eq!(live.catalogs[0].object.body()["spec"], yaml(CATALOG));
}

#[test]
fn a_source_is_found_only_in_its_namespace() {
    let catalogs = |input: String| manifests(&objects(&input), &[]).unwrap().catalogs.len();
    let oci = repository("type: oci, url: 'oci://r.example/charts'");
    assert_eq!(catalogs(pinned("") + &oci), 1);
    assert_eq!(catalogs(pinned("") + &oci.replace("namespace: flux", "namespace: other")), 0);
    assert_eq!(catalogs(pinned("") + &oci.replace(", namespace: flux", "")), 1);
}

#[test]
fn the_release_has_the_name_that_flux_gave_it() {
    has(&[pinned("targetNamespace: a")], "{releaseName: a-db, namespace: a}", &[]);
    has(
        &[pinned("targetNamespace: a, releaseName: x, storageNamespace: a")],
        "{releaseName: x}",
        &[],
    );
    has(&[pinned("storageNamespace: b")], "{namespace: flux}", &["spec.storageNamespace"]);
    let long = |length| [pinned(&format!("targetNamespace: {}", "n".repeat(length)))];
    has(&long(50), &format!("{{releaseName: {}-db}}", "n".repeat(50)), &[]);
    has(&long(51), &format!("{{releaseName: {}-aabbd49adf2c}}", "n".repeat(40)), &[]);
}

#[test]
fn a_range_without_an_upper_bound_is_reported() {
    for (written, expected) in [("", "null"), ("version: '*'", "null"), ("version: '>=1'", "'>=1'")]
    {
        has(&[release(written, "")], &format!("{{version: {expected}}}"), &["no upper bound"]);
    }
    has(&[release("version: 1.x", "")], "{version: 1.x}", &[]);
    refused(&[release("version: newest", "")], "spec.chart.spec.version");
}

#[test]
fn charts_in_registries_convert() {
    let oci = "type: oci, url: 'oci://r.example/charts/', insecure: true, secretRef: {name: s}";
    check(
        &[pinned(""), repository(oci)],
        "[{repositories: [r.example/charts/db], pollInterval: 5m, plainHTTP: true, pullSecretRef: {name: s}},
          {catalog: db, version: 1.2.3, namespace: flux, releaseName: db}]",
        &["spec.secretRef: copy the Secret s"],
    );
    let at =
        |it: &str| referring(OCI_REPOSITORY, &format!("url: 'oci://r.example/pg', ref: {{{it}}}"));
    has(&at("tag: v1.2.3_4"), "{package: pg, catalog: chart, version: 1.2.3+4}", &[]);
    has(&at("tag: 1.0.0, semver: 2.x"), "{version: 2.x}", &[]);
    has(&at("tag: 1.0.0, semver: 2.x, digest: 'sha256:0'"), "{version: 1.0.0}", &["digest"]);
    has(&at(""), "{version: null}", &["no upper bound"]);
    refused(&at("digest: 'sha256:0'"), "give that in spec.ref.tag");
    refused(&at("tag: main"), "is not a version");
    refused(&at("")[..1], "OCIRepository flux/chart says which chart this is; give it too");

    let chart = "chart: pg, version: 2.x, sourceRef: {kind: HelmRepository, name: repo}";
    let input = [referring(HELM_CHART, chart).concat(), repository(HTTP)];
    has(&input, "{package: pg, catalog: repo, version: 2.x}", &[]);
}

#[test]
fn values_keep_their_nulls_namespace_and_precedence() {
    let from = |entry: &str| {
        [pinned(&format!(
            "values: {{a: {{b: 1, c: null}}, l: [1]}}, valuesFrom: [{{kind: Secret, name: s, {entry}}}]"
        ))]
    };
    let all = "{values: {a: {b: 1, c: null}, l: [1]}}";
    has(&from(""), "{valuesFrom: [{kind: Secret, name: s, namespace: flux}]}", &[]);
    has(&from("targetPath: a.d"), all, &[]);
    has(&from("targetPath: a.b"), "{values: {a: {c: null}, l: [1]}}", &["a.b is left out"]);
    has(&from("targetPath: a.b, optional: true"), all, &["now overrides a.b"]);
    has(&from("targetPath: 'l[1]'"), all, &["now overrides l[1]"]);
    has(&from("other: 1"), all, &["spec.valuesFrom[0].other: not carried over"]);
    has(
        &[release("version: 1.2.3, valuesFiles: [values.yaml, ha.yaml]", "")],
        "{valuesFrom: [{kind: ConfigMap, name: db-values-1, namespace: flux}]}",
        &["cannot read ha.yaml"],
    );
    let ours = object(api::SUBSCRIPTION, "name: db", "spec: {values: {a: null}, channel: null}");
    check(&[ours], "[{values: {a: null}}]", &[]);
}

#[test]
fn settings_of_a_helm_release_are_converted_or_reported() {
    let off = |actions: &[&str]| {
        let sections = actions.iter().map(|action| format!("{action}: {{disableHooks: true}}"));
        [pinned(&sections.collect::<Vec<_>>().join(", "))]
    };
    has(&off(&["install", "upgrade", "rollback", "uninstall"]), "{hooks: Skip}", &[]);
    has(&off(&["upgrade"]), "{hooks: Skip}", &["holds for every action"]);
    has(&off(&["uninstall"]), "{hooks: null}", &["set it to Skip"]);
    has(
        &[pinned(
            "suspend: true, timeout: 5m, upgrade: {timeout: 20m, force: true}, install: {crds: Skip},
             dependsOn: [{name: certs}], kubeConfig: {secretRef: {name: k}}, novel: 1",
        )],
        "{suspend: true, upgrade: {timeout: 1200s}}",
        &["force", "externalAPIGroups", "wait for certs", "kubeConfig", "spec.novel"],
    );
    has(
        &[pinned(
            "driftDetection: {mode: enabled, ignore: [
               {paths: [/spec/replicas], target: {kind: Deployment, name: '(a|b)'}},
               {paths: [/data]}, {paths: [/data], target: {kind: Secret, name: 'a-.*'}},
               {paths: [/data], target: {kind: Secret, labelSelector: a=b}}]}",
        )],
        "{ignoreDifferences: [{kind: Deployment, name: a, jsonPointers: [/spec/replicas]},
                              {kind: Deployment, name: b, jsonPointers: [/spec/replicas]}]}",
        &["ignore[1].target", "ignore[2].target", "ignore[3].target"],
    );
}

#[test]
fn patches_carry_over_only_if_they_mean_the_same() {
    let input = pinned(
        "postRenderers: [{kustomize: {
           patches: [
             {target: {kind: Service}, patch: '[{op: remove, path: /spec/type}]'},
             {patch: '{kind: Deployment, metadata: {name: d}, spec: {template: {spec: {containers: []}}}}'},
             {patch: '{kind: Service, metadata: {name: s}, $patch: delete}'}],
           patchesStrategicMerge: [{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {replicas: null}}],
           images: [{name: a, newTag: b}]}}]",
    );
    let conversion = manifests(&objects(&input), &[]).unwrap();
    let patches =
        json::items(&conversion.subscriptions[0].object.body()["spec"]["config"]["patches"]);
    let read = |it: &Value| json!([it["target"], yaml(json::text(&it["patch"]))]);
    assert_eq!(
        patches.iter().map(read).collect::<Value>(),
        yaml(
            "[[{kind: Deployment, name: d}, {spec: {replicas: null}}],
              [{kind: Service}, [{op: remove, path: /spec/type}]]]"
        )
    );
    has(&[input], "{}", &["patches[1].patch", "patches[2].patch", "kustomize.images"]);
}

#[test]
fn what_is_not_in_a_chart_repository_is_left_out() {
    let git = pinned("values: {a: 1}").replace("HelmRepository", "GitRepository");
    check(&[git], "[]", &["spec.chart.spec.sourceRef: left out: the chart is in a GitRepository"]);
    let git = application("source: {repoURL: 'https://git.example/x.git', path: chart}");
    check(&[git], "[]", &["spec.source.path: left out", "spec: left out"]);
    refused(&[pinned(""), argo("", "")], "installs db too");
}

#[test]
fn an_application_converts_from_each_kind_of_repository() {
    let subscription = "{package: db, catalog: db, version: 1.2.3, namespace: a, releaseName: app}";
    let http = "{helmRepository: 'https://charts.example', charts: [db]}";
    check(&[argo("", AUTOMATED)], &format!("[{http}, {subscription}]"), &[]);
    for source in ["repoURL: r.example/c, chart: db", "repoURL: 'oci://r.example/c/db', path: ."] {
        let input =
            application(&format!("source: {{{source}, targetRevision: 1.2.3}}, {AUTOMATED}"));
        check(&[input], &format!("[{{repositories: [r.example/c/db]}}, {subscription}]"), &[]);
    }
    let input = application(&format!(
        "{AUTOMATED}, sources: [
           {{repoURL: r.example, chart: a, targetRevision: 1.x, helm: {{valueFiles: [$git/a.yaml]}}}},
           {{repoURL: r.example, chart: b, targetRevision: 2.x, helm: {{releaseName: b}}}},
           {{repoURL: 'https://git.example/x.git', targetRevision: HEAD, ref: git}}]"
    ));
    check(
        &[input],
        "[{repositories: [r.example/a]}, {repositories: [r.example/b]},
          {catalog: a, version: 1.x, namespace: a, releaseName: app,
           valuesFrom: [{kind: ConfigMap, name: a-values-1, namespace: argocd}]},
          {catalog: b, version: 2.x, namespace: a, releaseName: b}]",
        &["spec.sources[0].helm.valueFiles: oplift cannot read $git/a.yaml"],
    );
}

#[test]
fn values_have_argo_cds_precedence() {
    let values = |helm: &str, expected: &str, noted: &[&str]| {
        has(&[argo(helm, AUTOMATED)], &format!("{{values: {expected}}}"), noted);
    };
    values("values: 'a: null'", "{a: null}", &[]);
    values("values: '# none'", "null", &[]);
    values("values: 'a: 1', valuesObject: {b: null}", "{b: null}", &["helm.values: not carried"]);
    values(
        r"values: '{a: 0, l: [{k: 1}]}', parameters: [
           {name: a, value: '1', forceString: true}, {name: a, value: '2'}, {name: 'l[0].m', value: 'true'},
           {name: 'b\.c', value: 'p,q\,r'}, {name: d, value: '{p,q}'}, {name: e},
           {name: f, value: '$ARGOCD_APP_NAME.${ARGOCD_APP_NAMESPACE} $$5 $'}]",
        "{a: '1', l: [{k: 1, m: true}], b.c: 'p,q,r', d: [p, q], e: '', f: 'app.a $5 $'}",
        &[],
    );
    values("parameters: [{name: a, value: '1000000'}]", "{a: 1000000}", &["1e+06"]);
}

#[test]
fn errors_quote_no_value_or_login() {
    for (input, phrase) in [
        (argo("values: 'a: [hunter2'", ""), "helm.values: it must be"),
        (argo("valuesObject: hunter2", ""), "helm.valuesObject: it must be"),
        (argo("parameters: [{name: a, value: $hunter2}]", ""), "parameters[0].value"),
        (argo("parameters: [{name: 'a[x]', value: hunter2}]", ""), "bad index"),
        (argo("parameters: hunter2", ""), "helm.parameters: it must be a list"),
        (argo("fileParameters: [{name: a, path: b}]", ""), "move their content"),
        (pinned("values: hunter2"), "spec.values: it must be"),
        (repository("url: 'https://me:hunter2@charts.example'"), "holds a login"),
    ] {
        let error = manifests(&objects(&input), &[]).unwrap_err().to_string();
        assert!(error.contains(phrase) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn the_sync_policy_and_ignored_differences_convert() {
    for policy in ["", "syncPolicy: {automated: {enabled: false}}"] {
        has(&[argo("", policy)], "{upgrade: {approval: Manual}}", &["syncs were manual"]);
    }
    has(
        &[argo(
            "skipCrds: true",
            "syncPolicy: {automated: {prune: true, selfHeal: false}, syncOptions: [CreateNamespace=true, Replace=true, Delete=false]},
             ignoreDifferences: [
               {kind: Secret, name: s, jsonPointers: [/data]},
               {group: '*', kind: W, jqPathExpressions: ['.hooks[0].ca', '.hooks[]?.ca']},
               {group: '*', kind: '*', managedFieldsManagers: [m]}]",
        )],
        "{upgrade: null, uninstall: {policy: Orphan}, ignoreDifferences: [
           {group: '', kind: Secret, name: s, jsonPointers: [/data]}, {kind: W, jsonPointers: [/hooks/0/ca]}]}",
        &["skipCrds", "selfHeal", "Replace=true", ".hooks[]?.ca", "no wildcards"],
    );
}
