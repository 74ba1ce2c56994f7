//! `oplift audit`.

use anyhow::{Context, Result};
use jiff::Timestamp;
use oplift_api::{Class, ObjectId, Subscription, SubscriptionSpec, kinds, text};
use oplift_core::{
    checks::{
        audit::{self, Audit},
        rbac::OperatorIdentity,
    },
    render::{self, RenderInput},
};
use oplift_format::{
    bundle::Bundle,
    object::{Object, rbac::is_rbac},
};
use serde::Serialize;
use serde_json::json;

use super::{
    Global,
    console::{self, Output},
    options::{self, dns_label, object_name},
    source::SourceArg,
};
use crate::engine::{Engine, observe::recovered_status, read};

#[derive(clap::Args)]
pub struct Args {
    /// A Subscription, or a bundle's directory or image
    #[arg(value_name = "NAME|DIR|REF")]
    subject: SourceArg,
    /// For a bundle: where the operator would run
    #[arg(short, long, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,
    /// For a bundle: a namespace that it would watch; repeat it for several
    #[arg(long, value_name = "NS", value_delimiter = ',', value_parser = dns_label)]
    watch_namespace: Vec<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct AuditReport {
    package: String,
    namespace: String,
    #[serde(flatten)]
    audit: Audit,
    /// The same bundle, narrowed to its own namespace. Absent if it is narrowed already, or cannot be.
    narrowed: Option<Audit>,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let name = self.subject.to_string();
        let report = if object_name(&name).is_ok() && !std::path::Path::new(&name).exists() {
            let engine = global.engine().await?;
            let subscription = options::subscription(&engine.client, &name).await?;
            audit_installed(&engine, &subscription).await?
        } else {
            let (bundle, _) = self.subject.bundle(global).await?;
            let spec = SubscriptionSpec {
                watch_namespaces: self.watch_namespace,
                ..SubscriptionSpec::default()
            };
            let namespace = self.namespace.unwrap_or_else(|| bundle.default_namespace());
            AuditReport::new(
                &bundle,
                &spec,
                &namespace,
                &rendered(&bundle, &spec, &namespace)?,
                &[cluster_admin()],
            )
        };
        self.output.print(&report, || report.as_text())
    }
}

async fn audit_installed(engine: &Engine, subscription: &Subscription) -> Result<AuditReport> {
    let stored = subscription.status.clone().unwrap_or_default();
    let status = recovered_status(engine, subscription, &stored, Timestamp::now()).await?;
    let release = status.current().with_context(|| {
        format!("{} has nothing installed; audit its bundle instead", subscription.name())
    })?;
    let bundle = engine.bundle(release).await?;
    let mut ids = status.inventory.clone();
    ids.retain(|id| is_rbac(id) || matches!(id.class(), Class::Webhooks | Class::Workload));
    let objects = read::objects::restorable(&engine.client, &ids).await?;
    let others = read::rbac::referenced_roles(&engine.client, &objects).await?;
    Ok(AuditReport::new(&bundle, &subscription.spec, &release.namespace, &objects, &others))
}

fn rendered(
    bundle: &Bundle,
    spec: &SubscriptionSpec,
    namespace: &str,
) -> Result<Vec<Object>, render::Error> {
    render::render(bundle, RenderInput::without_certificates(spec, namespace))
}

/// The one role whose rules are the same in every cluster.
fn cluster_admin() -> Object {
    let rules = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]});
    Object::generated(ObjectId::new(kinds::CLUSTER_ROLE, None, "cluster-admin"), rules)
}

impl AuditReport {
    fn new(
        bundle: &Bundle,
        spec: &SubscriptionSpec,
        namespace: &str,
        objects: &[Object],
        others: &[Object],
    ) -> Self {
        let crds = bundle.crds();
        let holder = OperatorIdentity::new(
            bundle.package(),
            spec.tenants.iter().map(String::as_str).chain([namespace]),
            &crds,
            false,
        );
        let mut audit = audit::audit(objects, others, &holder);
        let narrow = SubscriptionSpec { watch_namespaces: vec![namespace.into()], ..spec.clone() };
        let narrowed = match (spec.watch_namespaces.is_empty() && spec.tenants.is_empty())
            .then(|| rendered(bundle, &narrow, namespace))
        {
            Some(Ok(objects)) => Some(audit::audit(&objects, others, &holder)),
            Some(Err(why)) => {
                audit.notes.push(format!(
                    "It cannot be narrowed: {why}. Setting the watch variable alone does not reduce its permissions."
                ));
                None
            }
            None => None,
        };
        Self { package: bundle.package().into(), namespace: namespace.into(), audit, narrowed }
    }

    fn as_text(&self) -> String {
        let Audit { rights, escalations, failing_closed, notes } = &self.audit;
        let mut blocks =
            vec![format!("What {} can do, running in {}\n", self.package, self.namespace)];
        let rows = rights.iter().map(|right| {
            [
                right.namespace.clone().unwrap_or("(cluster-wide)".into()),
                right.resource.clone(),
                right.verbs.join(", "),
            ]
        });
        blocks.push(console::headed_table(["NAMESPACE", "RESOURCE", "VERBS"], rows));
        blocks.extend(escalations.iter().map(|escalation| {
            format!("It may {}: {}.\n  {}\n", escalation.what, escalation.why, escalation.rights)
        }));
        if escalations.is_empty() {
            blocks.push("None of these is a known way to cluster-admin.\n".into());
        }
        if !failing_closed.is_empty() {
            let rows = failing_closed.iter().map(|hook| {
                [
                    hook.name.clone(),
                    hook.requests.join("; "),
                    if hook.all_namespaces { "all" } else { "selected" }.into(),
                ]
            });
            blocks.push(console::headed_table(
                ["WEBHOOK THAT FAILS CLOSED", "REFUSES WHILE THE OPERATOR IS DOWN", "NAMESPACES"],
                rows,
            ));
        }
        blocks.extend(self.narrowed.iter().map(|narrowed| {
            let wide = |audit: &Audit| audit.rights.iter().filter(|right| right.namespace.is_none()).count();
            let (kept, lost): (Vec<_>, Vec<_>) = escalations.iter().map(|t| t.what).partition(|what| narrowed.escalations.iter().any(|t| t.what == *what));
            format!(
                "With spec.watchNamespaces: [{}], its {} cluster-wide resources become {}.\n  It could no longer: {}.\n  It could still, if only there: {}.\n",
                self.namespace,
                wide(&self.audit),
                wide(narrowed),
                text::some_of(lost),
                text::some_of(kept)
            )
        }));
        blocks.extend(notes.iter().map(|note| format!("{note}\n")));
        blocks.join("\n")
    }
}
