//! Refuses the settings that only a chart, or only a bundle, can honour.

use oplift_api::SubscriptionSpec;
use oplift_format::bundle::Bundle;

use super::Error;

pub fn check_settings(bundle: &Bundle, spec: &SubscriptionSpec) -> Result<(), Error> {
    let first_set = |fields: &[(&'static str, bool)]| fields.iter().find(|it| it.1).map(|it| it.0);
    let name = bundle.name.clone();
    let refusal = if bundle.chart.is_some() {
        let fields = [
            ("tenants", !spec.tenants.is_empty()),
            ("watchNamespaces", !spec.watch_namespaces.is_empty()),
        ];
        first_set(&fields).map(|field| Error::NotForCharts { field, chart: name })
    } else {
        let fields =
            [("values", spec.values.is_some()), ("valuesFrom", !spec.values_from.is_empty())];
        first_set(&fields).map(|field| Error::OnlyForCharts { field, bundle: name })
    };
    match refusal {
        Some(refusal) => Err(refusal),
        None => Ok(()),
    }
}
