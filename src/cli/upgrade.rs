//! `upgrade`, `approve` and `rollback`: each is an edit that could be made in Git instead.

use anyhow::{Context, Result, anyhow, ensure};
use oplift_api::{Approval, ChartPath, Phase, SubscriptionSpec, version::Version};
use oplift_core::resolve::VersionPolicy;

use super::{
    Global,
    chart::{self, ChartArg, RepositoryArgs, ValuesArgs},
    console,
    edit::SpecEdit,
    follow::ChangeArgs,
    later_hops,
    options::{object_name, parse_version, poll_catalogs},
};
use crate::{
    client::oplift_kinds,
    engine::{charts::values, observe},
};

#[derive(clap::Args)]
pub struct UpgradeArgs {
    /// The Subscription
    #[arg(value_parser = object_name)]
    name: String,

    /// The version or range to set. Without it a range stays, and a pin moves to the newest version unless values are given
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

    /// The chart to follow from now on: ./DIRECTORY, ARCHIVE.tgz or oci://REFERENCE
    #[arg(long, value_parser = ChartArg::parse, conflicts_with = "catalog")]
    chart: Option<ChartArg>,

    #[command(flatten)]
    repository: RepositoryArgs,

    #[command(flatten)]
    values: ValuesArgs,

    /// Drop the values that earlier commands gave and spec.values, instead of merging over them
    #[arg(long)]
    reset_values: bool,

    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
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
pub struct RollbackArgs {
    /// The Subscription
    #[arg(value_parser = object_name)]
    name: String,

    /// The version to go back to. The default is the last one that was installed before this
    #[arg(long, value_name = "VERSION", value_parser = parse_version)]
    to: Option<Version>,

    /// For a chart, the revision to go back to, with its values. `oplift history` lists them
    #[arg(long, value_name = "NUMBER", conflicts_with = "to")]
    revision: Option<u32>,

    /// The id of a blocking finding to accept; repeat it for several
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    accept: Vec<String>,

    #[command(flatten)]
    change: ChangeArgs,
}

impl UpgradeArgs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let mut edit = SpecEdit::load(global, &self.name).await?;
        let command = self.without_version();
        let keeps_pin = Box::pin(self.edit_chart(global, &mut edit)).await? || self.to.is_some();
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
        accept(spec, self.accept);
        let (is_pin, is_manual) = (
            VersionPolicy::from_spec(spec)?.is_pin(),
            spec.upgrade().approval == Some(Approval::Manual),
        );
        if (is_pin && !keeps_pin) || (!is_pin && is_manual) {
            let newest = newest(global, &edit, is_pin).await?.map(|version| version.to_string());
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

    /// Applies the options for charts. True if they settle the version, so that a pin must not move.
    async fn edit_chart(&self, global: &Global, edit: &mut SpecEdit) -> Result<bool> {
        let SpecEdit { before, wanted, prerequisites, .. } = edit;
        if wanted.spec.rollback.take().is_some()
            && !wanted.spec.values_from.iter().all(values::is_own)
        {
            console::warn("this ends the rollback, so what spec.valuesFrom holds now applies");
        }
        if self.catalog.is_some() {
            wanted.spec.uploaded_chart = None;
        }
        if self.reset_values {
            chart::reset_values(&mut wanted.spec);
        }
        self.values.apply(global, wanted, Some(&before.spec), prerequisites).await?;
        let in_repository =
            self.repository.repo.as_ref().map(|_| ChartArg::Name(wanted.package().into()));
        let Some(chart) = self.chart.as_ref().or(in_repository.as_ref()) else {
            return Ok(self.values.is_given()
                || self.reset_values
                || wanted.spec.uploaded_chart.is_some());
        };
        ensure!(
            !matches!(chart, ChartArg::Name(_)) || self.repository.repo.is_some(),
            "--chart takes a path such as ./NAME, oci://REFERENCE, or a name with --repo"
        );
        let range = wanted.spec.version.take();
        let found = chart.locate(global, &self.repository, &mut wanted.spec, prerequisites).await?;
        ensure!(
            found.name == wanted.package(),
            "that chart is {}, and Subscription {} is for {}; give a version of the same chart",
            found.name,
            self.name,
            wanted.package()
        );
        let names_version = wanted.spec.version.is_some();
        wanted.spec.version = wanted.spec.version.take().or(range);
        Ok(names_version)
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

fn accept(spec: &mut SubscriptionSpec, ids: Vec<String>) {
    for id in ids {
        let accepted = &mut spec.upgrade.get_or_insert_default().accept;
        accepted.retain(|known| *known != id);
        accepted.push(id);
    }
}

async fn check_later_hops(
    global: &Global,
    change: &ChangeArgs,
    edit: &SpecEdit,
    command: &str,
) -> Result<()> {
    // A chart has later hops only if it is asked to.
    let is_direct = edit
        .wanted
        .status
        .as_ref()
        .and_then(|it| it.current())
        .is_some_and(|it| it.chart.is_some())
        && edit.wanted.spec.upgrade().path != Some(ChartPath::EachMinor);
    // Without an edit the controller is on that path already, and there is nothing to refuse.
    if change.dry_run || !edit.changes_spec() || is_direct {
        return Ok(());
    }
    let mut engine = change.preview.engine(global).await;
    if let Ok(engine) = &mut engine {
        edit.prerequisites.assume(engine);
    }
    Box::pin(later_hops::check(engine, &edit.wanted, command)).await
}

/// The newest version that the channel leads to, with no approval needed.
async fn newest(global: &Global, edit: &SpecEdit, ignore_range: bool) -> Result<Option<Version>> {
    let mut engine = global.engine().await?;
    edit.prerequisites.assume(&mut engine);
    poll_catalogs(&engine, edit.wanted.catalog()).await?;
    let mut unrestricted = edit.wanted.clone();
    unrestricted.spec.upgrade.get_or_insert_default().approval = None;
    if ignore_range {
        unrestricted.spec.version = None;
    }
    Ok(Box::pin(observe::choice(&engine, &unrestricted)).await?.destination)
}

impl ApproveArgs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (mut edit, name) = (SpecEdit::load(global, &self.name).await?, &self.name);
        ensure!(
            !edit.wanted.is_approved_through_olm_api(),
            "{name} is managed through OLM's API; set spec.approved in its InstallPlan, which `kubectl get installplans.operators.coreos.com -A` lists"
        );
        let spec = &mut edit.wanted.spec;
        ensure!(
            spec.upgrade().approval.is_some_and(|it| it != Approval::Automatic),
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

impl RollbackArgs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (mut edit, name) = (SpecEdit::load(global, &self.name).await?, &self.name);
        let status = edit.wanted.status.clone().unwrap_or_default();
        let installed = status.installed.with_context(|| format!("no version of {name} was ever installed; choose another with `oplift upgrade {name} --to VERSION`"))?.version;
        let plans = oplift_kinds::install_plans(&edit.client, name).await?;
        let wanted =
            chart::rollback::WantedRevision { version: self.to.as_ref(), revision: self.revision };
        let stored =
            chart::rollback::edit(&global.engine().await?, &mut edit.wanted, &plans, wanted)
                .await?;
        ensure!(
            stored.is_some() || self.revision.is_none(),
            "{name} is not a chart, and has no revisions; use --to"
        );
        let completed = plans.iter().filter(|plan| {
            plan.status.as_ref().is_some_and(|status| status.phase == Phase::Complete)
        });
        let earlier = completed
            .flat_map(|plan| plan.spec.from.iter().chain([&plan.spec.to]))
            .rfind(|version| **version < installed);
        let last_good = if status.target.is_some() { Some(&installed) } else { earlier };
        let version = stored.as_ref().or(self.to.as_ref()).or(last_good).with_context(|| {
            format!("the history of {name} has no version before {installed}; name one with --to")
        })?;
        ensure!(*version <= installed, "{version} is later than {installed}; use `oplift upgrade`");
        accept(&mut edit.wanted.spec, self.accept);
        // Pin it, or the channel would upgrade it again.
        let range = edit.wanted.spec.version.replace(version.to_string());
        if !VersionPolicy::from_spec(&edit.before.spec).is_ok_and(|it| it.is_pin()) {
            let range = range.as_deref().unwrap_or("*");
            console::say(format_args!(
                "note: this pins {name} to {version}; `oplift upgrade {name} --to '{range}'` follows newer versions again"
            ));
        }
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
