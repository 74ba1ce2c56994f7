//! Executes a plan's steps on the model.

use oplift_api::{Detached, ObjectId, labels};
use oplift_core::{
    deletion::{Deletion, SideEffects},
    plan::{ObjectUid, Plan, Step},
};
use oplift_format::object::Object;
use testbed::model::{self, Case, Goal, Report};

use super::{Api, Handicap};

pub struct Executor<'a> {
    pub api: &'a Api,
    pub case: &'a mut Case,
    pub goal: &'a Goal,
    pub report: &'a mut Report,
}

impl Executor<'_> {
    /// Whether every step ran. Each method below is false if the engine would plan again.
    pub fn run(&mut self, plan: &Plan) -> bool {
        let mut unprepared = plan.steps.iter().find_map(Step::deletion).map(Deletion::side_effects);
        plan.steps.iter().all(|step| {
            let effects = unprepared.take_if(|_| step.deletion().is_some());
            effects.is_none_or(|it| self.prepare(it)) && self.run_step(step)
        })
    }

    fn run_step(&mut self, step: &Step) -> bool {
        match step {
            Step::Create(object) | Step::Update(object) => self.apply(object),
            Step::Recreate(object, old) => self.delete(old) && self.apply(object),
            Step::Delete(deletion) => self.delete(deletion),
            Step::DeleteCrd(crd, deletion) => {
                let kind = self.api.key(&crd.id()).defined_kind().unwrap();
                let is_empty = self.case.cluster.of_kind(kind).next().is_none();
                (is_empty || self.api.lacks(Handicap::CrdContents)) && self.delete(deletion)
            }
            Step::Attach(detached) => {
                self.attach(detached);
                true
            }
            Step::Relabel(ObjectUid { id, .. }) => {
                let annotate = |it: &mut model::Object| {
                    it.annotate(labels::OBJECT, &labels::object_name(id));
                };
                self.case.cluster.update(self.api.key(id), annotate);
                true
            }
            Step::AwaitFinalizers(all) | Step::AwaitGone(all) | Step::AwaitNamespacesGone(all) => {
                all.iter().all(|it| self.get(&it.id).is_none())
            }
            Step::AwaitServed(_)
            | Step::AwaitReady(_)
            | Step::AwaitPodsGone(_)
            | Step::AwaitNoCallers(_) => true,
            Step::Recheck | Step::Pause(_) => false,
            other => panic!("no case should lead to {other:?}"),
        }
    }

    fn get(&self, id: &ObjectId) -> Option<&model::Object> {
        self.case.cluster.get(self.api.key(id))
    }

    fn prepare(&mut self, effects: &SideEffects) -> bool {
        if !self.api.lacks(Handicap::Save) {
            let saved = effects.to_save.iter().filter_map(|id| self.get(id));
            let saved: Vec<_> = saved.map(|it| it.uid).collect();
            self.report.saved.extend(saved);
        }
        if self.api.lacks(Handicap::Detach) {
            return true;
        }
        for detachment in &effects.to_detach {
            let is_lost = |uid: String| detachment.owners.iter().any(|it| it.uid == uid);
            self.case.cluster.update(self.api.key(&detachment.object), |object| {
                object.owners.retain(|it| !is_lost(it.uid.to_string()));
            });
        }
        effects.to_detach.is_empty()
    }

    fn apply(&mut self, object: &Object) -> bool {
        let Goal::Release { wanted, .. } = self.goal else { panic!("a removal applies an object") };
        let key = self.api.key(object.id());
        let manifest = wanted.iter().find(|it| it.key == key).unwrap();
        self.case.cluster.apply(*manifest, object.body().clone())
    }

    fn delete(&mut self, deletion: &Deletion) -> bool {
        for target in deletion.targets() {
            let Some(live) = self.get(target.id()) else { continue };
            if target.preconditions().resource_version != Some(live.version.to_string()) {
                return false;
            }
            self.case.cluster.delete(self.api.key(target.id()));
        }
        if !self.case.is_lagging {
            self.case.cluster.tick();
        }
        true
    }

    fn attach(&mut self, detached: &Detached) {
        let owner = self.get(&detached.owner).map(model::Object::as_owner);
        let Some(owner) = owner.filter(|_| !self.api.lacks(Handicap::Attach)) else { return };
        self.case.cluster.update(self.api.key(&detached.object), |object| {
            object.owners.retain(|it| *it != owner);
            object.owners.push(owner);
        });
    }
}
