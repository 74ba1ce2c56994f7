//! Finds every operator in a cluster, and runs the same checks on each.

mod charts;
mod health;
mod installed;
mod kubernetes;
mod olm;
mod subscriptions;
mod upgrades;

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use oplift_api::{Check, Finding, json::text, version::Version};
use oplift_core::{
    external::survey::{self, OperatorSummary},
    resolve::Platform,
};

pub use self::charts::HelmRepository;
use self::installed::InstalledOperator;
use super::CheckOptions;
use crate::{
    client,
    engine::{Engine, Error, sources::UserAccess},
};

/// Each takes a Helm process and a few scratch CRDs.
const OPERATORS_AT_ONCE: usize = 2;

#[derive(Clone, Copy)]
pub enum SurveyScope<'a> {
    /// What is newer, and what would that upgrade do?
    Upgrades(CheckOptions),
    /// Does it stand in the way of this version?
    Kubernetes(&'a Version),
}

pub struct Survey {
    pub operators: Vec<OperatorSummary>,
    /// Those that are about no one operator.
    pub findings: Vec<Finding>,
}

/// `on_checked` is called as each operator is done.
pub async fn run(
    engine: &Engine,
    user: &UserAccess,
    repositories: &[HelmRepository],
    scope: SurveyScope<'_>,
    on_checked: impl Fn(&OperatorSummary),
) -> Result<Survey, Error> {
    let (client, mut findings) = (&engine.client, Vec::new());
    let crds = if_allowed("CRDs", health::crds(client).await, &mut findings)?;
    let gitops = super::manifests::gitops_objects(client).await;
    let gitops = if_allowed("Flux's and Argo CD's objects", gitops, &mut findings)?;
    let mut all = if_allowed(
        "oplift's Subscriptions",
        subscriptions::find(engine, user).await,
        &mut findings,
    )?;
    let releases =
        Box::pin(charts::releases(client, &gitops, repositories, user, &mut findings)).await;
    all.extend(if_allowed("Helm's releases", releases, &mut findings)?);
    all.extend(if_allowed(
        "Argo CD's roles",
        Box::pin(charts::applications(client, &gitops, user)).await,
        &mut findings,
    )?);
    all.extend(if_allowed("OLM's objects", olm::find(client, user).await, &mut findings)?);
    let claimed: BTreeSet<String> = all.iter().flat_map(|it| it.groups.clone()).collect();
    all.extend(survey::unclaimed(&crds, &claimed).into_iter().map(InstalledOperator::new));

    let current = Platform::parse_version(text(&client.get_path("/version").await?["gitVersion"]));
    let current = current.as_ref();
    match scope {
        SurveyScope::Upgrades(_) => {
            findings.extend(crds.iter().filter_map(survey::stale_storage));
            let webhooks =
                if_allowed("Webhooks", health::webhooks(client, &crds).await, &mut findings)?;
            findings.extend(webhooks);
        }
        SurveyScope::Kubernetes(version) => findings.extend(survey::about_target(current, version)),
    }
    let ask = async |mut installed: InstalledOperator| {
        let asked = match scope {
            SurveyScope::Upgrades(options) => {
                Box::pin(upgrades::check(engine, &mut installed, current, options)).await
            }
            SurveyScope::Kubernetes(version) => {
                Box::pin(kubernetes::check(client, &mut installed, current, version)).await
            }
        };
        installed.tolerate(asked)?;
        on_checked(&installed.operator);
        Ok::<_, Error>(installed.operator)
    };
    let mut operators: Vec<OperatorSummary> =
        stream::iter(all).map(ask).buffered(OPERATORS_AT_ONCE).try_collect().await?;
    operators.sort_by(|a, b| (&a.name, &a.namespace).cmp(&(&b.name, &b.namespace)));
    Ok(Survey { operators, findings })
}

fn if_allowed<T>(
    what: &str,
    listed: Result<Vec<T>, client::Error>,
    findings: &mut Vec<Finding>,
) -> Result<Vec<T>, client::Error> {
    match listed {
        Err(error) if error.is_forbidden() => {
            findings.push(Check::Unlisted.unchecked(&what, format!("these are left out: {error}")));
            Ok(Vec::new())
        }
        listed => listed,
    }
}
