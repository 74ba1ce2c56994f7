//! `upgrade`, `approve` and `rollback`: each is an edit that could be made in Git instead.

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use oplift_api::{Approval, Phase, Subscription, conditions::Reportable, version::Version};
use oplift_core::resolve::VersionPolicy;

use super::{
    Global,
    edit::SpecEdit,
    follow::ChangeArgs,
    later_hops,
    options::{object_name, parse_version, poll_catalogs},
};
use crate::{client::oplift_kinds, engine::observe::observe};

#[derive(clap::Args)]
pub struct UpgradeArgs {
    /// The Subscription
    #[arg(value_parser = object_name)]
    name: String,

    /// The version or range to set. Without it a pin moves to the newest version, and a range stays
    #[arg(long, value_name = "VERSION", visible_alias = "version")]
    to: Option<String>,

    /// The channel to follow from now on
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,

    /// The Catalog to follow from now on
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    catalog: Option<String>,

    /// Jump or downgrade to the version in --to, though the channel has no edge to it
    #[arg(long, requires = "to")]
    ignore_graph: bool,

    /// The id of a blocking finding to accept; repeat it for several
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    accept: Vec<String>,

    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
pub struct Approve {
    /// The Subscription
    #[arg(value_parser = object_name)]
    name: String,

    /// The highest version to go to. The default is the one that status shows as available
    #[arg(long, value_name = "VERSION", visible_alias = "version", value_parser = parse_version)]
    to: Option<Version>,

    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
pub struct Rollback {
    /// The Subscription
    #[arg(value_parser = object_name)]
    name: String,

    /// The version to go back to. The default is the last one that was installed before this
    #[arg(long, value_name = "VERSION", value_parser = parse_version)]
    to: Option<Version>,

    #[command(flatten)]
    change: ChangeArgs,
}

impl UpgradeArgs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let mut edit = SpecEdit::load(global, &self.name).await?;
        let command = self.without_version();
        let spec = &mut edit.wanted.spec;
        spec.channel = self.channel.or(spec.channel.take());
        spec.catalog = self.catalog.or(spec.catalog.take());
        spec.version = self.to.clone().or(spec.version.take());
        if self.ignore_graph
            && let Some(to) = &self.to
        {
            let version = parse_version(to)
                .map_err(|advice| anyhow!("--ignore-graph needs one version in --to; {advice}"))?;
            spec.upgrade.get_or_insert_default().ignore_graph_to = Some(version.to_string());
        }
        for id in self.accept {
            let accepted = &mut spec.upgrade.get_or_insert_default().accept;
            accepted.retain(|known| *known != id);
            accepted.push(id);
        }
        let (is_pin, is_manual) = (
            VersionPolicy::from_spec(spec)?.is_pin(),
            spec.upgrade().approval == Some(Approval::Manual),
        );
        if (is_pin && self.to.is_none()) || (!is_pin && is_manual) {
            let newest =
                newest(global, &edit.wanted, is_pin).await?.map(|version| version.to_string());
            let spec = &mut edit.wanted.spec;
            let field = if is_pin {
                &mut spec.version
            } else {
                &mut spec.upgrade.get_or_insert_default().approved_version
            };
            *field = newest.or(field.take());
        }
        let question = format!(
            "Upgrade {} to {}?",
            self.name,
            edit.wanted.spec.version.as_deref().unwrap_or("the newest version")
        );
        check_later_hops(global, &self.change, &edit, &command).await?;
        edit.apply(global, &self.change, &question).await
    }

    /// This command, with the options that an upgrade to an earlier hop needs too.
    fn without_version(&self) -> String {
        let options = (self.channel.iter().map(|name| format!("--channel {name}")))
            .chain(self.catalog.iter().map(|name| format!("--catalog {name}")))
            .chain(self.accept.iter().map(|id| format!("--accept {id}")));
        let words = [format!("oplift upgrade {}", self.name)].into_iter().chain(options);
        words.collect::<Vec<_>>().join(" ")
    }
}

async fn check_later_hops(
    global: &Global,
    change: &ChangeArgs,
    edit: &SpecEdit,
    command: &str,
) -> Result<()> {
    // Without an edit the controller is on that path already, and there is nothing to refuse.
    if change.dry_run || !edit.changes_spec() {
        return Ok(());
    }
    Box::pin(later_hops::check(change.preview.engine(global).await, &edit.wanted, command)).await
}

/// The newest version that the channel leads to, with no approval needed.
async fn newest(
    global: &Global,
    subscription: &Subscription,
    ignore_range: bool,
) -> Result<Option<Version>> {
    let engine = global.engine().await?;
    poll_catalogs(&engine, subscription.catalog()).await?;
    let mut unrestricted = subscription.clone();
    unrestricted.spec.upgrade.get_or_insert_default().approval = None;
    if ignore_range {
        unrestricted.spec.version = None;
    }
    let status = subscription.status.clone().unwrap_or_default();
    let choice = Box::pin(observe(&engine, &unrestricted, &status, Timestamp::now()))
        .await?
        .choice
        .transpose()
        .map_err(|refusal| refusal.status_message())?;
    Ok(choice.and_then(|choice| choice.destination))
}

impl Approve {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (mut edit, name) = (SpecEdit::load(global, &self.name).await?, &self.name);
        let spec = &mut edit.wanted.spec;
        ensure!(
            spec.upgrade().approval == Some(Approval::Manual),
            "{name} needs no approval, as spec.upgrade.approval is not Manual"
        );
        let available = edit.wanted.status.as_ref().and_then(|status| status.available.clone());
        let version = self.to.or(available).with_context(|| {
            format!("no upgrade of {name} is waiting; to approve one ahead of time, give --to")
        })?;
        ensure!(
            VersionPolicy::from_spec(spec)?.allows(&version),
            "{version} is outside spec.version; change that with `oplift upgrade {name} --to {version}`"
        );
        spec.upgrade.get_or_insert_default().approved_version = Some(version.to_string());
        check_later_hops(global, &self.change, &edit, &format!("oplift approve {name}")).await?;
        edit.apply(global, &self.change, &format!("Approve {name} up to {version}?")).await
    }
}

impl Rollback {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (mut edit, name) = (SpecEdit::load(global, &self.name).await?, &self.name);
        let status = edit.wanted.status.clone().unwrap_or_default();
        let installed = status.installed.with_context(|| format!("no version of {name} was ever installed; choose another with `oplift upgrade {name} --to VERSION`"))?.version;
        let plans = oplift_kinds::install_plans(&edit.client, name).await?;
        let completed = plans.iter().filter(|plan| {
            plan.status.as_ref().is_some_and(|status| status.phase == Phase::Complete)
        });
        let earlier = completed
            .flat_map(|plan| plan.spec.from.iter().chain([&plan.spec.to]))
            .rfind(|version| **version < installed);
        let last_good = if status.target.is_some() { Some(&installed) } else { earlier };
        let version = self.to.as_ref().or(last_good).with_context(|| {
            format!("the history of {name} has no version before {installed}; name one with --to")
        })?;
        ensure!(*version <= installed, "{version} is later than {installed}; use `oplift upgrade`");
        // Pin it, or the channel would upgrade it again.
        edit.wanted.spec.version = Some(version.to_string());
        if *version != installed {
            edit.wanted.spec.upgrade.get_or_insert_default().ignore_graph_to =
                Some(version.to_string());
        }
        edit.apply(
            global,
            &self.change,
            &format!("Pin {name} to {version}, and go back to it? Its older CRDs are restored where that harms no stored resource."),
        )
        .await
    }
}
