//! `oplift install`.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::{
    Global, console,
    follow::{Change, Outcome, refresh_request},
    options::{dns_label, object_name},
};
use crate::{
    api::{self, Approval, Dependencies, Subscription, SubscriptionSpec, Upgrade},
    cluster::{Cluster, Route},
    resolve::Wish,
};

#[derive(clap::Args)]
pub struct Args {
    /// The package; `oplift search` lists them
    #[arg(value_parser = dns_label)]
    package: String,

    /// The Subscription's name. The default is the package's
    #[arg(long, value_parser = object_name)]
    name: Option<String>,

    /// The Catalog to install from
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    catalog: Option<String>,

    /// The channel to follow
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,

    /// A range such as "~1.29", or an exact version, which never floats
    #[arg(long, value_name = "RANGE")]
    version: Option<String>,

    /// Where the operator runs
    #[arg(short, long, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,

    /// A namespace for the operator to serve; repeat it for several
    #[arg(long, value_name = "NS", value_delimiter = ',', value_parser = dns_label)]
    watch_namespace: Vec<String>,

    /// A namespace to run an instance in, serving only that one; repeat it for several
    #[arg(long, value_name = "NS", value_delimiter = ',', value_parser = dns_label, conflicts_with_all = ["namespace", "watch_namespace"])]
    tenant: Vec<String>,

    /// Whether later upgrades wait for `oplift approve`
    #[arg(long, ignore_case = true)]
    approval: Option<Approval>,

    /// A required package that is provided by other means
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    external_package: Vec<String>,

    /// A required API group that is provided by other means
    #[arg(long, value_name = "GROUP", value_delimiter = ',')]
    external_api_group: Vec<String>,

    #[command(flatten)]
    change: Change,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let wanted = self.subscription();
        let name = wanted.name();
        Wish::of(&wanted.spec)?;
        let cluster = global.cluster().await?;
        let existing =
            cluster.subscriptions().await?.into_iter().find(|existing| existing.name() == name);
        if let Some(existing) = &existing {
            ensure!(
                !existing.is_deleting(),
                "Subscription {name} is being deleted; `oplift status {name}` shows what that waits for"
            );
            let same_package =
                SubscriptionSpec { package: wanted.spec.package.clone(), ..existing.spec.clone() };
            ensure!(
                existing.package() == wanted.package() && same_package == wanted.spec,
                "Conflict: Subscription {name} exists with other settings; change it with `oplift upgrade {name}` or `kubectl edit opsub {name}`"
            );
        }
        if self.change.dry_run {
            return self.change.preview.dry_run(global, existing.as_ref().unwrap_or(&wanted)).await;
        }
        self.change.confirm(&format!("Install {}?", wanted.package()))?;
        let route = Route::one(api::SUBSCRIPTION, None, name);
        let asked: Subscription = match existing {
            Some(_) => {
                cluster
                    .patch(
                        &route,
                        &json!({"metadata": {"annotations": wanted.metadata.annotations}}),
                    )
                    .await?
            }
            None => cluster.create(&Route::all(api::SUBSCRIPTION, None), &wanted).await?,
        };
        if self.change.no_wait {
            console::say(format_args!("Subscribed; `oplift status {name}` shows the progress"));
            return Ok(());
        }
        match self.change.follow(&cluster, &asked).await? {
            Outcome::Ready(subscription) | Outcome::Waiting(subscription) => {
                self.change.conclude(*subscription)
            }
            Outcome::Stopped(subscription, error) if existing.is_none() => {
                withdraw(&cluster, &route, &subscription).await.and(Err(error))
            }
            Outcome::Stopped(_, error) => Err(error),
            Outcome::Gone => bail!("Subscription {name} was deleted meanwhile"),
        }
    }

    fn subscription(&self) -> Subscription {
        let name = self.name.as_ref().unwrap_or(&self.package);
        let dependencies = Dependencies {
            install: None,
            external_packages: self.external_package.clone(),
            external_api_groups: self.external_api_group.clone(),
        };
        let spec = SubscriptionSpec {
            package: Some(self.package.clone()).filter(|package| package != name),
            catalog: self.catalog.clone(),
            channel: self.channel.clone(),
            version: self.version.clone(),
            namespace: self.namespace.clone(),
            watch_namespaces: self.watch_namespace.clone(),
            tenants: self.tenant.clone(),
            dependencies: Some(dependencies).filter(|stated| *stated != Dependencies::default()),
            upgrade: self
                .approval
                .map(|approval| Upgrade { approval: Some(approval), ..Upgrade::default() }),
            ..SubscriptionSpec::default()
        };
        let mut subscription = Subscription::new(name, spec);
        subscription.metadata.annotations = Some([refresh_request()].into());
        subscription
    }
}

/// A refused install must not go ahead unnoticed once its obstacle is gone.
async fn withdraw(cluster: &Cluster, route: &Route, subscription: &Subscription) -> Result<()> {
    if !subscription.holds_package() && subscription.awaited().is_empty() {
        cluster.delete(route, subscription.metadata.uid.as_deref()).await?;
        console::say("Nothing was installed, and the Subscription is withdrawn");
    }
    Ok(())
}
