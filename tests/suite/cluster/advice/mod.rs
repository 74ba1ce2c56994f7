//! Drives a Subscription into each reason that needs a user, and leaves it as the message advises.
//!
//! The table names every [`Reason`], so a new one does not compile without a row. All cases share
//! one cluster, each with a package and a Catalog of its own. The seed chooses their order, their
//! versions, and one value wherever a message offers several.

mod adoption;
mod case_env;
mod catalogs;
mod checks;
mod commands;
mod converted;
mod findings;
mod health;
mod namespaces;
mod notices;
mod outside;
mod owner_references;
mod owners;
mod releases;
mod removal;
mod restoring;
mod setup;
mod sources;
mod unreadable;
mod versions;

use std::{
    env,
    panic::{self, AssertUnwindSafe},
    sync::Mutex,
    thread,
};

use oplift_api::Reason;
use testbed::model::Random;

use self::case_env::CaseEnv;
use crate::support::ClusterEnv;

const CASES_AT_ONCE: usize = 4;

/// A way into a reason, and one way out of it.
type Case = fn(&CaseEnv<'_>);

enum Row {
    /// The reason of a `Stalled` condition.
    Stalls(&'static [Case]),
    /// The reason of another condition, whose message gives advice.
    Advises(&'static [Case]),
    /// It ends by itself, or reports what has happened.
    NeedsNoUser,
}

macro_rules! table {
    ($($($reason:ident)|+ => $row:expr,)+) => {
        const REASONS: &[Reason] = &[$($(Reason::$reason),+),+];

        fn row(reason: Reason) -> Row {
            use Row::{Advises, NeedsNoUser, Stalls};
            match reason {
                $($(Reason::$reason)|+ => $row,)+
            }
        }
    };
}

table! {
    AmbiguousCatalog => Stalls(&[sources::ambiguous, converted::catalog_named]),
    ApiError => Stalls(&[health::bookkeeping_refused, commands::uninstall_policy_corrected, removal::unserved_crd_kept, removal::unserved_crd_served]),
    AwaitingApproval => Stalls(&[versions::approved_by_edit, versions::approved_by_command, commands::approved_ahead]),
    Blocked => Stalls(&[
        checks::migration_corrected,
        checks::erased_field_accepted,
        checks::erased_field_removed,
        checks::invalid_resource_corrected,
        checks::storage_has_moved,
        checks::scope_changed,
        checks::missing_api_installed,
        checks::refused_object_configured,
        checks::refused_object_beside_drift,
        checks::provider_declared_external,
        checks::provider_allowed,
        checks::stalled_provider_declared_external,
        findings::colliding_crd_removed,
        findings::takeover_declined,
        findings::immutable_value_kept,
        findings::immutable_object_deleted,
        findings::keep_annotation_removed,
        findings::users_keep_annotation_removed,
        findings::provider_subscribed,
        releases::shipped_resource_corrected,
        releases::fixed_version_chosen,
        adoption::gitops_stopped,
        adoption::crd_left_to_helm,
        adoption::scope_kept,
        commands::blocked_path_followed_in_part,
    ]),
    CatalogUnavailable => Stalls(&[sources::other_catalog_named, sources::catalog_created, sources::pull_secret_created, catalogs::created_again, catalogs::replaced_by_another, converted::catalog_pushed_and_secret_copied]),
    Conflict => Stalls(&[
        sources::package_held,
        sources::adopted_by_command,
        sources::other_install_removed,
        sources::left_in_another_namespace,
        owners::crd_left_to_its_package,
        owners::crd_passed_on,
        owners::orphaned_crd_adopted,
        owners::other_package_uninstalled,
        owners::left_with_tenants,
        owners::left_without_tenants,
        adoption::namespace_named,
        adoption::bundle_rebuilt,
        adoption::crd_left_to_olm,
        adoption::catalog_chosen,
        commands::changes_followed_later,
        commands::existing_subscription_changed,
        commands::providers_of_a_refused_install_removed,
        catalogs::renamed_in_the_file,
        catalogs::edited_in_the_cluster,
    ]),
    ContentChanged => Advises(&[sources::new_content_taken]),
    Finalizing => Stalls(&[removal::finalizer_orphaned, removal::finalizer_removed]),
    Held => Advises(&[notices::hold_overridden]),
    InUse => Stalls(&[removal::deleted_with_resources, removal::resources_deleted, removal::resources_kept, removal::needed_by_another, owners::tenant_emptied, commands::unfinished_deletion_shown]),
    InvalidContent => Stalls(&[sources::wrong_image_avoided, sources::wrong_image_corrected]),
    InvalidSpec => Stalls(&[versions::no_watch_variable, versions::unknown_time_zone, versions::range_for_one_version, versions::malformed_range, catalogs::tag_left_out, catalogs::unreadable_corrected]),
    NamespaceMissing => Advises(&[namespaces::created_again, namespaces::no_longer_watched, namespaces::tenant_comes_back]),
    NoUpgradePath => Stalls(&[versions::downgrade_allowed, versions::downgrade_given_up, commands::rollback_version_named, commands::graph_ignored_for_one_version]),
    OutOfRange => Advises(&[versions::new_major]),
    RegistryError => Stalls(&[sources::missing_image_avoided, sources::missing_image_pushed]),
    RepairedRepeatedly => Advises(&[health::repeated_repair_ended]),
    RolloutFailed => Stalls(&[health::missed_deadline_left]),
    Saved => Advises(&[
        notices::backup_restored,
        commands::backup_file_restored,
        restoring::file_corrected,
        restoring::owner_restored_first,
        restoring::deletion_awaited,
        restoring::volume_created,
        restoring::backup_part_put_back,
    ]),
    Suspended => Stalls(&[health::resumed]),
    TimedOut => Stalls(&[
        health::first_install_left,
        health::first_install_left_with_resources,
        health::rolled_back,
        health::superseded,
        notices::paused_rollout_resumed,
        releases::pause_lifted,
        releases::partition_lowered,
        commands::unfinished_install_shown,
        commands::unfinished_upgrade_shown,
        commands::failed_install_left,
        health::newer_crd_restored,
        checks::migration_refused_before_the_switch,
        checks::migration_refused_after_the_switch,
    ]),
    Unavailable => Stalls(&[health::configuration_corrected, notices::scaled_up_again]),
    Uninstalling => Stalls(&[removal::held_object_orphaned, removal::held_object_released, commands::uninstall_followed_later]),
    UnknownChannel => Stalls(&[versions::unknown_channel]),
    UnknownPackage => Stalls(&[sources::unknown_package]),
    UnknownVersion => Stalls(&[versions::unknown_version, adoption::version_published, adoption::version_stated]),
    Unneeded => Advises(&[removal::unneeded_uninstalled]),
    Unverified => Stalls(&[sources::unsigned_bundle_avoided, sources::bundle_signed]),
    Yielded => Advises(&[health::yielded_field_ignored]),
    ApiMissing | AwaitingProviders | CatalogLoading | Deprecated | Installed | Installing
        | Kept | Loaded | OutsideWindow | RegistryUnreachable | Repaired | Resting
        | Terminating | Uninstalled | UpToDate | Upgrading => NeedsNoUser,
}

/// The cases that every change is tested with. `oplift_core` tests the advice about versions.
const ALWAYS: [(Reason, Case); 4] = [
    (Reason::Blocked, checks::migration_corrected),
    (Reason::TimedOut, checks::migration_refused_after_the_switch),
    (Reason::TimedOut, health::first_install_left),
    (Reason::NamespaceMissing, namespaces::created_again),
];

#[test]
#[ignore = "needs a cluster"]
fn the_common_dead_ends_are_left() {
    let mut env = ClusterEnv::simulated();
    sources::follows_its_catalog_to_another_registry(&mut env);
    run(&env, ALWAYS.into());
}

/// `OPLIFT_ADVICE_SEED` chooses another seed, and `OPLIFT_ADVICE_REASONS` only some reasons.
#[test]
#[ignore = "needs a cluster"]
fn every_reason_is_left_as_its_message_advises() {
    if !testbed::run_long_test("the advice of every reason") {
        return;
    }
    let chosen = env::var("OPLIFT_ADVICE_REASONS").ok();
    let mut cases = Vec::new();
    for &reason in REASONS {
        if let Row::Stalls(ways) | Row::Advises(ways) = row(reason)
            && chosen
                .as_ref()
                .is_none_or(|names| names.split(',').any(|it| it == reason.to_string()))
        {
            cases.extend(ways.iter().map(|case| (reason, *case)));
        }
    }
    let env = setup::controller_is_started();
    if chosen.is_none() {
        unreadable::kinds_are_repaired(&env);
    }
    run(&env, cases);
}

fn run(env: &ClusterEnv, cases: Vec<(Reason, Case)>) {
    let seed = env::var("OPLIFT_ADVICE_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut random = Random(seed);
    let case_env = |(position, (reason, case)): (usize, (Reason, Case))| {
        let name = format!("{reason}{position}").to_lowercase();
        let stalls = matches!(row(reason), Row::Stalls(_));
        (CaseEnv::new(env, name, reason, stalls, &mut random), case)
    };
    let mut case_envs: Vec<_> = cases.into_iter().enumerate().map(case_env).collect();
    case_envs.sort_by_cached_key(|_| random.below(usize::MAX));

    let (queue, failed) = (Mutex::new(case_envs), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..CASES_AT_ONCE {
            scope.spawn(|| {
                while let Some((case_env, case)) = next() {
                    if panic::catch_unwind(AssertUnwindSafe(|| case(&case_env))).is_err() {
                        failed.lock().unwrap().push(case_env.name.clone());
                    }
                    case_env.unsubscribe();
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "with the seed {seed}, these failed: {failed:?}");
}
