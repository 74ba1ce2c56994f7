//! The objects that a command creates before it writes the Subscription that refers to them.

use anyhow::Result;
use kube::ResourceExt;
use oplift_api::{self as api, Catalog, Subscription, kinds};
use oplift_format::{chart::Archive, object::Object};
use serde::de::IgnoredAny;

use super::{Global, console};
use crate::{
    client::{CollectionPath, oplift_kinds},
    engine::{Engine, charts::ChartStore},
};

#[derive(Default)]
pub struct Prerequisites {
    pub catalogs: Vec<Catalog>,
    /// A local chart.
    pub archive: Option<Archive>,
    /// The Secret for a chart's values.
    pub values: Option<Object>,
}

impl Prerequisites {
    /// Has a dry run treat them as existing.
    pub fn assume(&self, engine: &mut Engine) {
        for catalog in &self.catalogs {
            engine.catalogs.add_hypothetical(catalog.clone());
        }
        engine.charts.add_hypothetical(self.archive.clone(), self.values.clone());
    }

    pub async fn create(&self, global: &Global) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let Engine { client, charts, namespace, .. } = global.engine().await?;
        for catalog in &self.catalogs {
            let created: Catalog =
                client.create(&CollectionPath::new(api::CATALOG, None), catalog).await?;
            console::say(format_args!("Created Catalog {}", created.name_any()));
        }
        if let Some(archive) = &self.archive {
            charts.upload(archive).await?;
        }
        if let Some(secret) = &self.values {
            let secrets = CollectionPath::new(kinds::SECRET, Some(&namespace));
            client
                .create::<IgnoredAny>(&secrets, secret)
                .await
                .map_err(crate::client::Error::without_values)?;
        }
        Ok(())
    }

    /// After a command has failed, deletes the Secrets that neither a Subscription nor a revision has
    /// come to need. An unused Catalog is only named, since the way out may be to edit it.
    pub async fn withdraw(&self, global: &Global, wanted: &Subscription) {
        if !self.is_empty()
            && let Err(error) = self.try_withdraw(global, wanted).await
        {
            console::warn(format_args!("what was created for this change stays: {error:#}"));
        }
    }

    async fn try_withdraw(&self, global: &Global, wanted: &Subscription) -> Result<()> {
        let Engine { client, charts, .. } = global.engine().await?;
        let live = oplift_kinds::list_lenient::<Subscription>(&client).await?;
        if self.archive.is_some() || self.values.is_some() {
            self.delete_unused_secrets(&charts, &live, wanted).await?;
        }
        for name in self.catalogs.iter().map(ResourceExt::name_any) {
            let is_used = live.iter().any(|it| may_use(it, &name, wanted));
            if !is_used && client.metadata(&oplift_kinds::path::<Catalog>(&name)).await?.is_some() {
                console::say(format_args!(
                    "note: Catalog {name} stays; `kubectl delete opcat {name}` removes it"
                ));
            }
        }
        Ok(())
    }

    async fn delete_unused_secrets(
        &self,
        charts: &ChartStore,
        live: &[Subscription],
        wanted: &Subscription,
    ) -> Result<()> {
        let stored = charts.list(wanted).await?;
        let is_digest_used = |digest| {
            live.iter().any(|it| it.spec.uploaded_chart.as_ref() == Some(digest))
                || stored.revisions.iter().any(|it| it.release.digest == *digest)
        };
        let is_name_used = |name: &String| {
            live.iter().flat_map(|it| &it.spec.values_from).any(|it| it.name == *name)
                || stored.revisions.iter().any(|it| it.values_secrets.contains(name))
        };
        let archive = self.archive.iter().filter(|it| !is_digest_used(&it.digest));
        let values =
            self.values.as_ref().map(|it| &it.id().name).filter(|name| !is_name_used(name));
        let values = stored.secrets.iter().filter(|it| it.name.as_ref() == values);
        charts
            .delete(archive.flat_map(|it| stored.parts_of(&it.digest)).chain(values).collect())
            .await?;
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.catalogs.is_empty() && self.archive.is_none() && self.values.is_none()
    }
}

/// For a Catalog that was created for `wanted`, which need not name it.
fn may_use(live: &Subscription, catalog: &str, wanted: &Subscription) -> bool {
    live.catalog() == Some(catalog)
        || (live.name() == wanted.name() && live.spec.catalog == wanted.spec.catalog)
}
