//! Reads a ResourceQuota's refusal of a trial create, which counts an object next to the one that it
//! is to replace.

use oplift_api::json::items;
use serde_json::{Value, json};

const SUFFIXES: [(&str, f64); 11] = [
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("Ki", 1_024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("Pi", 1_125_899_906_842_624.0),
];

/// Quota is the last step of admission. So the object is valid, and nothing else refuses it.
#[derive(Debug, Clone, Copy)]
pub struct ExceededQuota<'a> {
    pub quota: &'a str,
    /// Each of these is a list such as `pods=1,requests.cpu=500m`, of the same resources.
    requested: &'a str,
    used: &'a str,
    limited: &'a str,
}

impl<'a> ExceededQuota<'a> {
    /// Only the message tells. One from a webhook or a policy starts differently.
    pub fn from_message(message: &'a str) -> Option<Self> {
        let (subject, rest) = message.split_once(" is forbidden: exceeded quota: ")?;
        let (quota, rest) = rest.split_once(", requested: ")?;
        let (requested, rest) = rest.split_once(", used: ")?;
        let (used, limited) = rest.split_once(", limited: ")?;
        (subject.matches(' ').count() == 1).then_some(Self { quota, requested, used, limited })
    }

    /// Whether deleting the live object is sure to make room for the desired one.
    pub fn is_freed_by(&self, live: &Value, desired: &Value) -> bool {
        let amounts = amounts(self.requested).zip(amounts(self.used)).zip(amounts(self.limited));
        let mut amounts = amounts.map(|((requested, used), limited)| [requested, used, limited]);
        amounts.all(|it| matches!(it, [Some(requested), Some(used), Some(limited)] if requested <= used && used <= limited))
            && counted_fields(live) == counted_fields(desired)
    }
}

/// What decides how much of a quota a Pod or a Service takes. Other kinds are only counted.
fn counted_fields(object: &Value) -> Value {
    let spec = &object["spec"];
    let containers = ["initContainers", "containers"].iter().flat_map(|kind| items(&spec[kind]));
    let resources = containers.map(|container| {
        let of_kind = |kind: &str| container["resources"][kind].as_object().cloned();
        // A request defaults to its limit.
        let both = [of_kind("limits"), of_kind("requests")].into_iter().flatten().flatten();
        [both.collect(), of_kind("limits").unwrap_or_default()].map(|list| {
            let amount = |it: &Value| it.as_f64().or_else(|| quantity(it.as_str()?));
            list.iter().map(|(name, it)| (name.clone(), json!(amount(it)))).collect::<Value>()
        })
    });
    let has_node_ports = spec["type"] == "NodePort" || spec["type"] == "LoadBalancer";
    let ports = has_node_ports.then(|| (&spec["type"], items(&spec["ports"]).len()));
    json!([resources.collect::<Vec<_>>(), ports])
}

fn amounts(list: &str) -> impl Iterator<Item = Option<f64>> {
    list.split(',').map(|entry| quantity(entry.split_once('=')?.1))
}

fn quantity(text: &str) -> Option<f64> {
    let split = |(suffix, factor): (&str, f64)| Some((text.strip_suffix(suffix)?, factor));
    let (number, factor) = SUFFIXES.into_iter().find_map(split).unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn a_replacement_fits_if_it_takes_as_much_and_the_quota_is_not_overdrawn() {
        let pod = |resources| yaml(&format!("spec: {{containers: [{{resources: {resources}}}]}}"));
        let live = pod("{limits: {cpu: '1'}, requests: {cpu: '1'}}");
        for (amounts, resources, expected) in [
            ("pods=1, used: pods=2, limited: pods=2", "{limits: {cpu: 1}}", true),
            ("pods=1, used: pods=2, limited: pods=1", "{limits: {cpu: 1}}", false),
            ("cpu=1, used: cpu=1500m, limited: cpu=2", "{limits: {cpu: 1000m}}", true),
            ("cpu=2, used: cpu=2, limited: cpu=2", "{limits: {cpu: 2}}", false),
            (
                "cpu=1,pods=1, used: cpu=1,pods=1k, limited: cpu=1,pods=9",
                "{limits: {cpu: 1}}",
                false,
            ),
        ] {
            let message =
                format!(r#"pods "a" is forbidden: exceeded quota: q, requested: {amounts}"#);
            let exceeded = ExceededQuota::from_message(&message).unwrap();
            assert_eq!(exceeded.is_freed_by(&live, &pod(resources)), expected, "{amounts}");
            let imitated = format!(r#"admission webhook "w" denied the request: {message}"#);
            assert!(ExceededQuota::from_message(&imitated).is_none());
        }
    }
}
