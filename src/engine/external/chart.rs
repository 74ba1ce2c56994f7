//! Renders a chart as another tool would.

use oplift_api::{Check, text::some_of, version::Version};
use oplift_core::external::{
    ExternalUpgrade,
    chart::{ChartRelease, HelmHistory, RenderingInput},
};
use oplift_format::chart::Archive;

use crate::{
    client::{self, Client},
    engine::{
        Error,
        charts::{RenderRequest, SecondRendering},
        read::helm_releases,
    },
};

pub async fn upgrade(
    client: &Client,
    release: &ChartRelease,
    archive: &Archive,
) -> Result<ExternalUpgrade, Error> {
    render(Some(client), release, &history(client, release).await?, archive, None).await
}

pub async fn history(
    client: &Client,
    release: &ChartRelease,
) -> Result<HelmHistory, client::Error> {
    if !release.rules.tool.runs_helm() {
        return Ok(HelmHistory::Absent);
    }
    let read = async {
        let (namespace, name) = (&release.storage_namespace, &release.name);
        let records = helm_releases::in_storage(client, Some(namespace), Some(name)).await?;
        helm_releases::history(client, &records).await
    };
    match read.await {
        Err(error) if error.is_forbidden() => Ok(HelmHistory::Unreadable(
            "you are not allowed to read the Secrets of its namespace".into(),
        )),
        history => history,
    }
}

/// A chart that cannot be rendered blocks, since the tool would fail on it too. With `kubernetes`, the
/// cluster appears to have that version.
pub async fn render(
    client: Option<&Client>,
    release: &ChartRelease,
    history: &HelmHistory,
    archive: &Archive,
    kubernetes: Option<&Version>,
) -> Result<ExternalUpgrade, Error> {
    let mut upgrade = release.upgrade(history, &archive.metadata.version);
    if upgrade.is_refused() {
        return Ok(upgrade);
    }
    let RenderingInput { values, is_upgrade, revision, mut emulation } =
        release.rendering_input(history);
    emulation.kubernetes = kubernetes.cloned();
    let request = RenderRequest {
        archive,
        release_name: &release.name,
        namespace: &release.namespace,
        values: &values,
        // The tool would look up whatever its user may read.
        secret_namespaces: &["*".into()],
        revision,
        is_upgrade,
        second: SecondRendering::IfItHasSecrets,
        emulation: Some(&emulation),
    };
    let subject = upgrade.subject();
    let rendered = match Box::pin(request.render_for(client)).await {
        Err(Error::Rejected(cause)) => {
            upgrade.findings.push(Check::Chart.block(&subject, cause));
            return Ok(upgrade);
        }
        rendered => rendered?,
    };
    let warn = |message: &String| Check::Chart.warn(&subject, message).with_detail(message);
    upgrade.findings.extend(rendered.warnings.iter().map(warn));
    if !rendered.denied.is_empty() {
        let message = format!(
            "the chart looks up {}, which you are not allowed to read; it was rendered as if that did not exist",
            some_of(&rendered.denied)
        );
        upgrade.findings.push(Check::Chart.unchecked(&subject, message).with_detail("lookup"));
    }
    release.add_rendering(&mut upgrade, history, rendered.manifests, rendered.second.as_deref());
    Ok(upgrade)
}
