//! `oplift check --from --to`: reads two releases of any format, and compares them without a cluster.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use oplift_api::version::Version;
use oplift_core::external::{
    ExternalUpgrade, Tool, ToolRules,
    chart::{ChartRelease, HelmHistory, InstallOptions},
    offline,
};
use oplift_format::bundle;

use super::{helm_flags::HelmFlags, user_helm};
use crate::{
    cli::{Global, manifest_files, report::CheckReport, source::SourceArg},
    engine::external::chart,
};

pub struct OfflineCheck<'a> {
    pub global: &'a Global,
    pub helm: &'a HelmFlags,
    pub kubernetes: Option<&'a Version>,
}

impl OfflineCheck<'_> {
    pub async fn run(
        &self,
        from: &SourceArg,
        to: &SourceArg,
        resources: &[PathBuf],
    ) -> Result<CheckReport> {
        let resources = manifest_files::objects(resources, "--resources")?;
        // Values may come from standard input, and so are read once.
        let release = self.helm.release("", false)?;
        let old = self.read(from, "--from", &release, None).await?;
        if let Some(refusal) = old.findings.iter().find(|_| old.is_refused()) {
            bail!("--from: {}", refusal.message);
        }
        let new = self.read(to, "--to", &release, Some(&old.name)).await?;
        let name = new.name.clone();
        Ok(CheckReport::new(&name, offline::compare(old, new, &resources, self.kubernetes)))
    }

    /// `installed` is the name of the release that this one upgrades.
    async fn read(
        &self,
        source: &SourceArg,
        flag: &str,
        release: &ChartRelease,
        installed: Option<&str>,
    ) -> Result<ExternalUpgrade> {
        let text = source.to_string();
        let (path, namespace) = (Path::new(&text), self.helm.namespace.as_deref());
        if bundle::helm::is_chart(path) {
            let archive = user_helm::fetch(self.global, &text, self.helm).await?;
            let release = ChartRelease {
                name: installed.unwrap_or(&archive.metadata.name).into(),
                namespace: namespace.unwrap_or("default").into(),
                install: Some(InstallOptions::USUAL),
                ..release.clone()
            };
            let history =
                if installed.is_some() { HelmHistory::Assumed } else { HelmHistory::Absent };
            return Ok(chart::render(None, &release, &history, &archive, self.kubernetes).await?);
        }
        if path == "-" || (path.exists() && !bundle::is_directory(path)) {
            let objects = manifest_files::objects(&[path.into()], flag)?;
            return Ok(ExternalUpgrade::new(
                "manifests",
                namespace.unwrap_or("default"),
                ToolRules::for_tool(Tool::Kubectl),
                objects,
            ));
        }
        let (bundle, _) = source.bundle(self.global).await.context(flag.to_owned())?;
        Ok(ExternalUpgrade::from_bundle(bundle.package(), namespace, &bundle)?)
    }
}
