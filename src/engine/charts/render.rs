//! Renders a chart for this cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::OptionFuture;
use oplift_api::{ObjectId, text};
use oplift_core::{
    chart::{capabilities, random},
    external::chart::Emulation,
};
use oplift_format::{
    chart::{Archive, ArchiveError, Contents, Manifest, Redactor, Values},
    object::Crd,
};
use oplift_registry::blocking;
use serde_json::Value;

use super::{
    error::ChartError,
    helm::{self, HelmTemplate, RenderCluster},
    proxy::Proxy,
};
use crate::{
    client::{self, Client},
    engine::error::Error,
};

const ERROR_BYTES: usize = 1500;

#[derive(Clone, Copy)]
pub struct RenderRequest<'a> {
    pub archive: &'a Archive,
    pub release_name: &'a str,
    pub namespace: &'a str,
    pub values: &'a Values,
    /// Where else the chart may read Secrets.
    pub secret_namespaces: &'a [String],
    pub revision: u32,
    pub is_upgrade: bool,
    pub second: SecondRendering,
    /// Set to render as another tool would.
    pub emulation: Option<&'a Emulation>,
}

/// When to render twice, which shows what is random.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SecondRendering {
    Never,
    IfItHasSecrets,
    Always,
}

pub struct RenderedChart {
    pub manifests: Vec<Manifest>,
    pub second: Option<Vec<Manifest>>,
    pub apis: BTreeMap<String, bool>,
    pub warnings: Vec<String>,
    /// In an emulation, the paths that the chart looked up and the user may not read.
    pub denied: BTreeSet<String>,
}

/// What Helm is given, and what the chart's files say.
struct Prepared {
    archive: Arc<[u8]>,
    untemplated_crds: Vec<Crd>,
    queried_apis: BTreeSet<String>,
    has_crds: bool,
    weakened_schemas: Vec<String>,
}

impl RenderRequest<'_> {
    pub async fn render(self, client: &Client) -> Result<RenderedChart, Error> {
        self.render_for(Some(client)).await
    }

    /// Without a client, `lookup` finds nothing and Helm assumes the APIs.
    pub async fn render_for(self, client: Option<&Client>) -> Result<RenderedChart, Error> {
        let (archive, chart) = (self.archive.clone(), self.chart());
        let emulated = self.emulation.cloned().map(|it| (it, self.revision));
        let prepared = blocking(move || Prepared::new(&archive, emulated)).await;
        let prepared = prepared.map_err(|cause| ChartError::InvalidArchive { chart, cause })?;
        let run = |crds: &[Crd]| self.run_helm(client, &prepared.archive, crds.to_vec());

        let mut crds = prepared.untemplated_crds.clone();
        // A template that never ends must not keep other charts waiting by running twice.
        let is_concurrent = self.second == SecondRendering::Always && helm::is_idle();
        let second =
            async { OptionFuture::from(is_concurrent.then(|| run(&crds))).await.transpose() };
        let ((mut manifests, denied), mut second) = futures::try_join!(run(&crds), second)?;
        // Only now is it known which subcharts are enabled.
        let rendered: BTreeSet<ObjectId> = manifests
            .iter()
            .filter(|it| it.is_untemplated())
            .map(|it| ObjectId::from_body(&it.object))
            .collect();
        if crds.extract_if(.., |crd| !rendered.contains(&crd.id())).count() > 0 {
            (manifests, second) = (run(&crds).await?.0, None);
        }
        let second = match (second, self.second) {
            (Some((second, _)), _) => Some(second),
            (None, SecondRendering::IfItHasSecrets) if !random::has_secrets(&manifests) => None,
            (None, SecondRendering::Never) => None,
            (None, _) => Some(run(&crds).await?.0),
        };

        let own: Vec<Crd> =
            manifests.iter().filter(|it| it.is_crd()).map(|it| Crd::read(&it.object)).collect();
        let mut apis = BTreeMap::new();
        let is_foreign =
            |api: &&String| own.iter().all(|crd| !api.starts_with(&format!("{}/", crd.group)));
        // Only oplift keeps a rendering, and so has to notice when these change.
        if let (Some(client), None) = (client, self.emulation) {
            for api in prepared.queried_apis.iter().filter(is_foreign) {
                apis.insert(api.clone(), is_served(client, api).await?);
            }
        }
        Ok(RenderedChart { warnings: prepared.warnings(&own), manifests, second, apis, denied })
    }

    /// Also returns the lookups that were denied.
    async fn run_helm(
        self,
        client: Option<&Client>,
        archive: &[u8],
        crds: Vec<Crd>,
    ) -> Result<(Vec<Manifest>, BTreeSet<String>), Error> {
        let Self { release_name, namespace, values, is_upgrade, revision, emulation, .. } = self;
        let readable = [&[namespace.to_owned()], self.secret_namespaces].concat();
        let proxy = client.map(|client| Proxy::start(client, crds, readable, emulation.cloned()));
        let proxy = OptionFuture::from(proxy).await.transpose().map_err(ChartError::Setup)?;
        let target = match &proxy {
            Some(proxy) => RenderCluster::Server(&proxy.url),
            None => RenderCluster::Offline(emulation.and_then(|it| it.kubernetes.as_ref())),
        };
        let (chart, skips_schema) = (&self.chart(), emulation.is_some_and(|it| it.skips_schema));
        let template = HelmTemplate {
            chart,
            archive,
            release_name,
            namespace,
            values,
            is_upgrade,
            skips_schema,
        };
        let files = template.run(target).await;
        proxy.iter().try_for_each(Proxy::check)?;
        let failed = |cause: &str| {
            let cause = text::clip(&self.redactor(proxy.as_ref()).text(cause), ERROR_BYTES);
            ChartError::Failed { chart: chart.clone(), cause }
        };
        let files = files.map_err(|error| match error {
            ChartError::Failed { cause, .. } => failed(&cause),
            other => other,
        })?;
        let manifests = blocking(move || Manifest::read_all(&files, revision)).await;
        let manifests = manifests.map_err(|cause| failed(&cause.to_string()))?;
        Ok((manifests, proxy.iter().flat_map(Proxy::denied).collect()))
    }

    fn redactor(self, proxy: Option<&Proxy>) -> Redactor {
        let mut redactor = proxy.map(Proxy::redactor).unwrap_or_default();
        redactor.add(&Value::Object(self.values.tree.clone()));
        redactor.show_parts_of(&format!(
            "{} {} {}",
            self.chart(),
            self.release_name,
            self.namespace
        ));
        redactor
    }

    fn chart(self) -> String {
        format!("{} {}", self.archive.metadata.name, self.archive.metadata.version)
    }
}

impl Prepared {
    /// An emulation comes with its revision.
    fn new(archive: &Archive, emulated: Option<(Emulation, u32)>) -> Result<Self, ArchiveError> {
        let mut contents = Contents::read(archive)?;
        let mut hides_crds = false;
        if let Some((Emulation { defaults, hides_new_crds, .. }, revision)) = emulated {
            if let Some(defaults) = &defaults {
                contents.set_defaults(defaults);
            }
            contents.set_revision(revision);
            hides_crds = hides_new_crds;
        }
        Ok(Self {
            archive: contents.to_archive()?.into(),
            untemplated_crds: if hides_crds { Vec::new() } else { contents.untemplated_crds() },
            queried_apis: contents.queried_apis(),
            has_crds: contents.has_crds(),
            weakened_schemas: contents.weakened_schemas,
        })
    }

    fn warnings(&self, rendered_crds: &[Crd]) -> Vec<String> {
        let schemas = self.weakened_schemas.iter().map(|file| {
            format!("{file} refers to a schema outside it, which is not fetched; the values are not checked against that part")
        });
        let crds = (self.has_crds && rendered_crds.is_empty()).then(|| {
            "the chart has CRDs, but with these values it installs none, so the operator may not start and its CRDs are not upgraded. Enable them in the values (`helm show values` lists those), unless something else installs them".into()
        });
        schemas.chain(crds).collect()
    }
}

/// As `.Capabilities.APIVersions.Has` answers. An aggregated API that is down counts as served, so
/// that its outage is not reported as a change.
pub async fn is_served(client: &Client, api: &str) -> Result<bool, client::Error> {
    let served = match capabilities::split(api) {
        (api_version, Some(kind)) => {
            client.discovery().kind(api_version, kind).await.map(|it| it.is_some())
        }
        (api_version, None) => {
            client.discovery().resources(api_version).await.map(|it| !it.is_empty())
        }
    };
    served.or_else(|error| if error.is_inconclusive() { Err(error) } else { Ok(true) })
}
