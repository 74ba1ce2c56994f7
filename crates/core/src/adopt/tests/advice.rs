//! An adoption that is refused for its namespaces passes with those that the error names.

use oplift_format::testing::example;

use super::*;
use crate::render::{RenderInput, render};

#[test]
fn about_tenants_names_every_namespace() {
    let running = |number: usize| {
        let metadata = format!("namespace: team-{number}");
        Workload::from_object(&deployment(&metadata, "", "containers: [{image: 'op:1.2.0'}]"))
    };
    // More than a message usually lists.
    let live: Vec<Workload> = (0..12).map(running).collect();
    let (_, found) =
        detect::match_release(&live[..1], &entry("1.2.0"), release("1.2.0"), &live).unwrap();
    let check = |spec: &str| found.check_namespaces(&json::typed(yaml(spec)).unwrap());

    let message = check("{}").unwrap_err().to_string();
    check(message.split_once("with spec.").unwrap().1).unwrap();

    let message = check("tenants: [team-0]").unwrap_err().to_string();
    let named = message.strip_suffix("; to adopt it, list each in spec.tenants").unwrap();
    check(&format!("tenants: [{}]", named.split_once("runs in ").unwrap().1)).unwrap();
}

#[test]
fn about_watched_namespaces_keeps_the_scope() {
    let workload = |spec: &str| {
        let spec = json::typed(yaml(spec)).unwrap();
        let all = render(&example("1.1.0"), RenderInput::without_certificates(&spec, "home"));
        all.unwrap().into_iter().find(|object| object.id().kind == "Deployment").unwrap()
    };
    let blocker = |live: &Object, wanted: Object| {
        let inherited = [(live.id().clone(), compared(live, &wanted))].into();
        let input = CheckInput {
            adoption: &Adoption { inherited, ..Adoption::default() },
            package: "cache",
            release: &release("1.1.0"),
            dependencies: &Dependencies::default(),
            desired: &[wanted],
            issues_certificates: true,
            csvs: &Live::new(),
            olm_has_stopped: false,
        };
        check(&input).unwrap().into_iter().find(|finding| finding.severity == Severity::Block)
    };
    for watched in ["", "a", "a, b"] {
        let live = workload(&format!("watchNamespaces: [{watched}]"));
        let message = blocker(&live, workload("watchNamespaces: [other]")).unwrap().message;
        let (_, value) = message.split_once("set spec.watchNamespaces to ").unwrap();
        assert_eq!(blocker(&live, workload(&format!("watchNamespaces: {value}"))), None);
    }
}
