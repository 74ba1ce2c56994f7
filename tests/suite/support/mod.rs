//! Test environments, fixtures and assertions.

mod chart;
mod chart_series;
mod cli_env;
mod cli_run;
mod cluster_env;
pub mod mock_registry;
pub mod olm_api;
pub mod relay;
pub mod sigstore;
mod widget;

use std::path::{Path, PathBuf};

use serde_json::Value;
pub use testbed::possible;

pub(crate) use self::chart_series::for_each_chart_series;
pub use self::{
    chart::Chart,
    cli_env::{CliEnv, TestEnv},
    cli_run::CliRun,
    cluster_env::{ClusterEnv, condition, position, wait},
    widget::Widget,
};

/// The public test corpus, which lies beside the checkout.
pub fn corpus() -> Option<PathBuf> {
    testbed::shared("corpus")
}

/// The directory of a release of the example operator.
pub fn example(version: &str) -> String {
    testbed::workspace_root().join("catalog/cache").join(version).display().to_string()
}

pub fn children(directory: &Path) -> Vec<PathBuf> {
    let mut children: Vec<_> =
        directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    children.sort();
    children
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from:\n{text}");
    }
}

/// A plan's findings, each as `severity check object`.
pub fn findings(plan: &Value) -> Vec<String> {
    let line = |finding: &Value| {
        ["severity", "check", "object"].map(|field| finding[field].as_str().unwrap()).join(" ")
    };
    items(&plan["findings"]).iter().map(line).collect()
}
