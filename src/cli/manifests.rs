//! The files given with `-f`: oplift's own manifests, or those of OLM, Flux or Argo CD.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use kube::ResourceExt;
use oplift_api::{
    self as api, Catalog, CatalogSpec, ObjectId, Subscription,
    json::{self, Edit},
    kinds::Kind,
    text,
};
use oplift_core::convert::{self, CatalogMatch, ConvertedObject};
use oplift_format::{bundle, diagnostic::Location, document::AliasBudget, object::Object};
use serde::de::DeserializeOwned;

use super::{Global, console};
use crate::{
    client::{Client, ObjectPath, ReplyDetail, oplift_kinds},
    engine::read::foreign_install,
};

pub struct Manifests {
    files: Vec<String>,
    objects: Vec<Object>,
    locations: BTreeMap<ObjectId, Location>,
}

/// What manifests ask of one cluster.
#[derive(Default)]
pub struct InstallRequest {
    pub subscriptions: Vec<Subscription>,
    /// The Catalogs that the cluster lacks.
    pub new_catalogs: Vec<Catalog>,
    /// The names of those that it has, with another spec.
    pub contradicted_catalogs: Vec<String>,
}

impl Manifests {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut all = Self { files: Vec::new(), objects: Vec::new(), locations: BTreeMap::new() };
        let aliases = AliasBudget::default();
        for path in paths {
            let file = console::input_name(path);
            for manifest in bundle::read_manifests(&file, &console::read_input(path)?, &aliases)? {
                all.locations.insert(manifest.object.id().clone(), manifest.location);
                all.objects.push(manifest.object);
            }
            all.files.push(file);
        }
        Ok(all)
    }

    /// A message about an object, with its location if it is from these files.
    pub fn about(&self, id: &ObjectId, message: impl fmt::Display) -> String {
        let location =
            self.locations.get(id).map(|location| format!("{location}: ")).unwrap_or_default();
        format!("{location}{id}: {message}")
    }

    /// The Catalogs and the Subscriptions. What is not carried over is printed.
    pub fn convert(
        &self,
        global: &Global,
        live: &[Object],
    ) -> Result<(Vec<ConvertedObject>, Vec<ConvertedObject>)> {
        let mut conversion = convert::manifests(&self.objects, live)
            .map_err(|convert::Error(cause)| anyhow!(self.about(&cause.object, &cause.message)))?;
        for note in &conversion.notes {
            console::warn(self.about(&note.object, &note.message));
        }
        // OLM leaves this to the nodes' settings, so no manifest says it.
        let needs_http =
            |converted: &&mut ConvertedObject| global.plain_http && converted.is_converted();
        for converted in conversion.catalogs.iter_mut().filter(needs_http) {
            converted.object.body_mut().set(&["spec", "plainHTTP"], true);
        }
        Ok((conversion.catalogs, conversion.subscriptions))
    }

    /// `only` picks a Subscription by name, and `catalog` overrides what the files say.
    pub async fn request(
        &self,
        global: &Global,
        client: &Client,
        only: Option<&str>,
        catalog: Option<&str>,
    ) -> Result<InstallRequest> {
        let live = self.live_context(client).await?;
        let (catalogs, mut subscriptions) = self.convert(global, &live)?;
        subscriptions
            .retain(|converted| only.is_none_or(|name| converted.object.id().name == name));
        let mut request = InstallRequest::default();
        let mut known = oplift_kinds::list_lenient::<Catalog>(client).await?;
        known.retain(|catalog| !catalog.is_for_olm_api());
        for converted in catalogs {
            let wanted: Catalog = self.checked(client, api::CATALOG, &converted).await?;
            match known.iter().find(|old| old.metadata.name == wanted.metadata.name) {
                Some(old) if old.spec == wanted.spec => {}
                // Ours may have been given settings that the other tool's manifest cannot state.
                Some(old) if converted.is_converted() && offers(&old.spec, &wanted.spec) => {
                    console::say(format_args!(
                        "note: Catalog {} keeps its settings",
                        old.name_any()
                    ));
                }
                Some(old) => request.contradicted_catalogs.push(old.name_any()),
                None => request.new_catalogs.push(wanted),
            }
        }
        known.extend(request.new_catalogs.iter().cloned());
        for mut converted in subscriptions {
            if let Some(name) = catalog {
                converted.set_catalog(Some(name));
            } else if converted.is_converted() {
                self.find_catalog(&mut converted, &live, &known)?;
            }
            request.subscriptions.push(self.checked(client, api::SUBSCRIPTION, &converted).await?);
        }
        Ok(request)
    }

    /// The live objects that the manifests may refer to. Neither OLM nor Flux need be installed.
    async fn live_context(&self, client: &Client) -> Result<Vec<Object>> {
        let mut found = Vec::new();
        for kind in convert::context_kinds(&self.objects) {
            match foreign_install::all_of_kind(client, kind).await {
                Err(error) if error.is_forbidden() => {
                    console::warn(format_args!("using only the files: {error}"));
                }
                objects => found.extend(objects?),
            }
        }
        Ok(found)
    }

    fn find_catalog(
        &self,
        converted: &mut ConvertedObject,
        live: &[Object],
        known: &[Catalog],
    ) -> Result<()> {
        let Some(source) = converted.catalog().map(String::from) else { return Ok(()) };
        let (chosen, instead) = match convert::catalog_for(&source, live, known) {
            CatalogMatch::Catalog(name) if name == source => return Ok(()),
            CatalogMatch::Catalog(name) => (Some(name), format!("{name}, which has its image,")),
            CatalogMatch::Any => (None, "whichever has the package".into()),
            CatalogMatch::Unknown => bail!(self.about(
                &converted.origin,
                format_args!(
                    "there is no Catalog {source}; give its manifest too, or choose with --catalog among: {}",
                    text::some_of(known.iter().map(ResourceExt::name_any))
                )
            )),
        };
        console::say(format_args!("note: there is no Catalog {source}, so {instead} is used"));
        converted.set_catalog(chosen);
        Ok(())
    }

    /// The server knows best which fields are unknown or immutable, if the user may ask it.
    async fn checked<T: DeserializeOwned>(
        &self,
        client: &Client,
        kind: Kind,
        converted: &ConvertedObject,
    ) -> Result<T> {
        let location = self
            .locations
            .get(&converted.origin)
            .map_or_else(|| self.to_string(), Location::to_string);
        let mut body = converted.object.body().clone();
        let path = ObjectPath::new(kind, None, &converted.object.id().name);
        let reply = client.dry_run().apply(&path, &body, ReplyDetail::Metadata).await?;
        if let Some(refusal) = reply.refusal.filter(|refusal| !refusal.is_forbidden()) {
            return Err(refusal).context(location);
        }
        if body["spec"].is_null() {
            body.set(&["spec"], serde_json::Map::new());
        }
        json::typed(body).map_err(|cause| anyhow!("{location}: {cause}"))
    }
}

/// Whether a Catalog has the `wanted` packages, from the same source.
fn offers(existing: &CatalogSpec, wanted: &CatalogSpec) -> bool {
    let url =
        |spec: &CatalogSpec| Some(spec.helm_repository.as_ref()?.trim_end_matches('/').to_owned());
    let has_charts = existing.charts.is_empty()
        || (!wanted.charts.is_empty()
            && wanted.charts.iter().all(|it| existing.charts.contains(it)));
    existing.image == wanted.image
        && url(existing) == url(wanted)
        && has_charts
        && wanted.repositories.iter().all(|it| existing.repositories.contains(it))
}

impl fmt::Display for Manifests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::some_of(&self.files))
    }
}
