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

const SET_EVICTION: &str =
    r#"kubectl patch cache pages --type merge -p '{"spec": {"evictionPolicy": "LFU"}}'"#;

pub fn run(demo: &DemoEnv) -> Result<()> {
    let narrator = &demo.narrator;
    let pods = demo.cluster.pods();
    publish(narrator)?;
    install(narrator, pods)?;
    upgrade(narrator, pods)?;
    blocked_upgrade(narrator)?;
    install_again(narrator)?;
    let earlier = demo.cluster.audit()?.len();
    uninstall(narrator)?;
    show_order(&demo.cluster.audit()?[earlier..], pods)
}

fn publish(narrator: &Narrator) -> Result<()> {
    chapter(
        "Publish",
        "catalog/cache holds the releases of an example operator. Three are pushed as bundles.",
    );
    narrator.run("oplift bundle validate catalog/cache/1.0.0")?;
    let mut bundles = Vec::new();
    for version in ["1.0.0", "1.0.1", "1.1.0"] {
        let bundle = format!("$REGISTRY/cache:{version}");
        narrator
            .run(&format!("oplift bundle push catalog/cache/{version} {bundle} --plain-http"))?;
        bundles.push(bundle);
    }

    say("A catalog lists the bundles and the upgrades between them. The cluster follows it.");
    let bundles = bundles.join(" ");
    narrator.run(&format!("oplift catalog add index {bundles} --plain-http"))?;
    narrator.run("oplift catalog push index $REGISTRY/catalog:latest --plain-http")?;
    narrator.run(CATALOG)?;
    narrator.run("kubectl wait opcat/example --for condition=Ready --timeout 2m")?;
    Ok(())
}

fn install(narrator: &Narrator, pods: Pods) -> Result<()> {
    chapter(
        "Install",
        "The CRD goes first, then accounts, certificates and the webhook, then the operator.",
    );
    narrator.run("oplift install cache --version 1.0.0 --yes")?;
    narrator.run("oplift status")?.shows("1.0.0")?;
    narrator.run("kubectl apply -f catalog/sample.yaml")?;
    if pods == Pods::Real {
        narrator.run("kubectl wait cache/pages --for jsonpath={.status.configMap} --timeout 1m")?;
        say("The operator's webhook, with a certificate from oplift, refuses a bad size.");
        narrator
            .refused(r#"kubectl patch cache pages --type merge -p '{"spec": {"sizeMiB": 100}}'"#)?
            .shows("power of two")?;
    }
    Ok(())
}

fn upgrade(narrator: &Narrator, pods: Pods) -> Result<()> {
    chapter("Upgrade", "Release 1.0.0 does not support eviction policies.");
    narrator.run(SET_EVICTION)?.shows("unknown field")?;
    say("Release 1.1.0 does. oplift upgrades through 1.0.1, and upgrades the CRD too.");
    narrator.run("oplift upgrade cache --to 1.1.0 --yes")?;
    narrator.run(SET_EVICTION)?;
    if pods == Pods::Real {
        narrator.run(
            "kubectl wait configmap/pages-cache --for jsonpath={.data.evictionPolicy}=LFU --timeout 1m",
        )?;
    }
    narrator.run("kubectl get caches")?.shows("LFU")?;
    narrator.run("oplift status cache")?.shows("1.1.0")
}

fn blocked_upgrade(narrator: &Narrator) -> Result<()> {
    chapter(
        "An upgrade that would lose data",
        "Suppose that a careless release renames evictionPolicy. Kubernetes would erase our LFU.",
    );
    narrator.run(
        "awk 'FNR == 1 {print \"---\"} 1' catalog/cache/1.1.0/manifests/*.yaml |\n  sed 's/1[.]1[.]0/1.1.1/; s/v1[.]0[.]1/v1.1.0/; s/evictionPolicy:/eviction:/' |\n  oplift bundle build - --package cache --out careless",
    )?;
    narrator.run("oplift bundle push careless $REGISTRY/cache:1.1.1 --plain-http")?;
    narrator
        .run("cp -r index next && oplift catalog add next $REGISTRY/cache:1.1.1 --plain-http")?;
    narrator.run("oplift catalog push next $REGISTRY/catalog:latest --plain-http")?;
    say(
        "The API server validates each stored Cache against the new schema, before anything is changed.",
    );
    narrator
        .refused("oplift plan cache --to 1.1.1")?
        .shows("spec.evictionPolicy would be erased")?;
    say("The controller makes the same check, so asking anyway changes nothing.");
    narrator.refused("oplift upgrade cache --to 1.1.1 --yes")?.shows("Blocked")?;
    narrator.run("kubectl get caches")?.shows("LFU")?;
    say("The publisher withdraws the release.");
    narrator.run("oplift catalog push index $REGISTRY/catalog:latest --plain-http").map(drop)
}

fn install_again(narrator: &Narrator) -> Result<()> {
    chapter(
        "One version per cluster",
        "A CRD is shared by the whole cluster, so a second copy of the operator is refused.",
    );
    narrator.refused("oplift install cache --name second --yes")?.shows("Conflict")
}

fn uninstall(narrator: &Narrator) -> Result<()> {
    chapter("Uninstall", "Removing the CRD would also delete our Cache, so oplift stops.");
    narrator.refused("oplift uninstall cache --yes")?.shows("pages")?;
    say("With the policy DeleteAll, it saves the Cache to a file and then removes everything.");
    narrator.run("oplift uninstall cache --policy DeleteAll --yes --backup caches.yaml")?;
    narrator.run("cat caches.yaml")?.shows("pages")?;
    narrator.refused("kubectl get crd caches.example.oplift.dev")?.shows("NotFound")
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
