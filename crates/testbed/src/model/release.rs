//! Generates an operator's releases.

use super::{HOME, Key, Kind, Profile, random::Random};

/// The names below this are for releases, so that no user's object is in a release's way.
pub(super) const FIRST_FREE_NAME: u16 = 10;

/// An object that a release ships.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Manifest {
    /// Where it goes.
    pub key: Key,
    /// The value of its immutable field. A change means a recreate.
    pub variant: bool,
    /// Whether it is marked `helm.sh/resource-policy: keep`.
    pub is_kept: bool,
    /// The tenant that it is for, unless it is shared.
    pub tenant: Option<u16>,
}

/// The objects of one version, as they are without tenants.
#[derive(Debug, Clone)]
pub struct Release(Vec<Manifest>);

impl Release {
    /// Three versions that draw on the same few objects, so that each move prunes and recreates.
    pub(super) fn series(random: &mut Random, profile: Profile) -> Vec<Self> {
        let mut kinds = vec![
            Kind::ClusterRoleBinding,
            Kind::ClusterRoleBinding,
            Kind::PersistentVolumeClaim,
            Kind::Service,
            Kind::ConfigMap,
            Kind::Secret,
            Kind::Widget,
            Kind::Fleet,
            Kind::Monitor,
            Kind::Monitor,
        ];
        // A real cluster would bind it to a claim of its own choice.
        kinds.extend((profile == Profile::Full).then_some(Kind::PersistentVolume));
        let manifest = |key, is_kept| Manifest { key, variant: false, is_kept, tenant: None };
        let optional: Vec<Manifest> = (2..6)
            .map(|name| {
                let kind = random.pick(&kinds);
                manifest(Key::new(kind, HOME, name), profile.may_keep(kind) && random.one_in(12))
            })
            .collect();
        let keeps_crds = random.one_in(6);
        let mut release = || {
            let deployment = Key::new(Kind::Deployment, HOME, u16::from(random.one_in(4)));
            let mut all = vec![
                manifest(Key::global(Kind::Namespace, HOME), false),
                manifest(deployment, false),
            ];
            all.extend(optional.iter().filter(|_| !random.one_in(3)));
            let has_fleets = all.iter().any(|it| it.key.kind == Kind::Fleet) || random.one_in(6);
            let crds = [Kind::Widget.crd(), Kind::Fleet.crd().filter(|_| has_fleets)];
            all.extend(crds.into_iter().flatten().map(|crd| manifest(crd, keeps_crds)));
            for it in all.iter_mut().filter(|it| it.key.kind.has_immutable_field()) {
                it.variant = random.one_in(2);
            }
            Self(all)
        };
        vec![release(), release(), release()]
    }

    /// With tenants, each has its own namespace and its own instance of what lies in one.
    pub fn render(&self, tenants: &[u16]) -> Vec<Manifest> {
        let mut rendered = Vec::new();
        for manifest in &self.0 {
            let Key { kind, namespace, name } = manifest.key;
            if tenants.is_empty() || (namespace.is_none() && kind != Kind::Namespace) {
                rendered.push(*manifest);
                continue;
            }
            rendered.extend(tenants.iter().map(|&tenant| {
                let name = if kind == Kind::Namespace { tenant } else { name };
                Manifest { key: Key::new(kind, tenant, name), tenant: Some(tenant), ..*manifest }
            }));
        }
        rendered
    }
}
