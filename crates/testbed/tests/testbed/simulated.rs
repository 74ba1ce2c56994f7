use anyhow::Result;
use testbed::{Cluster, Pods, eventually};

use crate::TIMEOUT;

#[test]
#[ignore = "needs cluster programs"]
fn workloads_roll_out_are_collected_and_leave_a_record() -> Result<()> {
    let cluster = Cluster::start(Pods::Simulated)?;
    let kubectl = |line: &str| cluster.kubectl(&line.split(' ').collect::<Vec<_>>());
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}")?;
    kubectl("-n shop create deployment web --image=web --replicas=2 --dry-run=server")?;
    kubectl("-n shop create deployment web --image=web --replicas=2")?;
    kubectl("-n shop rollout status deployment/web --timeout=2m")?;

    kubectl("-n shop set image deployment/web web=never-ready")?;
    eventually("a pod that cannot pull its image", TIMEOUT, || {
        Ok(kubectl("-n shop get pods")?.find("ImagePullBackOff"))
    })?;

    kubectl("-n shop delete deployment/web --dry-run=server")?;
    kubectl("-n shop delete deployment/web --cascade=foreground --timeout=2m")?;
    assert_eq!(kubectl("-n shop get pods --output=name")?, "");
    kubectl("delete namespace/shop --timeout=2m")?;

    let audit = cluster.audit()?;
    let writes: Vec<_> = audit
        .iter()
        .filter(|entry| entry.user == "admin" && entry.resource == "deployments")
        .filter(|entry| !["get", "list", "watch"].contains(&entry.verb.as_str()))
        .map(|entry| (entry.verb.as_str(), entry.dry_run, entry.code))
        .collect();
    let expected = [
        ("create", true, 201),
        ("create", false, 201),
        ("patch", false, 200),
        ("delete", true, 200),
        ("delete", false, 200),
    ];
    assert_eq!(writes, expected);
    Ok(())
}
