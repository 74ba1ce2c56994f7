//! What OLM or Helm holds against an adoption is gone after the change that the message advises.

use super::*;

const BY_OLM: &str = "labels: {olm.owner: p.v1, olm.owner.namespace: ns}";
const COMPONENT: &str = "labels: {operators.coreos.com/p.ns: ''}";

/// The cluster and the release, as the checks read them.
struct Scene {
    adoption: Adoption,
    desired: Vec<Object>,
    csvs: Live,
}

fn csv(name: &str) -> ObjectId {
    ObjectId::new(kinds::CSV, Some("ns"), name)
}

impl Scene {
    /// An operator that runs under the ClusterServiceVersion `p.v1`.
    fn under_olm() -> Self {
        let csvs: Live = [(csv("p.v1"), json::typed(yaml(COMPONENT)).unwrap())].into();
        let mut scene = Self { adoption: Adoption::default(), desired: Vec::new(), csvs };
        scene.inherit(deployment(BY_OLM, "", ""));
        scene.adoption.previous_managers[0].owners = scene.csvs.clone();
        scene
    }

    fn inherit(&mut self, live: Object) {
        let comparison = compared(&live, &live);
        let manager = Manager::from_metadata(&comparison.metadata);
        self.adoption.previous_managers.extend(manager.map(|manager| PreviousManager {
            manager,
            records: Live::new(),
            owners: Live::new(),
            contents: BTreeSet::new(),
        }));
        self.adoption.inherited.insert(live.id().clone(), comparison);
        self.desired.push(live);
    }

    /// The refusal, or the findings that block.
    fn objection(&self) -> String {
        let input = CheckInput {
            adoption: &self.adoption,
            package: "p",
            release: &release("1.0.0"),
            dependencies: &Dependencies::default(),
            desired: &self.desired,
            issues_certificates: true,
            csvs: &self.csvs,
        };
        match check(&input) {
            Ok(findings) => {
                let blocking = findings.into_iter().filter(|it| it.severity == Severity::Block);
                blocking.map(|finding| finding.message).collect()
            }
            Err(refusal) => refusal.to_string(),
        }
    }

    #[track_caller]
    fn follow(mut self, advice: &str, remedy: impl FnOnce(&mut Self)) {
        let objection = self.objection();
        assert!(objection.contains(advice), "{objection}");
        remedy(&mut self);
        assert_eq!(self.objection(), "");
    }
}

/// Deleting an operator's ClusterServiceVersion is also what its adoption does.
#[test]
fn about_another_cluster_service_version() {
    let needs = r#"annotations: {operatorframework.io/properties: '{"properties": [{"type": "olm.package.required", "value": {"packageName": "p", "versionRange": ">=1.0.0"}}]}'}"#;
    for (metadata, advice) in [
        (COMPONENT, "ns/other also exists; let it finish, or delete the one that does not run"),
        (needs, "adopt that operator first"),
    ] {
        let mut scene = Scene::under_olm();
        scene.csvs.insert(csv("other"), json::typed(yaml(metadata)).unwrap());
        scene.follow(advice, |scene| drop(scene.csvs.remove(&csv("other"))));
    }
}

#[test]
fn about_a_secret_that_would_be_overwritten() {
    let secret = |value: &str| {
        let text = format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, data: {{key: {value}}}}}"
        );
        objects(&text).remove(0)
    };
    let live = secret("b2xk");
    let ship = |scene: &mut Scene, shipped: Object| {
        scene.adoption.inherited.insert(live.id().clone(), compared(&live, &shipped));
        scene.desired.truncate(1);
        scene.desired.push(shipped);
    };
    let mut scene = Scene::under_olm();
    ship(&mut scene, secret("bmV3"));
    scene.follow("build the bundle from what is installed", |scene| ship(scene, live.clone()));
}
