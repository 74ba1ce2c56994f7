use anyhow::Result;
use testbed::Cluster;

const LEFT_BEHIND: &str = "---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, finalizers: [shop.example/never]}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: carts.shop.example},
 spec: {group: shop.example, scope: Cluster, names: {kind: Cart, plural: carts},
        versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}";

/// No other test of this program reuses clusters, so the second one gets the first one's server.
#[test]
#[ignore = "needs cluster programs"]
fn the_next_cluster_has_the_same_server_and_nothing_else_of_the_last() -> Result<()> {
    let server = |cluster: &Cluster| cluster.kubectl(&["config", "view", "-o=jsonpath={..server}"]);
    let first = Cluster::start_or_reuse()?;
    let first_server = server(&first)?;
    first.apply(LEFT_BEHIND)?;
    first.kubectl(&["-n", "shop", "create", "deployment", "web", "--image=web"])?;
    first.kubectl(&["label", "namespace", "default", "used=yes"])?;
    // Together, they are more than etcd returns in one answer.
    for number in 0..5 {
        let (name, filler) = (format!("shop-{number}"), "a".repeat(900_000));
        first.apply(&format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{a: {filler}}}}}"
        ))?;
    }
    drop(first);

    let second = Cluster::start_or_reuse()?;
    assert_eq!(server(&second)?, first_server);
    assert!(!second.audit()?.iter().any(|it| it.user == "admin" && it.is_write()));
    assert_eq!(second.kubectl(&["get", "namespaces", "--selector=used", "-o=name"])?, "");
    let objects = second.objects()?;
    assert!(!objects.iter().any(|object| object.contains("shop")), "{objects:#?}");

    let third = Cluster::start_or_reuse()?;
    assert_ne!(server(&third)?, first_server, "the second is still in use");
    Ok(())
}
