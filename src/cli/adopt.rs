//! `oplift adopt`.

use anyhow::{Result, ensure};
use oplift_api::{Catalog, Subscription, SubscriptionSpec, Upgrade, version::Version};
use oplift_core::convert::{self, CatalogMatch};
use oplift_format::object::Object;

use super::{
    Global,
    chart::AdoptionArgs,
    console,
    edit::set_spec,
    follow::ChangeArgs,
    install,
    options::{self, dns_label, object_name, parse_version},
    prerequisites::Prerequisites,
};
use crate::{
    client::{Client, oplift_kinds},
    engine::{adoption_proposal, read::foreign_install},
};

#[derive(clap::Args)]
pub struct Args {
    /// The package or chart, its Helm release, or OLM's Subscription or ClusterExtension for it. The new Subscription gets this name
    #[arg(value_parser = object_name)]
    name: String,

    /// The package, if it has another name
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    package: Option<String>,

    /// The Catalog that has its bundles or its chart
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    catalog: Option<String>,

    /// The channel to follow later. The default is OLM's, or else one that has the version
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,

    /// The version that runs, if nothing in the cluster names it
    #[arg(long, value_parser = parse_version)]
    version: Option<Version>,

    /// The id of a blocking finding to accept; repeat it for several
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    accept: Vec<String>,

    #[command(flatten)]
    chart: AdoptionArgs,

    #[command(flatten)]
    change: ChangeArgs,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let mut engine = self.change.preview.engine(global).await?;
        let (client, name) = (&engine.client.clone(), &self.name);
        let existing = options::find_subscription(client, name).await?;
        if let Some(live) = existing.as_ref().filter(|live| live.holds_package()) {
            ensure!(
                live.spec.adopt == Some(true) && !live.is_deleting(),
                "Subscription {name} holds {} already; `oplift status {name}` shows it",
                live.package()
            );
            return if self.change.dry_run {
                self.change.preview.dry_run(global, live).await
            } else {
                install::follow(&self.change, client, live, Some(live)).await
            };
        }
        let draft = match existing.clone() {
            Some(live) => live,
            None => Subscription::new(name, self.spec_from_olm(client).await?),
        };
        let (mut draft, mut prerequisites) = (self.with_options(draft), Prerequisites::default());
        let is_chart =
            Box::pin(self.chart.complete(global, &mut engine, &mut draft, &mut prerequisites));
        let (wanted, mut preview) = if is_chart.await? {
            Box::pin(adoption_proposal::propose_chart(&engine, draft)).await?
        } else {
            Box::pin(adoption_proposal::propose(&engine, draft)).await?
        };
        preview.subscription = Some(Subscription::new(name, wanted.spec.clone()));
        if self.change.dry_run || preview.is_blocked() {
            return self.change.preview.print(name, preview);
        }
        console::say(self.change.preview.trimmed(preview).to_text(name));
        self.change
            .confirm(&global.client().await?, &format!("Adopt {}?", wanted.package()))
            .await?;
        let adopt = async {
            prerequisites.create(global).await?;
            let submitted = if let Some(live) = &existing {
                set_spec(client, live, &wanted.spec).await?
            } else {
                install::submit(client, &wanted, false).await?
            };
            install::follow(&self.change, client, &submitted, existing.as_ref()).await
        };
        let adopted = Box::pin(adopt).await;
        if adopted.is_err() {
            prerequisites.withdraw(global, &wanted).await;
        }
        adopted
    }

    /// What OLM was asked for, if it installed the package. The namespaces are taken from the workloads.
    async fn spec_from_olm(&self, client: &Client) -> Result<SubscriptionSpec> {
        let mut olm_objects = Vec::new();
        for kind in convert::INSTALL_KINDS.into_iter().chain(convert::CONTEXT_KINDS) {
            olm_objects.extend(foreign_install::all_of_kind(client, kind).await?);
        }
        let package = self.package.as_ref().unwrap_or(&self.name);
        let installs = olm_objects.iter().filter(|object| convert::is_install(object.id()));
        let converted = installs.filter_map(|object| {
            let (id, converted) = (object.id(), convert::subscription(object, &olm_objects));
            if let (Err(cause), true) = (&converted, id.name == *package) {
                console::warn(format_args!("the settings of {id} are not carried over: {cause}"));
            }
            Some((id, converted.ok()?))
        });
        let best = converted.max_by_key(|(id, it)| {
            (it.spec.package.as_ref() == Some(package), id.name == *package)
        });
        let Some((_, convert::Converted { spec, notes })) = best
            .filter(|(id, it)| id.name == *package || it.spec.package.as_ref() == Some(package))
        else {
            return Ok(SubscriptionSpec::default());
        };
        notes.iter().for_each(console::warn);
        let catalog = match (&self.catalog, &spec.catalog) {
            (None, Some(source)) => {
                catalog_for(source, &olm_objects, &oplift_kinds::list_lenient(client).await?)
            }
            _ => None,
        };
        Ok(SubscriptionSpec {
            catalog,
            namespace: None,
            version: None,
            watch_namespaces: Vec::new(),
            ..spec
        })
    }

    fn with_options(&self, mut draft: Subscription) -> Subscription {
        let (is_new, spec) = (draft.metadata.uid.is_none(), &mut draft.spec);
        if is_new {
            spec.package = self
                .package
                .clone()
                .or(spec.package.take())
                .filter(|package| *package != self.name);
        }
        spec.catalog = self.catalog.clone().or(spec.catalog.take());
        spec.channel = self.channel.clone().or(spec.channel.take());
        spec.version = self.version.as_ref().map(ToString::to_string).or(spec.version.take());
        let mut upgrade = spec.upgrade();
        upgrade.accept.extend_from_slice(&self.accept);
        spec.upgrade = Some(upgrade).filter(|upgrade| *upgrade != Upgrade::default());
        draft
    }
}

/// The Catalog that stands for one of OLM's sources. None leaves the choice to priority.
fn catalog_for(source: &str, olm_objects: &[Object], catalogs: &[Catalog]) -> Option<String> {
    match convert::catalog_for(source, olm_objects, catalogs) {
        CatalogMatch::Catalog(name) => Some(name.into()),
        CatalogMatch::Any => None,
        CatalogMatch::Unknown => {
            console::warn(format_args!(
                "no Catalog has the name or the image of OLM's source {source}, so whichever has the package is used; it may be another publisher's, so check it, or choose with --catalog"
            ));
            None
        }
    }
}
