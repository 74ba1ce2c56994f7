//! `oplift check`.

mod helm_flags;
mod offline;
mod subject;
mod user_helm;

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use oplift_api::version::Version;
use oplift_core::{
    checks::gate::AcceptableBlocks, external::survey::OperatorSummary, preview::Preview,
    resolve::Platform,
};

pub use self::subject::SubjectArgs;
use super::{
    Global, console,
    gate::GateArgs,
    preview::PreviewArgs,
    report::{CheckReport, Reporter},
    source::SourceArg,
};
use crate::engine::{
    CheckMode,
    external::{
        self, CheckOptions,
        survey::{self, SurveyScope},
    },
};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("subject").required(true).multiple(true).args(["release", "manifests", "all", "kubernetes", "from"])))]
#[command(override_usage = "oplift check RELEASE CHART [OPTIONS]
       oplift check --manifests FILE|DIR|- [OPTIONS]
       oplift check --all [OPTIONS]
       oplift check --kubernetes VERSION [OPTIONS]
       oplift check --from OLD --to NEW [--resources FILE] [OPTIONS]")]
pub struct Args {
    /// List every operator in the cluster, who manages it, what is newer, and what that upgrade would do
    #[arg(long, conflicts_with_all = ["release", "manifests", "from"])]
    all: bool,

    /// Name the operators that stand in the way of this version of Kubernetes. With --from, render for it
    #[arg(long, value_name = "VERSION", value_parser = kubernetes_version, conflicts_with_all = ["release", "manifests"])]
    kubernetes: Option<Version>,

    /// Compare two releases without a cluster: the older chart, bundle or manifests
    #[arg(long, value_name = "OLD", requires = "to", conflicts_with_all = ["release", "manifests"])]
    from: Option<SourceArg>,

    /// The newer one
    #[arg(long, value_name = "NEW", requires = "from")]
    to: Option<SourceArg>,

    /// With --from: custom resources that stand for the stored ones; repeat it for several
    #[arg(long, value_name = "FILE|DIR|-", requires = "from")]
    resources: Vec<PathBuf>,

    #[command(flatten)]
    preview: PreviewArgs,

    #[command(flatten)]
    gate: GateArgs,

    #[command(flatten)]
    subject: SubjectArgs,
}

impl Args {
    pub fn needs_no_cluster(&self) -> bool {
        self.from.is_some()
    }

    pub async fn run(self, global: &Global) -> Result<()> {
        let global = &global.with_helm_settings(self.subject.helm.cluster());
        let reporter = Reporter {
            style: self.preview,
            gate: self.gate.read()?,
            acceptable_blocks: AcceptableBlocks::Any,
        };
        let options = CheckOptions { mode: self.preview.check_mode(), diff: self.preview.diff };
        if let (Some(from), Some(to)) = (&self.from, &self.to) {
            let comparison = offline::OfflineCheck {
                global,
                helm: &self.subject.helm,
                kubernetes: self.kubernetes.as_ref(),
            };
            return reporter.print(Box::pin(comparison.run(from, to, &self.resources)).await?);
        }
        if self.all || self.kubernetes.is_some() {
            let scope = self
                .kubernetes
                .as_ref()
                .map_or(SurveyScope::Upgrades(options), SurveyScope::Kubernetes);
            if self.subject.helm.namespace.is_some() {
                console::say("A survey covers every namespace, whatever --namespace says.");
            }
            let repositories = user_helm::repositories(global, &self.subject.helm).await?;
            say_what_is_written(if self.kubernetes.is_some() {
                CheckMode::ReadOnly
            } else {
                options.mode
            });
            let survey = async |global: &Global| {
                let (engine, user) = (self.preview.engine(global).await?, global.user_access()?);
                let on_checked = |it: &OperatorSummary| console::say(format_args!("Checked {it}"));
                let survey =
                    Box::pin(survey::run(&engine, &user, &repositories, scope, on_checked)).await?;
                Ok(CheckReport::survey(survey.operators, survey.findings))
            };
            return reporter.run(global, survey).await;
        }
        let subject = self.subject.load(global).await?;
        say_what_is_written(options.mode);
        let check = async |global: &Global| {
            let (client, mut previews) = (global.client().await?, Vec::new());
            for upgrade in Box::pin(subject.upgrades(global, &client)).await? {
                previews.push(Box::pin(external::check(&client, upgrade, options)).await?);
            }
            Ok(CheckReport::new(subject.name(), Preview::joined(previews)))
        };
        reporter.run(global, check).await
    }
}

fn say_what_is_written(mode: CheckMode) {
    console::say(match mode {
        CheckMode::ReadOnly => "This check only reads, and changes nothing.",
        _ => "This check changes nothing but its own scratch CRDs, which it removes again.",
    });
}

fn kubernetes_version(text: &str) -> Result<Version, &'static str> {
    let parsed = Platform::parse_version(text);
    parsed
        .filter(|it| it.major == 1 && text.contains('.'))
        .ok_or("write a version of Kubernetes, such as 1.34")
}
