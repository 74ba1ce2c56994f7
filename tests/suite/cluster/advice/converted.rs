//! What the notes of `oplift convert` advise makes the converted manifests install.

use super::case_env::CaseEnv;
use crate::support::TestEnv;

const SUBSCRIPTION: &str = "{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: $N, namespace: $N-system}, spec: {name: $N, source: $N, sourceNamespace: olm}}";

fn source(spec: &str) -> String {
    format!(
        "{{apiVersion: operators.coreos.com/v1alpha1, kind: CatalogSource, metadata: {{name: $N, namespace: olm}}, spec: {{{spec}}}}}"
    )
}

fn write(t: &CaseEnv<'_>, manifests: &[&str]) {
    let text = format!("---\n{}", manifests.join("\n---\n"));
    t.write(&t.fill("$N.yaml"), t.fill(&text).replace("$R", t.host()));
}

pub fn catalog_pushed_and_secret_copied(t: &CaseEnv<'_>) {
    write(t, &[&source("address: 'catalog:50051'"), SUBSCRIPTION]);
    t.said("convert -f $N.yaml", 0, "where `oplift catalog push` puts them");
    t.publish(&t.widget("$OLD"));
    t.run("oplift catalog add $N-index $R/$N:$OLD --plain-http");
    t.run("oplift catalog push $N-index $R/$N-index:1 --plain-http");

    write(t, &[&source("image: '$R/$N-index:1', secrets: [$N]"), SUBSCRIPTION]);
    t.said("convert -f $N.yaml", 0, "copy the Secret $N to the controller's namespace");
    t.run("kubectl create secret docker-registry $N -n oplift-system --docker-server=other.example --docker-username=a --docker-password=b");
    t.run("oplift install -f $N.yaml --plain-http");
    t.ends_at("$OLD");
}

pub fn catalog_named(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.serve("$N-copy", "repositories: [$R/$N]");
    let catalog = "packageName: $N, selector: {matchLabels: {team: db}}";
    write(
        t,
        &[&format!(
            "{{apiVersion: olm.operatorframework.io/v1, kind: ClusterExtension, metadata: {{name: $N}}, spec: {{namespace: $N-system, source: {{sourceType: Catalog, catalog: {{{catalog}}}}}}}}}"
        )],
    );
    let note = t.said("convert -f $N.yaml", 0, "set spec.catalog to one");
    t.apply(&t.oplift(&t.fill("convert -f $N.yaml")).ok());
    t.told("$N, $N-copy");
    t.follow_edit_with(&note, "spec.catalog", "$N");
    t.ends_at("$OLD");
}
