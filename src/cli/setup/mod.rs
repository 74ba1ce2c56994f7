//! `oplift setup`.

mod removal;

use std::path::PathBuf;

use anyhow::{Result, bail};
use oplift_api::{self as api, Check, GoDuration, ObjectId, kinds};
use oplift_core::{
    diff,
    plan::{Action, Progress},
    preview::{Preview, PreviewStep},
    setup::{self, InstalledOplift, Setup, SetupRequest},
};
use oplift_format::{
    catalog::output::Format,
    document,
    object::{Crd, Object},
    reference::Reference,
};
use tokio::time::{Instant, sleep};

use super::{
    Global, console,
    controller::OlmApiArgs,
    controller_state::{self, own_version},
    follow::POLL_INTERVAL,
    preview::PreviewArgs,
};
use crate::{
    client::{ApplyMode, Client, Error, ObjectPath, ReplyDetail},
    engine::{poll, read::readiness},
};

const FIELD_MANAGER: &str = "oplift-setup";
/// `cargo xtask dist` sets it.
const DEFAULT_IMAGE: Option<&str> = option_env!("OPLIFT_DEFAULT_IMAGE");
const MANIFESTS: [&str; 3] = [
    include_str!("../../../deploy/namespace.yaml"),
    include_str!("../../../deploy/rbac.yaml"),
    include_str!("../../../deploy/deployment.yaml"),
];

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Args {
    /// The controller's image. The default is the one that runs, if it is this version, and otherwise that of this release
    #[arg(long, value_name = "REF", value_parser = image)]
    image: Option<String>,

    /// Replace a newer version of oplift. Its CRDs stay
    #[arg(long)]
    allow_downgrade: bool,

    #[command(flatten)]
    olm: OlmApiArgs,

    /// Remove oplift with its Catalogs and Subscriptions, and leave every operator running
    #[arg(long, conflicts_with_all = ["image", "allow_downgrade", "olm_api"])]
    remove: bool,

    /// With --remove: a new file for the Catalogs and Subscriptions. The default is one in the current directory
    #[arg(long, value_name = "FILE", requires = "remove")]
    backup: Option<PathBuf>,

    /// Show what would happen, and change nothing. With `-o yaml`, print the manifests, which needs no cluster
    #[arg(long)]
    dry_run: bool,

    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,

    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: GoDuration,

    #[command(flatten)]
    preview: PreviewArgs,
}

fn image(text: &str) -> Result<String> {
    text.parse::<Reference>()?;
    Ok(text.into())
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (namespace, version) = (&global.controller_namespace, &own_version());
        let manifests = setup::in_namespace(manifests()?, namespace);
        let request = SetupRequest {
            namespace,
            version,
            image: self.image.as_deref(),
            default_image: DEFAULT_IMAGE,
            allows_downgrade: self.allow_downgrade,
            flags: &self.olm.to_flags(),
        };
        if self.dry_run && !self.remove && self.preview.output().format == Some(Format::Yaml) {
            return console::objects(
                Format::Yaml,
                &request.plan(manifests, &InstalledOplift::default())?.objects,
            );
        }
        let client = global.client().await?.applying_as(FIELD_MANAGER);
        let installed = installed(&client, &manifests).await?;
        if self.remove {
            return Box::pin(self.remove(&client, &installed, namespace)).await;
        }
        let Setup { objects, findings } = request.plan(manifests, &installed)?;
        let mut preview = Preview {
            from: installed.version(),
            path: vec![version.clone()],
            findings,
            ..Preview::default()
        };
        if self.olm.olm_api {
            crate::controller::check_olm_has_stopped(&client).await?;
        }
        for object in &objects {
            add_step(&mut preview, &client, object, &installed).await?;
        }
        if self.dry_run || preview.is_blocked() {
            return self.preview.print(setup::NAME, preview);
        }
        let preview = self.preview.trimmed(preview);
        console::say(preview.to_text(setup::NAME));
        if !preview.steps.is_empty() && !self.yes {
            console::confirm_on_terminal("Apply this?")?;
        }
        for object in
            objects.iter().filter(|it| preview.steps.iter().any(|step| step.object == *it.id()))
        {
            let path = path(&client, object.id()).await?;
            client.apply(&path, object.body(), ApplyMode::Update).await?;
        }
        self.await_rollout(&client, namespace).await?;
        console::say(format_args!("oplift runs in the namespace {namespace}"));
        self.preview.output().print(&preview, String::new)
    }

    async fn await_rollout(&self, client: &Client, namespace: &str) -> Result<()> {
        // The controller creates OLM's once it leads.
        let of_olm = self.olm.olm_api.then(api::olm::definitions).into_iter().flatten();
        let crds: Vec<_> =
            api::definitions().into_iter().chain(of_olm).map(|it| Crd::read(&it)).collect();
        let deployment = [ObjectId::new(kinds::DEPLOYMENT, Some(namespace), setup::NAME)];
        let advice = format!(
            "`kubectl logs -n {namespace} deployment/oplift` may show why, and `oplift setup --image REF` tries another image"
        );
        self.wait(&advice, async || match readiness::check(client, &deployment).await? {
            Progress::Done => Ok(poll::first_unserved(client, &crds)
                .await?
                .map(|crd| format!("waiting for the CRD {}", crd.name))),
            Progress::Waiting(what) => Ok(Some(what)),
            Progress::Failed(what) => bail!("{what}; {advice}"),
        })
        .await
    }

    /// `pending` says what is still waited for.
    async fn wait(
        &self,
        advice: &str,
        pending: impl AsyncFn() -> Result<Option<String>>,
    ) -> Result<()> {
        let (began, mut last) = (Instant::now(), String::new());
        while let Some(what) = pending().await? {
            if began.elapsed() > self.timeout.duration() {
                bail!("still {what} after {}; {advice}", self.timeout);
            }
            if what != last {
                console::say(format_args!("{:>4}s  {what}", began.elapsed().as_secs()));
                last = what;
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

/// In the order of an install.
fn manifests() -> Result<Vec<Object>> {
    let mut bodies = Vec::from(api::definitions());
    for manifest in MANIFESTS {
        bodies.extend(document::read(manifest.as_bytes())?.into_iter().map(|it| it.value));
    }
    Ok(bodies.into_iter().map(Object::new).collect::<Result<_, _>>()?)
}

async fn path(client: &Client, id: &ObjectId) -> Result<ObjectPath, Error> {
    Ok(client.discovery().required_for(id).await?.path_to(id))
}

async fn installed(client: &Client, manifests: &[Object]) -> Result<InstalledOplift, Error> {
    let leader_version = controller_state::last_version(client).await?;
    let mut installed = InstalledOplift { leader_version, ..InstalledOplift::default() };
    for id in manifests.iter().map(Object::id) {
        let live = client.get(&path(client, id).await?).await?;
        installed.objects.extend(live.map(|live| (id.clone(), live)));
    }
    Ok(installed)
}

/// Adds nothing for an object that would stay as it is.
async fn add_step(
    preview: &mut Preview,
    client: &Client,
    object: &Object,
    installed: &InstalledOplift,
) -> Result<()> {
    let (id, live) = (object.id(), installed.objects.get(object.id()));
    if live.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_string()) {
        let message =
            "it is being deleted; run `oplift setup --remove` to finish that, and then this again";
        preview.findings.push(Check::Conflict.block(id, message));
    }
    let path = path(client, id).await?;
    let reply = client.dry_run().apply(&path, object.body(), ReplyDetail::Whole).await?;
    let (action, changes) = match (reply.refusal, live) {
        // Its namespace does not exist yet.
        (Some(refusal), None) if refusal.is_not_found() => (Action::Create, Vec::new()),
        (Some(refusal), _) => {
            let message = format!(
                "{refusal}; a setup needs the rights of a cluster administrator, and a policy that admits it"
            );
            preview.findings.push(Check::DryRun.block(id, message));
            return Ok(());
        }
        (None, None) => (Action::Create, Vec::new()),
        (None, Some(live)) => {
            let is_same = reply.body["metadata"]["annotations"] == live["metadata"]["annotations"];
            let changes = diff::between(&Object::new(live.clone())?, &Object::new(reply.body)?);
            if is_same && changes.is_empty() {
                return Ok(());
            }
            (Action::Update, changes)
        }
    };
    let version = preview.path.first().cloned();
    preview.steps.push(PreviewStep { action, object: id.clone(), version, changes });
    Ok(())
}
