//! What the demo shows, step by step.

use anyhow::{Result, ensure};
use testbed::{AuditEntry, Pods};

use super::env::DemoEnv;
use super::narrator::{Narrator, chapter, say};

const CATALOG: &str = "\
kubectl apply -f - <<EOF
apiVersion: oplift.dev/v1alpha1
kind: Catalog
metadata:
  name: example
spec:
  image: $REGISTRY/catalog:latest
  plainHTTP: true
EOF";

const UPGRADE: &str = "oplift upgrade cache --chart catalog/charts/cache-2.0.0";

pub fn run(demo: &DemoEnv) -> Result<()> {
    let narrator = &demo.narrator;
    let pods = demo.cluster.pods();
    install(narrator, pods)?;
    blocked_upgrade(narrator)?;
    upgrade(narrator, pods)?;
    install_again(narrator)?;
    let earlier = demo.cluster.audit()?.len();
    uninstall(narrator)?;
    show_order(&demo.cluster.audit()?[earlier..], pods)?;
    bundles(narrator)
}

fn patch_cache(spec: &str) -> String {
    format!(r#"kubectl patch cache pages --type merge -p '{{"spec": {spec}}}'"#)
}

fn install(narrator: &Narrator, pods: Pods) -> Result<()> {
    chapter(
        "Install a Helm chart",
        "catalog/charts holds two versions of an example operator's chart. Helm renders it. oplift\n\
         applies the CRD first, then accounts and the webhook, then the operator, then the hook.",
    );
    narrator.run("oplift install catalog/charts/cache-1.0.0 --yes")?;
    narrator.run("oplift status")?.shows("1.0.0")?;
    narrator.run("kubectl apply -f catalog/sample.yaml")?;
    narrator.run(&patch_cache(r#"{"eviction": "LFU"}"#))?;
    if pods == Pods::Real {
        narrator.run("kubectl wait cache/pages --for jsonpath={.status.configMap} --timeout 1m")?;
        say("The hook has checked the operator's webhook, which refuses a bad size.");
        narrator.run("kubectl logs -n cache-system job/cache-check")?.shows("webhook answers")?;
        narrator.refused(&patch_cache(r#"{"sizeMiB": 100}"#))?.shows("power of two")?;
    }
    Ok(())
}

fn blocked_upgrade(narrator: &Narrator) -> Result<()> {
    chapter(
        "An upgrade that would lose data",
        "Chart 2.0.0 renames eviction to evictionPolicy, so Kubernetes would erase our LFU. The API\n\
         server validates each stored Cache against the new CRD, before anything is changed.",
    );
    narrator.refused(&format!("{UPGRADE} --dry-run"))?.shows("spec.eviction would be erased")?;
    say("The controller makes the same check, so asking anyway changes nothing.");
    narrator.refused(&format!("{UPGRADE} --yes"))?.shows("Blocked")?;
    narrator.run(r#"kubectl get cache pages -o jsonpath='{.spec}{"\n"}'"#)?.shows("LFU")
}

fn upgrade(narrator: &Narrator, pods: Pods) -> Result<()> {
    chapter(
        "Upgrade",
        "Once no Cache uses the old field, the upgrade goes on. Unlike Helm, it upgrades crds/ too.",
    );
    narrator.run(&patch_cache(r#"{"eviction": null}"#))?;
    narrator.run(&format!("{UPGRADE} --yes"))?;
    narrator.run(&patch_cache(r#"{"evictionPolicy": "LRU"}"#))?;
    if pods == Pods::Real {
        narrator.run(
            "kubectl wait configmap/pages-cache --for jsonpath={.data.evictionPolicy}=LRU --timeout 1m",
        )?;
    }
    narrator.run("kubectl get caches")?.shows("LRU")?;
    narrator.run("oplift history cache")?.shows("2.0.0")
}

fn install_again(narrator: &Narrator) -> Result<()> {
    chapter(
        "One version per cluster",
        "A CRD is shared by the whole cluster, so a second copy of the operator is refused.",
    );
    narrator
        .refused("oplift install catalog/charts/cache-1.0.0 --name second -n second --yes")?
        .shows("Conflict")
}

fn uninstall(narrator: &Narrator) -> Result<()> {
    chapter("Uninstall", "Removing the CRD would also delete our Cache, so oplift stops.");
    narrator.refused("oplift uninstall cache --yes")?.shows("pages")?;
    say("With the policy DeleteAll, it saves the Cache to a file and then removes everything.");
    narrator.run("oplift uninstall cache --policy DeleteAll --yes --backup caches.yaml")?;
    narrator.run("grep -e '^kind:' -e '^  name:' caches.yaml")?.shows("pages")?;
    narrator.refused("kubectl get crd caches.example.oplift.dev")?.shows("NotFound")
}

fn bundles(narrator: &Narrator) -> Result<()> {
    chapter(
        "OLM's bundles",
        "catalog/cache holds the same operator as bundles. Three are pushed, with a catalog that\n\
         lists them and the upgrades between them.",
    );
    narrator.run(
        "for version in 1.0.0 1.0.1 1.1.0; do\n  \
           oplift bundle push catalog/cache/$version $REGISTRY/cache:$version --plain-http &&\n  \
           oplift catalog add index $REGISTRY/cache:$version --plain-http || exit\n\
         done",
    )?;
    narrator.run("oplift catalog push index $REGISTRY/catalog:latest --plain-http")?;
    narrator.run(CATALOG)?;
    narrator.run("kubectl wait opcat/example --for condition=Ready --timeout 2m")?;
    say(
        "The commands and the checks are the same. This upgrade follows the catalog through 1.0.1.",
    );
    narrator.run("oplift install cache --version 1.0.0 --yes")?;
    narrator.run("oplift upgrade cache --to 1.1.0 --yes")?;
    narrator.run("oplift history cache")?.shows("1.0.1")?;
    narrator.run("oplift uninstall cache --yes")?.shows("Uninstalled")
}

fn show_order(audit: &[AuditEntry], pods: Pods) -> Result<()> {
    say(
        "The API server's audit log shows the order. The Cache is deleted while its operator still runs.\n",
    );
    let mut deleted = Vec::new();
    for entry in audit.iter().filter(|entry| is_deliberate_deletion(entry)) {
        let by_operator = entry.user.ends_with(":cache-operator");
        let who = if by_operator { "operator" } else { "oplift" };
        println!("  {who:8}  deleted {}/{}", entry.resource, entry.name);
        deleted.push(entry.resource.as_str());
    }

    let mut expected = vec![
        "caches",
        "validatingwebhookconfigurations",
        "deployments",
        "customresourcedefinitions",
    ];
    if pods == Pods::Real {
        // The work of the operator's finalizer.
        expected.insert(1, "configmaps");
    }
    let mut remaining = deleted.iter();
    ensure!(
        expected.iter().all(|next| remaining.any(|kind| kind == next)),
        "the deletions above should have come in the order {expected:?}"
    );
    Ok(())
}

/// Leaves out Kubernetes' own garbage collection.
fn is_deliberate_deletion(entry: &AuditEntry) -> bool {
    entry.verb.starts_with("delete")
        && !entry.dry_run
        && entry.code < 300
        && !["control-plane", "node"].contains(&entry.user.as_str())
}
