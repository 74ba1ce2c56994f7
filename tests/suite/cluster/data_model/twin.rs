//! The real objects of one case: makes the model's changes to them, and reads them back.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{
    eventually,
    model::{
        Change, Cluster, ELSEWHERE, Fact, Key, Kind, LabelSource, Names, Object, Owner, Turn, Uid,
    },
};

use super::manifests;
use crate::support::{ClusterEnv, items, wait};

const FINALIZER: &str = "model.example/hold";
/// Starts the uid of an owner that never existed.
const ABSENT: &str = "absent-";
const SETTLE_TIMEOUT: Duration = Duration::from_mins(2);

pub struct Twin<'a> {
    pub env: &'a ClusterEnv,
    pub names: &'a Names,
    /// The model's uid for each real one.
    uids: BTreeMap<String, Uid>,
}

impl<'a> Twin<'a> {
    pub fn new(env: &'a ClusterEnv, names: &'a Names) -> Self {
        Self { env, names, uids: BTreeMap::new() }
    }

    pub fn make(&mut self, turn: &Turn) {
        for change in &turn.changes {
            self.make_one(*change, &turn.before);
        }
        let is_linked = |kind: &Kind| {
            turn.changes.iter().any(|change| {
                matches!(change, Change::AddOwner(key, owner) if [key.kind, owner.key.kind].contains(kind))
            })
        };
        for kind in Kind::ALL.into_iter().filter(|it| it.crd().is_some()).filter(is_linked) {
            self.await_collector(kind);
        }
    }

    /// The real cluster once it is as predicted, or else as it was last seen, and which of those it is.
    /// Equal ownerReferences show that the garbage collector has nothing left to do.
    pub fn await_state(&mut self, before: &Cluster, predicted: &Cluster) -> (Cluster, bool) {
        let outline = |cluster: &Cluster| -> Vec<_> {
            let sorted = |it: &Object| it.owners.iter().copied().collect::<BTreeSet<_>>();
            cluster.objects().map(|it| (it.as_owner(), sorted(it), it.is_terminating)).collect()
        };
        let mut real = Cluster::default();
        let agreed = eventually("the prediction", SETTLE_TIMEOUT, || {
            real = self.observe(before, predicted)?;
            Ok((outline(&real) == outline(predicted)).then_some(()))
        });
        (real, agreed.is_ok())
    }

    /// Also does the work of the controllers that this cluster lacks: the operator removes its
    /// finalizer, and a storage driver deletes a released volume.
    pub fn read_and_finalize(&self) -> Result<BTreeMap<Key, Value>> {
        let stored = Kind::ALL.into_iter().filter(|it| *it != Kind::Project);
        let mut all = self.list(stored.clone().filter(|it| it.crd().is_none()))?;
        all.append(
            &mut self.list(stored.filter(|it| it.crd().is_some_and(|it| all.contains_key(&it))))?,
        );
        for (key, body) in &all {
            let (metadata, what) = (&body["metadata"], self.what(*key));
            if metadata["deletionTimestamp"].is_string() && metadata["finalizers"][0] == FINALIZER {
                self.env.try_patch(&what, "metadata: {finalizers: null}")?;
            }
            let is_released =
                ["Released", "Failed"].iter().any(|it| body["status"]["phase"] == *it);
            if is_released && body["spec"]["persistentVolumeReclaimPolicy"] == "Delete" {
                self.env.try_kubectl(&format!("delete {what} --wait=false"))?;
            }
        }
        Ok(all)
    }

    fn list(&self, kinds: impl Iterator<Item = Kind>) -> Result<BTreeMap<Key, Value>> {
        let resources: Vec<String> = kinds.map(|it| self.names.resource(it)).collect();
        let listed = self.env.cluster.get(&[&resources.join(","), "--all-namespaces"])?;
        let keyed = |body: &Value| Some((self.names.key_of(body)?, body.clone()));
        Ok(items(&listed["items"]).iter().filter_map(keyed).collect())
    }

    fn observe(&mut self, before: &Cluster, predicted: &Cluster) -> Result<Cluster> {
        let all = self.read_and_finalize()?;
        for (key, body) in &all {
            // Only oplift makes objects whose uid is not known yet.
            let is_new = |it: &&Object| before.get(*key).is_none_or(|old| old.uid != it.uid);
            if let Some(new) = predicted.get(*key).filter(is_new) {
                self.uids.entry(uid_of(body).into()).or_insert(new.uid);
            }
        }
        let model_uid = |real: &str| {
            let absent = || real.strip_prefix(ABSENT)?.parse().ok();
            self.uids.get(real).copied().or_else(absent).unwrap_or_default()
        };
        let object = |(key, body): (&Key, &Value)| {
            let mut object = predicted.get(*key).or(before.get(*key))?.clone();
            let owner = |reference: &Value| {
                let uid = model_uid(reference["uid"].as_str()?);
                let mut known =
                    predicted.objects().chain(before.objects()).flat_map(|it| &it.owners);
                Some(known.find(|it| it.uid == uid).copied().unwrap_or(Owner { key: *key, uid }))
            };
            object.uid = model_uid(uid_of(body));
            object.owners =
                items(&body["metadata"]["ownerReferences"]).iter().filter_map(owner).collect();
            object.is_terminating = body["metadata"]["deletionTimestamp"].is_string();
            Some(object)
        };
        Ok(all.iter().filter_map(object).collect())
    }

    fn what(&self, key: Key) -> String {
        let namespace = key.namespace.map(|it| format!("-n {}", self.names.numbered(it)));
        let (resource, name) = (self.names.resource(key.kind), self.names.name(key));
        format!("{resource} {name} {}", namespace.unwrap_or_default())
    }

    fn patch(&self, key: Key, patch: &Value) {
        self.env.patch(&self.what(key), &patch.to_string());
    }

    fn reference(&self, owner: Owner) -> Value {
        let real =
            self.uids.iter().find(|(_, uid)| **uid == owner.uid).map(|(real, _)| real.clone());
        json!({
            "apiVersion": self.names.api_version(owner.key.kind),
            "kind": owner.key.kind.name(),
            "name": self.names.name(owner.key),
            "uid": real.unwrap_or_else(|| format!("{ABSENT}{}", owner.uid)),
        })
    }

    fn make_one(&mut self, change: Change, model: &Cluster) {
        match change {
            Change::Create(key, marks) => {
                let created = self.create(key, marks);
                self.uids.insert(uid_of(&created).into(), model.get(key).unwrap().uid);
            }
            Change::AddOwner(key, owner) => {
                let live = self.env.find(&self.what(key));
                let mut owners = items(&live["metadata"]["ownerReferences"]).to_vec();
                owners.push(self.reference(owner));
                self.patch(key, &json!({"metadata": {"ownerReferences": owners}}));
            }
            Change::Set(key, fact) => {
                let (options, patch) = match fact {
                    Fact::Edited => ("", "spec: {edited: true}".into()),
                    Fact::HasStatus => ("--subresource=status", "status: {phase: Ready}".into()),
                    Fact::HasForeignKey => ("", "data: {foreign: eA==}".into()),
                    Fact::HasFinalizer => ("", format!("metadata: {{finalizers: [{FINALIZER}]}}")),
                    Fact::Kept => {
                        ("", "metadata: {annotations: {helm.sh/resource-policy: keep}}".into())
                    }
                };
                self.env.patch(&format!("{} {options}", self.what(key)), &patch);
            }
            Change::Bind { volume, claim, is_reclaimed } => {
                let mut reference = self.reference(claim);
                reference["namespace"] =
                    claim.key.namespace.map(|it| self.names.numbered(it)).into();
                let policy = if is_reclaimed { "Delete" } else { "Retain" };
                let spec = json!({"claimRef": reference, "persistentVolumeReclaimPolicy": policy});
                self.patch(volume, &json!({"spec": spec}));
            }
            Change::Delete(_) | Change::AgeMark(_) => panic!("{change:?} is only for the model"),
        }
    }

    fn create(&self, key: Key, marks: LabelSource) -> Value {
        let mut body = manifests::of_user(self.names, key);
        let copied = match marks {
            LabelSource::None => None,
            LabelSource::CopiedFrom(original) => {
                Some((original, ["labels", "annotations"].as_slice()))
            }
            LabelSource::InheritedFrom(original) => Some((original, ["labels"].as_slice())),
        };
        if let Some((original, maps)) = copied {
            let original = self.env.find(&self.what(original));
            for map in maps {
                let entries = original["metadata"][map].as_object().into_iter().flatten();
                for (name, value) in entries.filter(|(name, _)| name.starts_with("oplift.dev/")) {
                    body["metadata"][map][name] = value.clone();
                }
            }
        }
        if let (Kind::Pod, Some(namespace)) = (key.kind, key.namespace) {
            let account = format!("serviceaccount default -n {}", self.names.numbered(namespace));
            self.env.await_object(&account, Value::is_object);
        }
        self.env.apply(&body.to_string());
        if key.defined_kind().is_some() {
            self.env
                .await_object(&self.what(key), |it| it["status"]["acceptedNames"]["kind"] != "");
        }
        self.env.find(&self.what(key))
    }

    /// The garbage collector looks for new kinds only twice a minute. It knows one once it has
    /// collected a resource whose owner does not exist.
    fn await_collector(&self, kind: Kind) {
        let key =
            Key { kind, namespace: kind.is_namespaced().then_some(ELSEWHERE), name: u16::MAX };
        let absent = Owner { key: Key::global(Kind::ClusterRoleBinding, u16::MAX), uid: Uid::MAX };
        let mut probe = manifests::of_user(self.names, key);
        probe["metadata"]["ownerReferences"] = json!([self.reference(absent)]);
        self.env.apply(&probe.to_string());
        wait("the garbage collector", || self.env.find(&self.what(key)).is_null());
    }
}

fn uid_of(body: &Value) -> &str {
    body["metadata"]["uid"].as_str().unwrap()
}
