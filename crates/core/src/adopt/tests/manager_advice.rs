//! What OLM or Helm holds against an adoption is gone after the change that the message advises.

use super::*;

const OF_P: &str = "labels: {operators.coreos.com/p.ns: ''}";
const NEEDS_P: &str = r#"annotations: {operatorframework.io/properties: '{"properties": [{"type": "olm.package.required", "value": {"packageName": "p", "versionRange": ">=1.0.0"}}]}'}"#;

/// The cluster and the release, as the checks read them.
struct Scene {
    package: &'static str,
    adoption: Adoption,
    desired: Vec<Object>,
    csvs: Live,
}

fn csv(name: &str) -> ObjectId {
    ObjectId::new(kinds::CSV, Some("ns"), name)
}

/// From names and their metadata.
fn csvs(all: &[(&str, &str)]) -> Live {
    all.iter().map(|(name, metadata)| (csv(name), json::typed(yaml(metadata)).unwrap())).collect()
}

impl Scene {
    /// An operator that runs under the ClusterServiceVersion `owner`, which is one of `csvs`.
    fn under_olm(package: &'static str, owner: &str, csvs: Live) -> Self {
        let owners = [(csv(owner), csvs[&csv(owner)].clone())].into();
        let mut scene = Self { package, adoption: Adoption::default(), desired: Vec::new(), csvs };
        let labels = format!("labels: {{olm.owner: {owner}, olm.owner.namespace: ns}}");
        scene.inherit(deployment(&labels, "", ""));
        scene.adoption.previous_managers[0].owners = owners;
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
            package: self.package,
            release: &release("1.0.0"),
            dependencies: &Dependencies::default(),
            desired: &self.desired,
            issues_certificates: true,
            csvs: &self.csvs,
            olm_has_stopped: false,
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

#[test]
fn about_an_upgrade_under_way() {
    let upgrading = || Scene::under_olm("p", "p.v1", csvs(&[("p.v1", OF_P), ("p.v2", OF_P)]));
    // OLM gives the workloads to the new ClusterServiceVersion, and deletes the old one.
    upgrading().follow("ns/p.v2 also exists; let it finish", |scene| {
        *scene = Scene::under_olm("p", "p.v2", csvs(&[("p.v2", OF_P)]));
    });
    upgrading().follow("or delete the one that does not run", |scene| {
        scene.csvs.remove(&csv("p.v2"));
    });
}

#[test]
fn about_an_operator_that_needs_this_one() {
    let both = csvs(&[("p.v1", OF_P), ("q.v1", NEEDS_P)]);
    Scene::under_olm("p", "p.v1", both.clone()).follow("adopt that operator first", |scene| {
        let dependent = Scene::under_olm("q", "q.v1", both);
        assert_eq!(dependent.objection(), "");
        // An adoption deletes the previous manager's owners.
        let retired = &dependent.adoption.previous_managers[0].owners;
        scene.csvs.retain(|id, _| !retired.contains_key(id));
    });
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
    let mut scene = Scene::under_olm("p", "p.v1", csvs(&[("p.v1", OF_P)]));
    ship(&mut scene, secret("bmV3"));
    scene.follow("build the bundle from what is installed", |scene| ship(scene, live.clone()));
}
