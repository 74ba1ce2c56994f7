//! When a Job or a bare Pod runs again. Neither can be restarted, so it is recreated for that.
//!
//! A finished one stays in the cluster as the record that it has run.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Class, ObjectId, json, kinds, labels};
use oplift_format::object::Object;

use super::input::{Mode, Observed};
use crate::deletion;

/// Records the Subscription's generation, so that one edit gives a failed task one more run.
pub fn note_generation(object: &mut Object, generation: Option<i64>) {
    if object.class() == Class::Task {
        object.set_annotation(labels::GENERATION, &generation.unwrap_or(1).to_string());
    }
}

/// Whether a repair leaves the object alone. A task that has finished, or was cleaned up, must not
/// run again. A Pod that is meant to keep running is repaired like a workload.
pub(super) fn is_finished(object: &Object, observed: &Observed) -> bool {
    let policy = &object.body()["spec"]["restartPolicy"];
    let keeps_running = object.id().is(kinds::POD) && (policy.is_null() || policy == "Always");
    object.class() == Class::Task
        && !keeps_running
        && observed.rollouts.get(object.id()).is_none_or(|it| it.pending.is_none())
}

/// Those that failed under another release or spec, and the Jobs that run once for each release.
pub fn to_run_again(desired: &[Object], observed: &Observed, mode: Mode) -> BTreeSet<ObjectId> {
    let runs_again = |task: &&Object| {
        let id = task.id();
        let (Some(live), Some(rollout)) = (observed.live.get(id), observed.rollouts.get(id)) else {
            return false;
        };
        let wanted = json::metadata(task.body());
        let is_new_release = differs(live, &wanted, |it| Some(labels::release(it)?.digest));
        if rollout.has_failed() {
            return is_new_release
                || differs(live, &wanted, |it| labels::annotation(it, labels::GENERATION));
        }
        mode.is_transition()
            && is_new_release
            && rollout.pending.is_none()
            && task.annotation(labels::EACH_RELEASE).is_some()
            && !deletion::is_kept(live)
    };
    let tasks = desired.iter().filter(|object| object.class() == Class::Task);
    tasks.filter(runs_again).map(|task| task.id().clone()).collect()
}

/// False if the live object has no record, as before an adoption.
fn differs<'a, T: PartialEq>(
    live: &'a ObjectMeta,
    wanted: &'a ObjectMeta,
    read: impl Fn(&'a ObjectMeta) -> Option<T>,
) -> bool {
    read(live).is_some_and(|recorded| Some(recorded) != read(wanted))
}

#[cfg(test)]
mod tests {
    use oplift_api::{Release, digest::Digest};
    use oplift_format::testing::{objects, release};

    use super::*;
    use crate::{
        render,
        rollout::{Pending, Rollout},
    };

    fn job(version: &str, generation: i64, has_ttl: bool) -> Object {
        let mut job = objects("{apiVersion: batch/v1, kind: Job, metadata: {name: j}}").remove(0);
        let release = Release { digest: Digest::sha256(version), ..release(version) };
        render::add_labels(&mut job, "p", "p", &release);
        note_generation(&mut job, Some(generation));
        if has_ttl {
            job.set_annotation(labels::EACH_RELEASE, "true");
        }
        job
    }

    #[test]
    fn a_job_runs_again_after_a_failure_and_a_change_or_for_each_release_if_it_had_a_ttl() {
        let (failed, running) = (Pending::Failed(String::new()), Pending::Waiting(String::new()));
        for (pending, version, generation, has_ttl, expected) in [
            (Some(&failed), "1.0.0", 1, true, false),
            (Some(&failed), "1.0.0", 2, false, true),
            (Some(&failed), "2.0.0", 1, false, true),
            (Some(&running), "2.0.0", 2, true, false),
            (None, "2.0.0", 2, false, false),
            (None, "1.0.0", 2, true, false),
            (None, "2.0.0", 1, true, true),
        ] {
            let old = job("1.0.0", 1, has_ttl);
            let rollout = Rollout { pending: pending.cloned(), serving: false };
            let observed = Observed {
                live: [(old.id().clone(), json::metadata(old.body()))].into(),
                rollouts: [(old.id().clone(), rollout)].into(),
                ..Observed::default()
            };
            let again = to_run_again(&[job(version, generation, has_ttl)], &observed, Mode::Resume);
            assert_eq!(!again.is_empty(), expected, "{pending:?} {version} {generation} {has_ttl}");
        }
    }

    #[test]
    fn a_repair_brings_back_only_a_pod_that_is_meant_to_keep_running() {
        let pod = |spec| {
            objects(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {spec}}}"))
        };
        let tasks = [pod("{}"), pod("{restartPolicy: Never}"), vec![job("1.0.0", 1, true)]];
        assert_eq!(tasks.map(|it| is_finished(&it[0], &Observed::default())), [false, true, true]);
    }
}
