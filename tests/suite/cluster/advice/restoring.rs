//! The advice of `oplift restore` and `oplift backups`.

use super::case_env::CaseEnv;
use crate::support::{TestEnv, assert_mentions};

const RESTORE: &str = "restore -f $N.yaml --yes";

/// Writes the file that is restored.
fn save(t: &CaseEnv<'_>, manifest: &str) {
    t.write(&t.fill("$N.yaml"), t.fill(&format!("---\n{manifest}")));
}

fn restore(t: &CaseEnv<'_>, manifest: &str) -> String {
    save(t, manifest);
    t.said(RESTORE, 0, "")
}

fn config_map(metadata: &str, rest: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{{metadata}}}, {rest}}}")
}

pub fn file_corrected(t: &CaseEnv<'_>) {
    let map = |name, rest| config_map(&format!("name: $N-{name}, namespace: default"), rest);
    let role = |more| {
        format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: $N, {more}}}}}"
        )
    };
    for (wrong, advice, right, restored) in [
        (
            config_map("name: $N-a", ""),
            "a file that sets its metadata.namespace",
            map("a", ""),
            "configmap $N-a",
        ),
        (
            role("namespace: default"),
            "a file without its metadata.namespace",
            role(""),
            "clusterrole $N",
        ),
        (map("b", "colour: red"), "a file without those fields", map("b", ""), "configmap $N-b"),
        (
            map("c", "data: {'a b': c}"),
            "correct that, then restore again",
            map("c", "data: {a: c}"),
            "configmap $N-c",
        ),
        (config_map("", ""), "a corrected copy", map("d", ""), "configmap $N-d"),
    ] {
        save(t, &wrong);
        t.said(RESTORE, 1, advice);
        restore(t, &right);
        assert!(t.get(restored).is_object(), "{restored}");
    }
}

pub fn owner_restored_first(t: &CaseEnv<'_>) {
    let link = "ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: $N-owner, uid: old}]";
    let owned = config_map(&format!("name: $N, namespace: default, {link}"), "");
    assert_mentions(&restore(t, &owned), &["restore the owner, then this again"]);
    restore(t, &config_map("name: $N-owner, namespace: default, uid: old", ""));
    restore(t, &owned);
    let uid = t.get("configmap $N-owner")["metadata"]["uid"].take();
    assert!(uid.is_string());
    assert_eq!(t.get("configmap $N")["metadata"]["ownerReferences"][0]["uid"], uid);
}

pub fn deletion_awaited(t: &CaseEnv<'_>) {
    t.create(&config_map("name: $N, namespace: default, finalizers: [example.com/held]", ""));
    t.run("kubectl delete configmap $N --wait=false");
    save(t, &config_map("name: $N, namespace: default", "data: {a: b}"));
    t.said(RESTORE, 1, "restore again once it is gone");
    t.change("configmap $N", "metadata: {finalizers: null}");
    t.ends_without("configmap $N");
    t.said(RESTORE, 0, "Restored 1 object");
    assert_eq!(t.get("configmap $N")["data"]["a"], "b");
}

pub fn volume_created(t: &CaseEnv<'_>) {
    let storage = "accessModes: [ReadWriteOnce], storageClassName: ''";
    let claim = |name, volume| {
        format!(
            "{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: $N-{name}, namespace: default}},
              spec: {{{storage}, resources: {{requests: {{storage: 1Gi}}}}, {volume}}}}}"
        )
    };
    let advice =
        "create that volume, or for an empty one, create the claim without spec.volumeName";
    save(t, &claim("old", "volumeName: $N"));
    t.said("restore -f $N.yaml --dry-run", 0, advice);
    t.create(&format!(
        "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: $N}}, spec: {{{storage}, capacity: {{storage: 1Gi}}, hostPath: {{path: /none}}}}}}"
    ));
    for claim in [claim("old", "volumeName: $N"), claim("empty", "")] {
        let message = restore(t, &claim);
        assert!(message.contains("Restored 1 object") && !message.contains(advice), "{message}");
    }
}

pub fn backup_part_put_back(t: &CaseEnv<'_>) {
    let part = |backup: &str, number: usize| {
        let content = config_map(&format!("name: $N-{backup}{number}, namespace: default"), "");
        t.create(&format!(
            "{{apiVersion: v1, kind: Secret, stringData: {{resources.yaml: \"---\\n{content}\\n\"}}, metadata: {{
              name: $N-{backup}-000{number}, namespace: oplift-system, labels: {{oplift.dev/backup-of: $N}}}}}}"
        ));
    };
    for (backup, number) in [("a", 0), ("a", 2), ("b", 0)] {
        part(backup, number);
    }
    let advice = "$N-a-0001 is missing or empty; put that back, or use another backup";
    t.said("restore $N $N-a --yes", 1, advice);
    t.said("restore $N $N-b --yes", 0, "Restored 1 object");
    part("a", 1);
    t.said("restore $N $N-a --yes", 0, "Restored 3 objects");
}
