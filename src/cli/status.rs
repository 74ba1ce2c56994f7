//! `oplift status`.

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use oplift_api::{
    Release, Subscription,
    conditions::{self, READY, RECONCILING, STALLED},
};
use serde::Serialize;

use super::{
    Global,
    console::{self, Output, or_dash},
    contexts, controller_state,
    options::{self, object_name},
};
use crate::client::oplift_kinds;

const HEAD: [&str; 6] = ["NAME", "PACKAGE", "INSTALLED", "AVAILABLE", "READY", "STATUS"];

#[derive(clap::Args)]
pub struct Args {
    /// A Subscription to show in detail. Without one, all are listed
    #[arg(value_parser = object_name)]
    name: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        if global.has_several_contexts() {
            return self.run_in_each(global).await;
        }
        let client = global.client().await?;
        if let Some(name) = &self.name {
            let subscription = for_display(options::subscription(&client, name).await?);
            controller_state::note_problem(&client).await;
            return self.output.print(&subscription, || details(&subscription));
        }
        let all: Vec<Subscription> =
            oplift_kinds::list_lenient(&client).await?.into_iter().map(for_display).collect();
        controller_state::note_problem(&client).await;
        self.output.print(&all, || console::headed_table(HEAD, all.iter().map(row)))
    }

    async fn run_in_each(&self, global: &Global) -> Result<()> {
        #[derive(Serialize)]
        struct Listed {
            subscriptions: Vec<Subscription>,
        }
        let list = async |global: &Global| {
            let all: Vec<Subscription> =
                oplift_kinds::list_lenient(&global.client().await?).await?;
            let named = all
                .into_iter()
                .filter(|it| self.name.as_ref().is_none_or(|name| name == it.name()));
            Ok(Listed { subscriptions: named.map(for_display).collect() })
        };
        let answers = contexts::ask_each(global, list).await?;
        self.output.print(&answers, || {
            let mut table = vec![
                [&["CONTEXT"], &HEAD[..]]
                    .concat()
                    .into_iter()
                    .map(String::from)
                    .collect::<Vec<_>>(),
            ];
            for answer in &answers {
                let listed = answer.value.iter().flat_map(|it| &it.subscriptions);
                let rows = listed.map(|it| row(it).into()).collect();
                table.extend(answer.rows(rows, HEAD.len(), "-"));
            }
            console::table(table)
        })?;
        contexts::ensure_answered(answers)
    }
}

pub fn for_display(mut subscription: Subscription) -> Subscription {
    subscription.metadata.managed_fields = None;
    subscription
}

/// The Ready condition, if it describes the current spec.
pub fn ready_condition(subscription: &Subscription) -> Option<&Condition> {
    if !subscription.is_observed() {
        return None;
    }
    conditions::find(&subscription.status.as_ref()?.conditions, READY)
}

fn row(subscription: &Subscription) -> [String; 6] {
    let status = subscription.status.clone().unwrap_or_default();
    let ready = ready_condition(subscription);
    [
        subscription.name().into(),
        subscription.package().into(),
        or_dash(status.installed.map(|release| release.version)),
        or_dash(status.available),
        ready.map_or("Unknown", |ready| &ready.status).into(),
        ready.map_or("WaitingForController", |ready| &ready.reason).into(),
    ]
}

fn origin(release: &Release) -> String {
    let Release { repository, digest, .. } = release;
    match &release.chart {
        None => format!("{repository}@{digest}"),
        Some(_) if repository.is_empty() => format!("uploaded ({digest})"),
        Some(_) => format!("{repository} ({digest})"),
    }
}

fn details(subscription: &Subscription) -> String {
    let (spec, status) = (&subscription.spec, subscription.status.clone().unwrap_or_default());
    let chart = status.current().and_then(|release| release.chart.as_ref());
    let facts = [
        ("Subscription", Some(subscription.name().into())),
        ("Package", Some(subscription.package().into())),
        ("Channel", spec.channel.clone()),
        ("Version range", spec.version.clone()),
        ("Installed", Some(or_dash(status.installed.as_ref().map(|release| &release.version)))),
        ("Moving to", status.target.as_ref().map(|target| target.release.version.to_string())),
        ("Available", status.available.as_ref().map(ToString::to_string)),
        ("Revision", chart.map(|chart| chart.revision.to_string())),
        ("App version", chart.and_then(|chart| chart.app_version.clone())),
        ("Release name", chart.map(|_| subscription.release_name().into())),
        ("Catalog", status.current().map(|it| it.catalog.clone()).filter(|name| !name.is_empty())),
        ("Namespace", status.current().map(|release| release.namespace.clone())),
        (if chart.is_some() { "Chart" } else { "Image" }, status.current().map(origin)),
        ("Needed by", (!status.needed_by.is_empty()).then(|| status.needed_by.join(", "))),
        ("Objects", Some(status.inventory.len().to_string())),
        ("Last plan", status.plan.clone()),
        ("On delete", Some(format!("{:?}", spec.uninstall_policy()))),
        (
            "Note",
            (!subscription.is_observed())
                .then(|| "the controller has not yet acted on the current spec".into()),
        ),
    ];
    let facts = facts.into_iter().filter_map(|(label, value)| Some([format!("{label}:"), value?]));
    // These two repeat what Ready says.
    let shown = status
        .conditions
        .iter()
        .filter(|condition| ![RECONCILING, STALLED].contains(&condition.type_.as_str()));
    let rows = shown.map(|c| [&c.type_, &c.status, &c.reason, &c.message].map(String::clone));
    let mut blocks = vec![
        console::table(facts),
        console::headed_table(["CONDITION", "STATUS", "REASON", "MESSAGE"], rows),
    ];
    if !status.tenants.is_empty() {
        let rows = status
            .tenants
            .iter()
            .map(|t| [t.namespace.clone(), t.ready.to_string(), or_dash(t.message.as_ref())]);
        blocks.push(console::headed_table(["TENANT", "READY", "MESSAGE"], rows));
    }
    blocks.join("\n")
}
