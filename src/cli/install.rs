//! `oplift install`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use kube::{ResourceExt, core::params::Patch};
use oplift_api::{
    self as api, Approval, DependenciesSpec, Subscription, SubscriptionSpec, Upgrade,
    conditions::{self, STALLED},
    labels, text,
};
use oplift_core::resolve::VersionPolicy;
use oplift_format::catalog::{Package, output::Format};
use serde_json::json;

use super::{
    Global,
    chart::{self, ChartArg, LocatedChart, RepositoryArgs, ValuesArgs},
    console, edit,
    follow::{ChangeArgs, FollowResult},
    manifests::{InstallRequest, Manifests},
    options::{dns_label, object_name, release_name},
    prerequisites::Prerequisites,
    value_parsers,
};
use crate::client::{Client, CollectionPath, oplift_kinds};

const STATED_BY_FILES: [&str; 13] = [
    "package",
    "release_name",
    "repo",
    "ValuesArgs",
    "name",
    "channel",
    "version",
    "namespace",
    "watch_namespace",
    "tenant",
    "approval",
    "external_package",
    "external_api_group",
];

#[derive(clap::Args)]
pub struct Args {
    /// The package, which `oplift search` lists, or a chart: ./DIRECTORY, ARCHIVE.tgz, oci://REFERENCE, or its name with --repo
    #[arg(value_parser = ChartArg::parse, required_unless_present = "filename")]
    package: Option<ChartArg>,

    /// Subscriptions and Catalogs, oplift's or OLM's; `-` for standard input; repeat it for several
    #[arg(short, long, value_name = "FILE", conflicts_with_all = STATED_BY_FILES)]
    filename: Vec<PathBuf>,

    /// The Subscription's name. The default is the package's
    #[arg(long, value_parser = object_name)]
    name: Option<String>,

    /// The Catalog to install from
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    catalog: Option<String>,

    /// The channel to follow
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,

    /// A range such as "~1.29", or an exact version, which pins it. Without it, a chart is pinned to its newest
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
    #[arg(long, ignore_case = true, value_parser = value_parsers::approval())]
    approval: Option<Approval>,

    /// A required package that is provided by other means
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    external_package: Vec<String>,

    /// A required API group that is provided by other means
    #[arg(long, value_name = "GROUP", value_delimiter = ',')]
    external_api_group: Vec<String>,

    /// For a chart, the name of the Helm release. The default is the Subscription's
    #[arg(long, value_name = "NAME", value_parser = release_name)]
    release_name: Option<String>,

    #[command(flatten)]
    repository: RepositoryArgs,

    #[command(flatten)]
    values: ValuesArgs,

    #[command(flatten)]
    change: ChangeArgs,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        VersionPolicy::from_spec(&self.spec())?;
        let manifests = Manifests::read(&self.filename)?;
        let client = global.client().await?;
        let live = oplift_kinds::list_lenient(&client).await?;
        let mut prerequisites = Prerequisites::default();
        let request = if let Some(package) = &self.package {
            let wanted =
                Box::pin(self.subscription(global, package, &live, &mut prerequisites)).await?;
            InstallRequest { subscriptions: vec![wanted], ..InstallRequest::default() }
        } else {
            manifests.request(global, &client, None, self.catalog.as_deref()).await?
        };
        prerequisites.catalogs.extend(request.new_catalogs);
        if let Some(name) = request.contradicted_catalogs.first() {
            bail!(
                "Conflict: Catalog {name} exists with other settings; rename the one in {manifests}, or change it with `kubectl edit opcat {name}`"
            );
        }
        let new_catalogs =
            prerequisites.catalogs.iter().map(|it| format!("Catalog {}", it.name_any()));
        let packages = request.subscriptions.iter().map(|it| it.package().to_owned());
        let names: Vec<String> = packages.chain(new_catalogs).collect();
        ensure!(!names.is_empty(), "{manifests} has no Subscription, and no new Catalog");
        let mut requests = Vec::new();
        for wanted in &request.subscriptions {
            VersionPolicy::from_spec(&wanted.spec)?;
            requests.push((wanted, existing(wanted, &live)?));
        }
        if self.change.dry_run {
            let mut outcomes = Vec::new();
            for catalog in &prerequisites.catalogs {
                console::say(format_args!("Catalog {} would be created", catalog.name_any()));
            }
            for (wanted, existing) in &requests {
                self.begin_document(requests.len())?;
                let (preview, subject) = (self.change.preview, existing.unwrap_or(wanted));
                outcomes.push(preview.dry_run_with(global, subject, &prerequisites).await);
            }
            return all_of(outcomes);
        }
        self.change.confirm(&client, &format!("Install {}?", text::some_of(names))).await?;
        let installed = async {
            prerequisites.create(global).await?;
            self.submit_and_follow(&client, &requests).await
        };
        let installed = installed.await;
        if let (Err(_), [(wanted, _)]) = (&installed, &requests[..]) {
            prerequisites.withdraw(global, wanted).await;
        }
        installed
    }

    /// All are created before any is followed, since one may need another.
    async fn submit_and_follow(
        &self,
        client: &Client,
        requests: &[(&Subscription, Option<&Subscription>)],
    ) -> Result<()> {
        let (mut submitted, mut outcomes) = (Vec::new(), Vec::new());
        for (wanted, existing) in requests {
            submitted.push((submit(client, wanted, existing.is_some()).await?, *existing));
        }
        for (subscription, existing) in &submitted {
            self.begin_document(submitted.len())?;
            outcomes.push(follow(&self.change, client, subscription, *existing).await);
        }
        all_of(outcomes)
    }

    fn begin_document(&self, of: usize) -> Result<()> {
        let is_stream = of > 1 && self.change.preview.output().format == Some(Format::Yaml);
        console::data(if is_stream { "---\n" } else { "" })
    }

    async fn subscription(
        &self,
        global: &Global,
        package: &ChartArg,
        live: &[Subscription],
        prerequisites: &mut Prerequisites,
    ) -> Result<Subscription> {
        let mut spec = self.spec();
        let LocatedChart { name: package, package: versions } =
            package.locate(global, &self.repository, &mut spec, prerequisites).await?;
        let name = self.name.as_deref().unwrap_or(&package);
        spec.package = (package != name).then(|| package.clone());
        let mut wanted = Subscription::new(name, spec);
        let versions = match versions {
            None if wanted.spec.version.is_none() => chart::in_catalogs(global, &wanted).await?,
            versions => versions,
        };
        let before = live.iter().find(|it| it.name() == name).map(|it| &it.spec);
        match (versions.filter(Package::is_chart), before) {
            // The same command again asks for what it asked for then.
            (Some(_), Some(before)) if wanted.spec.version.is_none() => {
                wanted.spec.version.clone_from(&before.version);
            }
            (Some(versions), _) => chart::pin(&mut wanted, &versions)?,
            (None, _) => {}
        }
        self.values.apply(global, &mut wanted, before, prerequisites).await?;
        Ok(wanted)
    }

    fn spec(&self) -> SubscriptionSpec {
        let dependencies = DependenciesSpec {
            install: None,
            external_packages: self.external_package.clone(),
            external_api_groups: self.external_api_group.clone(),
        };
        SubscriptionSpec {
            release_name: self.release_name.clone(),
            catalog: self.catalog.clone(),
            channel: self.channel.clone(),
            version: self.version.clone(),
            namespace: self.namespace.clone(),
            watch_namespaces: self.watch_namespace.clone(),
            tenants: self.tenant.clone(),
            dependencies: Some(dependencies)
                .filter(|stated| *stated != DependenciesSpec::default()),
            upgrade: self
                .approval
                .map(|approval| Upgrade { approval: Some(approval), ..Upgrade::default() }),
            ..SubscriptionSpec::default()
        }
    }
}

/// Follows a first install to its end. If it is refused, the Subscription is put back to `before`.
pub async fn follow(
    change: &ChangeArgs,
    client: &Client,
    submitted: &Subscription,
    before: Option<&Subscription>,
) -> Result<()> {
    let name = submitted.name();
    if change.no_wait {
        console::say(format_args!("Subscribed. Run `oplift status {name}` to follow it."));
        return Ok(());
    }
    match change.follow(client, submitted).await? {
        FollowResult::Ready(subscription) | FollowResult::Waiting(subscription) => {
            edit::warn_of_findings(client, before.unwrap_or(submitted), &subscription).await;
            change.conclude(*subscription)
        }
        FollowResult::Stopped(after, error) => {
            match before {
                Some(before) => edit::revert(client, before, &submitted.spec, &after).await?,
                None => withdraw(client, &after).await?,
            }
            Err(error)
        }
        FollowResult::Gone => bail!("Subscription {name} was deleted meanwhile"),
    }
}

/// The live Subscription of that name, which must ask for the same.
fn existing<'a>(
    wanted: &Subscription,
    live: &'a [Subscription],
) -> Result<Option<&'a Subscription>> {
    let name = wanted.name();
    let Some(existing) = live.iter().find(|existing| existing.name() == name) else {
        return Ok(None);
    };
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
    Ok(Some(existing))
}

/// Creates the Subscription, or asks the controller to look at the existing one again.
pub async fn submit(client: &Client, wanted: &Subscription, exists: bool) -> Result<Subscription> {
    let mut wanted = wanted.clone();
    edit::request_refresh(&mut wanted);
    Ok(if exists {
        let patch = json!({"metadata": {"annotations": wanted.metadata.annotations}});
        client
            .patch(&oplift_kinds::path::<Subscription>(wanted.name()), &Patch::Merge(patch))
            .await?
    } else {
        client.create(&CollectionPath::new(api::SUBSCRIPTION, None), &wanted).await?
    })
}

/// Fails with the last error, after printing the others.
fn all_of(outcomes: Vec<Result<()>>) -> Result<()> {
    let mut errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    let last = errors.pop();
    for error in errors {
        console::say(format_args!("error: {error:#}"));
    }
    match last {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Deletes a refused Subscription, so that it does not install later unnoticed.
/// So are those that were created for its dependencies, if they are refused too.
async fn withdraw(client: &Client, subscription: &Subscription) -> Result<()> {
    let name = subscription.name();
    if subscription.status.as_ref().is_some_and(|status| status.installed.is_some()) {
        console::say(format_args!(
            "The operator was running already, so the Subscription stays; `oplift status {name}` shows its state"
        ));
        return Ok(());
    }
    if subscription.holds_package() {
        console::say(format_args!(
            "The install has started, so the Subscription stays; `oplift uninstall {name}` removes it"
        ));
        return Ok(());
    }
    let delete = async |it: &Subscription| {
        client
            .delete_latest(
                &oplift_kinds::path::<Subscription>(it.name()),
                it.metadata.uid.as_deref(),
            )
            .await
    };
    delete(subscription).await?;
    let is_created_for_it = |other: &Subscription| {
        labels::label(&other.metadata, labels::INSTALLED_FOR) == Some(name)
            && subscription.awaited().contains(other.package())
    };
    let (providers, others): (Vec<_>, Vec<_>) =
        oplift_kinds::list_lenient(client).await?.into_iter().partition(is_created_for_it);
    let mut kept = Vec::new();
    for provider in &providers {
        let is_awaited = others.iter().any(|other| other.awaited().contains(provider.package()));
        if cannot_start(provider) && !is_awaited {
            delete(provider).await?;
        } else {
            kept.push(provider.name());
        }
    }
    if kept.is_empty() {
        console::say("Nothing was installed, and the Subscription was deleted again");
    } else {
        console::say(format_args!(
            "The Subscription was deleted again. Those of its dependencies stay: {}; `oplift uninstall` removes them",
            text::some_of(kept)
        ));
    }
    Ok(())
}

/// Deleting a Subscription that starts meanwhile would uninstall whatever it has taken over.
fn cannot_start(subscription: &Subscription) -> bool {
    let status = subscription.status.as_ref();
    !subscription.holds_package()
        && status.is_some_and(|it| {
            conditions::is_true(&it.conditions, STALLED) || !it.awaited.is_empty()
        })
}
