//! The upgrade that `check` and `upgrade-crds` are given: Helm's arguments, or manifests.

use std::path::PathBuf;

use anyhow::Result;
use oplift_core::external::{ExternalUpgrade, chart::ChartRelease};
use oplift_format::{chart::Archive, object::Object};

use super::{helm_flags::HelmFlags, user_helm};
use crate::{
    cli::{Global, manifest_files, options::release_name},
    client::Client,
    engine::external::{chart, manifests},
};

#[derive(clap::Args)]
pub struct SubjectArgs {
    /// The Helm release
    #[arg(value_parser = release_name, requires = "chart")]
    release: Option<String>,

    /// Its new chart, as `helm upgrade` takes it
    chart: Option<String>,

    /// The new version's manifests; a HelmRelease or an Application stands for its chart; repeat it for several
    #[arg(long, value_name = "FILE|DIR|-", conflicts_with = "release")]
    manifests: Vec<PathBuf>,

    #[command(flatten)]
    pub helm: HelmFlags,
}

/// What is read once, for any number of clusters.
pub struct Subject {
    input: Input,
    namespace: Option<String>,
}

enum Input {
    Chart(Box<(ChartRelease, Archive)>),
    Manifests(Vec<Object>),
}

impl SubjectArgs {
    pub async fn load(&self, global: &Global) -> Result<Subject> {
        let input = if let (Some(name), Some(chart)) = (&self.release, &self.chart) {
            let (is_helm_3, archive) = futures::try_join!(
                async { Ok(crate::engine::charts::helm::is_version_3().await?) },
                user_helm::fetch(global, chart, &self.helm)
            )?;
            Input::Chart((self.helm.release(name, is_helm_3)?, archive).into())
        } else {
            Input::Manifests(manifest_files::objects(&self.manifests, "--manifests")?)
        };
        Ok(Subject { input, namespace: self.helm.namespace.clone() })
    }
}

impl Subject {
    pub fn name(&self) -> &str {
        match &self.input {
            Input::Chart(chart) => &chart.0.name,
            Input::Manifests(_) => "the manifests",
        }
    }

    pub async fn upgrades(&self, global: &Global, client: &Client) -> Result<Vec<ExternalUpgrade>> {
        let namespace = self.namespace.as_deref().unwrap_or(client.default_namespace());
        Ok(match &self.input {
            Input::Chart(chart) => {
                let (release, archive) = &**chart;
                let release = ChartRelease {
                    namespace: namespace.into(),
                    storage_namespace: namespace.into(),
                    ..release.clone()
                };
                vec![chart::upgrade(client, &release, archive).await?]
            }
            Input::Manifests(objects) => {
                manifests::upgrades(client, objects, namespace, &global.user_access()?).await?
            }
        })
    }
}
