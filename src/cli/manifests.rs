//! The files given with `-f`: oplift's own manifests, or OLM's.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use kube::ResourceExt;
use oplift_api::{
    self as api, Catalog, ObjectId, Subscription,
    json::{self, Edit},
    kinds::Kind,
    text,
};
use oplift_core::convert::{self, Counterpart, Made};
use oplift_format::{bundle, diagnostic::Location, object::Object};
use serde::de::DeserializeOwned;

use super::{Global, console};
use crate::{
    client::{Client, ObjectPath, ReplyDetail, oplift_kinds},
    engine::read::foreign_install,
};

pub struct Manifests {
    files: Vec<String>,
    objects: Vec<Object>,
    places: BTreeMap<ObjectId, Location>,
}

/// What manifests ask of one cluster.
#[derive(Default)]
pub struct Request {
    pub subscriptions: Vec<Subscription>,
    /// The Catalogs that the cluster lacks.
    pub new_catalogs: Vec<Catalog>,
    /// The names of those that it has, with another spec.
    pub contradicted_catalogs: Vec<String>,
}

impl Manifests {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut all = Self { files: Vec::new(), objects: Vec::new(), places: BTreeMap::new() };
        for path in paths {
            let file = console::input_name(path);
            for manifest in bundle::read_manifests(&file, &console::read_input(path)?)? {
                all.places.insert(manifest.object.id().clone(), manifest.place);
                all.objects.push(manifest.object);
            }
            all.files.push(file);
        }
        Ok(all)
    }

    /// A message about an object, with its place if it is from these files.
    pub fn about(&self, id: &ObjectId, message: impl fmt::Display) -> String {
        let place = self.places.get(id).map(|place| format!("{place}: ")).unwrap_or_default();
        format!("{place}{id}: {message}")
    }

    /// The Catalogs and the Subscriptions. What is not carried over is printed.
    pub fn convert(&self, global: &Global, live: &[Object]) -> Result<(Vec<Made>, Vec<Made>)> {
        let mut conversion = convert::manifests(&self.objects, live)
            .map_err(|convert::Error(why)| anyhow!(self.about(&why.object, &why.message)))?;
        for note in &conversion.notes {
            console::warn(self.about(&note.object, &note.message));
        }
        // OLM leaves this to the nodes' settings, so no manifest says it.
        let needs_http = |made: &&mut Made| global.plain_http && made.is_converted();
        for made in conversion.catalogs.iter_mut().filter(needs_http) {
            made.object.body_mut().set(&["spec", "plainHTTP"], true);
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
    ) -> Result<Request> {
        let live = self.surroundings(client).await?;
        let (catalogs, mut subscriptions) = self.convert(global, &live)?;
        subscriptions.retain(|made| only.is_none_or(|name| made.object.id().name == name));
        let mut request = Request::default();
        let mut known = oplift_kinds::list_lenient::<Catalog>(client).await?;
        for made in catalogs {
            let wanted: Catalog = self.checked(client, api::CATALOG, &made).await?;
            match known.iter().find(|old| old.metadata.name == wanted.metadata.name) {
                Some(old) if old.spec == wanted.spec => {}
                // Ours may have been given settings that OLM's manifest cannot state.
                Some(old) if made.is_converted() && old.spec.image == wanted.spec.image => {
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
        for mut made in subscriptions {
            if let Some(name) = catalog {
                made.set_catalog(Some(name));
            } else if made.is_converted() {
                self.find_catalog(&mut made, &live, &known)?;
            }
            request.subscriptions.push(self.checked(client, api::SUBSCRIPTION, &made).await?);
        }
        Ok(request)
    }

    /// What OLM's manifests may rely on without holding it. OLM need not be installed.
    async fn surroundings(&self, client: &Client) -> Result<Vec<Object>> {
        let mut found = Vec::new();
        if !self.objects.iter().any(|object| convert::is_install(object.id())) {
            return Ok(found);
        }
        for kind in convert::SURROUNDINGS {
            match foreign_install::all_of_kind(client, kind).await {
                Err(error) if error.is_forbidden() => {
                    console::warn(format_args!("going by the files alone: {error}"));
                }
                objects => found.extend(objects?),
            }
        }
        Ok(found)
    }

    fn find_catalog(&self, made: &mut Made, live: &[Object], known: &[Catalog]) -> Result<()> {
        let Some(source) = made.catalog().map(String::from) else { return Ok(()) };
        let (chosen, instead) = match convert::catalog_for(&source, live, known) {
            Counterpart::Catalog(name) if name == source => return Ok(()),
            Counterpart::Catalog(name) => (Some(name), format!("{name}, which has its image,")),
            Counterpart::Any => (None, "whichever has the package".into()),
            Counterpart::Unknown => bail!(self.about(
                &made.origin,
                format_args!(
                    "there is no Catalog {source}; give its manifest too, or choose with --catalog among: {}",
                    text::some_of(known.iter().map(ResourceExt::name_any))
                )
            )),
        };
        console::say(format_args!("note: there is no Catalog {source}, so {instead} is used"));
        made.set_catalog(chosen);
        Ok(())
    }

    /// The server knows best which fields are unknown or immutable, if the user may ask it.
    async fn checked<T: DeserializeOwned>(
        &self,
        client: &Client,
        kind: Kind,
        made: &Made,
    ) -> Result<T> {
        let place =
            self.places.get(&made.origin).map_or_else(|| self.to_string(), Location::to_string);
        let mut body = made.object.body().clone();
        let path = ObjectPath::new(kind, None, &made.object.id().name);
        let reply = client.dry_run().apply(&path, &body, ReplyDetail::Metadata).await?;
        if let Some(refusal) = reply.refusal.filter(|refusal| !refusal.is_forbidden()) {
            return Err(refusal).context(place);
        }
        if body["spec"].is_null() {
            body.set(&["spec"], serde_json::Map::new());
        }
        json::typed(body).map_err(|cause| anyhow!("{place}: {cause}"))
    }
}

impl fmt::Display for Manifests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::some_of(&self.files))
    }
}
