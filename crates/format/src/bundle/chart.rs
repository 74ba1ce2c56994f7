//! A rendered chart as a plain bundle, so that the rest of the pipeline treats both alike.

use std::collections::BTreeSet;

use oplift_api::{Class, json::Edit, kinds};
use serde_json::Value;

use super::{Bundle, BundleManifest, BundleMetadata, Edges};
use crate::{
    chart::{
        Redactor, ReleaseOwnership, Rendering, SecretKey,
        hook::{HOOK, HOOK_DELETE_POLICY, HOOK_WEIGHT, Hook},
    },
    diagnostic::{Diagnostic, Location},
    object::Object,
};

/// What a chart has beyond its objects.
#[derive(Debug, Clone)]
pub struct ChartParts {
    /// In the order in which they run.
    pub hooks: Vec<Hook>,
    pub generated: BTreeSet<SecretKey>,
    pub warnings: Vec<String>,
    /// Hides the values, and the content of the Secrets.
    pub redactor: Redactor,
}

impl Bundle {
    pub fn from_rendering(rendering: Rendering) -> Result<Self, Diagnostic> {
        let Rendering { chart, release_name, namespace, generated, warnings, .. } = rendering;
        let (mut manifests, mut hooks) = (Vec::new(), Vec::new());
        let mut redactor = Redactor::default();
        redactor.add(&Value::Object(rendering.values.tree));
        let mut public = vec![namespace.clone(), chart.version.to_string()];
        for manifest in rendering.manifests {
            let (location, is_templated) =
                (Location::file(&manifest.source), !manifest.is_untemplated());
            let mut object = Object::new(manifest.object).map_err(|it| location.diagnostic(it))?;
            public.push(object.id().to_string());
            if object.id().is(kinds::SECRET) {
                redactor.add_secret(object.body());
            }
            if is_templated && object.annotation(HOOK).is_some() {
                // As hooks, they would escape the checks and the rules for data.
                if !matches!(object.class(), Class::Crd | Class::Namespace) {
                    hooks.push(Hook(object));
                    continue;
                }
                for key in [HOOK, HOOK_DELETE_POLICY, HOOK_WEIGHT] {
                    object.body_mut().unset(&["metadata", "annotations", key]);
                }
            } else if is_templated {
                // `helm install` adds these, and charts look for them.
                ReleaseOwnership { name: &release_name, namespace: &namespace }.add_to(&mut object);
            }
            manifests.push(BundleManifest { location, object });
        }
        hooks.sort_by_cached_key(Hook::order);
        redactor.show_parts_of(&public.join(" "));
        Ok(Self {
            name: format!("{}.v{}", chart.name, chart.version),
            metadata: BundleMetadata::for_chart(&chart.name, &namespace),
            version: chart.version,
            edges: Edges::default(),
            csv: None,
            manifests,
            ignored: Vec::new(),
            chart: Some(ChartParts { hooks, generated, warnings, redactor }),
        })
    }

    /// For a bundle that is not from a chart, it hides nothing.
    pub fn redactor(&self) -> Redactor {
        self.chart.as_ref().map(|chart| chart.redactor.clone()).unwrap_or_default()
    }
}
