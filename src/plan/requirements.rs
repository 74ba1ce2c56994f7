//! What a bundle needs from other operators. oplift does not install providers, so each need must
//! be met by the bundle itself or be declared as provided by other means.

use serde_json::Value;

use crate::{
    api::Dependencies,
    bundle::{Bundle, describe},
    object::json::{items, text},
    property::{self, Gvk},
};

/// Each unmet need, with the field that declares it external.
pub fn unmet(bundle: &Bundle, external: &Dependencies) -> Vec<String> {
    let properties = describe::properties(bundle);
    let supply = Supply {
        own_package: bundle.package(),
        own_apis: property::values(&properties, property::GVK),
        external,
    };
    let unmet = properties.iter().filter_map(|property| match property.kind.as_str() {
        property::PACKAGE_REQUIRED => supply.package(&property.value),
        property::GVK_REQUIRED => supply.api(&property.value),
        property::CONSTRAINT => supply.constraint(&property.value),
        _ => None,
    });
    unmet.collect()
}

struct Supply<'a> {
    own_package: &'a str,
    own_apis: Vec<Gvk>,
    external: &'a Dependencies,
}

impl Supply<'_> {
    fn package(&self, need: &Value) -> Option<String> {
        let name = text(&need["packageName"]);
        let met = name == self.own_package
            || self.external.external_packages.iter().any(|known| known == name);
        (!met).then(|| {
            format!(
                "the package {name} {} (externalPackages: [{name}])",
                text(&need["versionRange"])
            )
        })
    }

    fn api(&self, need: &Value) -> Option<String> {
        let api: Gvk = serde_json::from_value(need.clone()).unwrap_or_default();
        let met =
            self.own_apis.contains(&api) || self.external.external_api_groups.contains(&api.group);
        (!met).then(|| format!("the API {api} (externalAPIGroups: [{}])", api.group))
    }

    fn constraint(&self, need: &Value) -> Option<String> {
        let parts =
            |key: &str| items(&need[key]["constraints"]).iter().map(|part| self.constraint(part));
        if !need["gvk"].is_null() {
            self.api(&need["gvk"])
        } else if !need["package"].is_null() {
            self.package(&need["package"])
        } else if !need["all"].is_null() {
            parts("all").flatten().next()
        } else if !need["any"].is_null() {
            parts("any").collect::<Option<Vec<_>>>().map(|options| options.join(" or "))
        } else if !need["not"].is_null() {
            // In OLM any other bundle meets this, so it forbids nothing.
            None
        } else {
            Some(format!("the CEL rule {}, which oplift does not evaluate", need["cel"]["rule"]))
        }
    }
}
