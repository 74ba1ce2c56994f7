//! What keeps an upgrade waiting although there is a way to it.

use serde_json::Value;

use crate::{
    api::{Reason, conditions::Explanation},
    object::json::{items, text},
};

/// Reads an OperatorCondition. An administrator's override decides alone.
pub fn operator_objection(object: &Value) -> Option<Explanation> {
    let lists = [
        &object["spec"]["overrides"],
        &object["spec"]["conditions"],
        &object["status"]["conditions"],
    ];
    let upgradeable =
        lists.into_iter().flat_map(items).find(|condition| condition["type"] == "Upgradeable")?;
    let metadata = &object["metadata"];
    (upgradeable["status"] == "False").then(|| {
        Reason::Held.because(format!(
            "the operator says that it cannot be upgraded now ({}: {}); to overrule it, set Upgradeable to True in spec.overrides of OperatorCondition {}/{}",
            text(&upgradeable["reason"]),
            text(&upgradeable["message"]),
            text(&metadata["namespace"]),
            text(&metadata["name"])
        ))
    })
}
