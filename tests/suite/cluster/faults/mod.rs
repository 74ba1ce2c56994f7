//! Whatever fails on the way, an operator ends as one does that met no fault. See docs/faults.md.

mod fleet;
mod saboteur;
mod state;

use std::{collections::BTreeSet, time::Duration};

use anyhow::ensure;
use serde_json::json;
use testbed::{eventually, proxy::Fault};

use self::{
    fleet::{Fleet, Stage},
    saboteur::{Call, Plot, Saboteur, roll},
    state::State,
};

const SAMPLED_CRASHES: usize = 4;
const SAMPLED_STORMS: usize = 2;
const ALL_STORMS: usize = 8;
/// For what Kubernetes itself clears away.
const SETTLING: Duration = Duration::from_secs(45);

/// Its Service does not exist, so the API server answers for it with 503.
pub const BROKEN_API: &str = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.broken.example}, spec: {
    group: broken.example, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {name: absent, namespace: default}}}";

/// A stage as it goes when nothing fails.
struct Reference {
    stage: Stage,
    writes: Vec<Call>,
    end: State,
}

struct Campaign {
    fleet: Fleet,
    is_whole: bool,
    seed: String,
    failures: Vec<String>,
}

/// With field report R25.
#[test]
#[ignore = "needs a cluster"]
fn every_run_ends_as_an_undisturbed_one_does() {
    let mut campaign = Campaign {
        fleet: Fleet::new(),
        is_whole: std::env::var_os("OPLIFT_FAULTS_ALL").is_some(),
        seed: std::env::var("OPLIFT_FAULTS_SEED").unwrap_or_else(|_| "1".into()),
        failures: Vec::new(),
    };
    let references = campaign.undisturbed();
    let bystanders = Campaign::bystanders(&campaign.fleet).unwrap();
    campaign.storms(&references);
    campaign.crashes(&references);
    assert!(campaign.failures.is_empty(), "{}", campaign.failures.join("\n"));

    let is_whole = campaign.is_whole;
    campaign.fleet.supervise("strays to be swept", |fleet| {
        let mut strays = &Campaign::bystanders(fleet)? - &bystanders;
        // A scratch CRD is swept when it is a minute old, which a sample does not wait for.
        strays.retain(|object| is_whole || !object.contains(".scratch.oplift.dev"));
        ensure!(strays.is_empty(), "{strays:?}");
        Ok(())
    });
}

impl Campaign {
    fn undisturbed(&mut self) -> Vec<Reference> {
        let fleet = &mut self.fleet;
        fleet.enlist(0..1);
        let references = Stage::ALL.map(|stage| {
            let before = fleet.prepare(stage).remove(0);
            *fleet.saboteur() = Saboteur::new(&fleet.packages, Plot::None);
            fleet.begin(stage);
            fleet.await_end(stage, |_| {});
            let end = fleet.states_after(stage).remove(0);
            assert_eq!(end.replaced_since(&before), [""; 0]);
            let writes = fleet.saboteur().writes.pop_first().unwrap().1;
            Reference { stage, writes, end }
        });
        let [_, upgraded, uninstalled, adopted] = references.each_ref().map(|it| &it.end.objects);
        assert_eq!(
            upgraded["CustomResourceDefinition /widgets.*.example"]["status"],
            json!(["v2"])
        );
        for objects in [upgraded, adopted] {
            assert_eq!(objects["Widget default/*-1"]["spec"], json!({"size": 1}));
        }
        assert!(uninstalled.is_empty(), "{uninstalled:?}");
        assert!(adopted.keys().all(|key| !key.contains("sh.helm.release")));
        references.into()
    }

    fn crashes(&mut self, references: &[Reference]) {
        let most = references.iter().map(|reference| reference.writes.len()).max().unwrap();
        self.fleet.enlist(100..100 + if self.is_whole { most } else { SAMPLED_CRASHES });
        let packages = self.fleet.packages.clone();
        for reference @ Reference { stage, writes, .. } in references {
            let mut points = writes.clone();
            if !self.is_whole {
                points.sort_by_key(|call| roll(&format!("{} {call:?}", self.seed), 1 << 16));
                points.truncate(packages.len());
            }
            let before = self.fleet.prepare(*stage);
            let plot = Plot::Crash(packages.iter().cloned().zip(points.clone()).collect());
            *self.fleet.saboteur() = Saboteur::new(&packages, plot);
            self.fleet.begin(*stage);
            self.fleet.await_end(*stage, |_| {});

            let missed = packages
                .iter()
                .zip(&points)
                .filter(|(package, _)| !self.fleet.saboteur().has_cut_off(package));
            let missed: Vec<&Call> = missed.map(|(_, point)| point).collect();
            assert!(
                missed.iter().all(|point| point.depends_on_timing()),
                "never written: {missed:?}"
            );
            self.fleet.restart_controller(Saboteur::default());
            self.fleet.await_end(*stage, |_| {});
            self.judge(reference, &before, |run| format!("a crash after {:?}", points.get(run)));
            println!(
                "{stage:?}: stopped after {} of {} writes; not made this time: {missed:?}",
                points.len() - missed.len(),
                writes.len()
            );
        }
    }

    fn storms(&mut self, references: &[Reference]) {
        let runs = if self.is_whole { ALL_STORMS } else { SAMPLED_STORMS };
        self.fleet.enlist(1..1 + runs);
        for reference @ Reference { stage, writes, .. } in references {
            let before = self.fleet.prepare(*stage);
            // No namespace can be deleted while an API is broken.
            if *stage != Stage::Uninstall {
                self.fleet.world.apply(BROKEN_API);
            }
            let seed = format!("{} {stage:?}", self.seed);
            let mut restart_after = (self.is_whole || *stage == Stage::Upgrade)
                .then(|| 1 + roll(&seed, runs * writes.len() / 2));
            let plot = Plot::Storm { seed, hangs: self.is_whole && *stage == Stage::Upgrade };
            self.fleet.restart_controller(Saboteur::new(&self.fleet.packages, plot));
            self.fleet.begin(*stage);
            self.fleet.await_end(*stage, |fleet| {
                let written = fleet.saboteur().writes.values().flatten().count();
                if restart_after.take_if(|due| written >= *due).is_some() {
                    fleet.world.cluster.restart_api_server().unwrap();
                } else if *stage == Stage::Upgrade {
                    fleet.relabel_crds();
                }
            });
            assert_eq!(restart_after, None);
            let storm = std::mem::take(&mut *self.fleet.saboteur());
            self.fleet.world.kubectl("delete apiservice v1.broken.example --ignore-not-found");
            self.judge(reference, &before, |run| format!("storm {run}"));

            let expired = storm
                .injected
                .iter()
                .filter(|fault| matches!(fault, Fault::ExpireWatch(_)))
                .count();
            assert!(storm.injected.len() > expired, "nothing was injected");
            println!(
                "{stage:?}: {runs} runs met {} faulty replies, {expired} expired watches, and from the registry {:?}",
                storm.injected.len() - expired,
                storm.injected_in_registry
            );
        }
    }

    fn judge(&mut self, reference: &Reference, before: &[State], name: impl Fn(usize) -> String) {
        let Reference { stage, end, .. } = reference;
        let verdict = eventually("the undisturbed run's state", SETTLING, || {
            let states = self.fleet.states_after(*stage);
            let faults =
                states.iter().zip(before).enumerate().flat_map(|(run, (state, before))| {
                    let faults = [state.differences(end), state.replaced_since(before)].concat();
                    let name = name(run);
                    faults.into_iter().map(move |fault| format!("{stage:?} with {name}: {fault}"))
                });
            let faults = faults.collect::<Vec<_>>().join("\n");
            ensure!(faults.is_empty(), "{faults}");
            Ok(Some(()))
        });
        if let Err(failure) = verdict {
            println!("{failure:#}");
            self.failures.push(format!("{stage:?} ended otherwise with seed {}", self.seed));
        }
    }

    /// The objects of any kind that are no operator's. An IPAddress goes with its Service.
    fn bystanders(fleet: &Fleet) -> anyhow::Result<BTreeSet<String>> {
        let mut objects = fleet.world.cluster.objects()?;
        objects.retain(|object| {
            ["run0", "run1", "IPAddress", "kube-system"].iter().all(|word| !object.contains(word))
        });
        Ok(objects)
    }
}
