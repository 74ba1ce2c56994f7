//! Puts saved values into a live value. Nothing that only the live value has is removed.

use std::collections::BTreeSet;

use serde_json::Value;

#[derive(Debug, Clone, Copy, Default)]
pub struct MergeRules {
    /// A value that differs is replaced.
    pub overwrite: bool,
    /// An item that a list of named items lacks is added.
    pub add_items: bool,
    /// Lists of one length are known to have the same order.
    pub same_order: bool,
}

/// Fields, as `spec.users[0].role`. An item has its number, since its name is a value.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Differences {
    pub missing: Vec<String>,
    pub conflicts: Vec<String>,
}

pub fn merge(saved: &Value, live: &mut Value, rules: MergeRules) -> Differences {
    let mut found = Differences::default();
    found.merge(saved, live, "", rules);
    found
}

impl Differences {
    fn merge(&mut self, saved: &Value, live: &mut Value, path: &str, rules: MergeRules) {
        if is_same(saved, live) {
            return;
        }
        match (saved, &mut *live) {
            (Value::Object(saved), Value::Object(live)) => {
                for (key, value) in saved {
                    let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                    if let Some(present) = live.get_mut(key) {
                        self.merge(value, present, &path, rules);
                    } else {
                        live.insert(key.clone(), value.clone());
                        self.missing.push(path);
                    }
                }
                return;
            }
            (Value::Array(saved), Value::Array(live)) => {
                if let Some(places) = pair(saved, live, path, rules) {
                    for (index, (item, place)) in saved.iter().zip(places).enumerate() {
                        let path = format!("{path}[{index}]");
                        if let Some(place) = place {
                            self.merge(item, &mut live[place], &path, rules);
                        } else if rules.add_items || rules.overwrite {
                            live.push(item.clone());
                            self.missing.push(path);
                        }
                    }
                    return;
                }
            }
            _ => {}
        }
        self.conflicts.push(path.into());
        if rules.overwrite {
            live.clone_from(saved);
        }
    }
}

/// The server writes 1.0 as 1.
fn is_same(saved: &Value, live: &Value) -> bool {
    saved == live || ((saved.is_f64() || live.is_f64()) && saved.as_f64() == live.as_f64())
}

/// Where each saved item is in the live list. `None` if that cannot be told, since a value must
/// never go into the wrong item.
fn pair(
    saved: &[Value],
    live: &[Value],
    path: &str,
    rules: MergeRules,
) -> Option<Vec<Option<usize>>> {
    let by = |is_match: fn(&Value, &Value) -> bool| {
        saved.iter().map(|item| live.iter().position(|other| is_match(item, other))).collect()
    };
    if path == "metadata.finalizers" {
        return Some(by(is_same));
    }
    if !saved.is_empty() && has_names(saved) && has_names(live) {
        return Some(by(|item, other| item["name"] == other["name"]));
    }
    if saved.len() == live.len()
        && (rules.same_order || saved.iter().zip(live).all(|(item, other)| fits(item, other)))
    {
        return Some((0..saved.len()).map(Some).collect());
    }
    // A list of scalars, such as arguments, is one value.
    if saved.is_empty() || !saved.iter().all(Value::is_object) {
        return None;
    }
    let mut taken = BTreeSet::new();
    let only_fit = |item| {
        let mut fitting = (0..live.len()).filter(|place| fits(item, &live[*place]));
        let place = fitting.next()?;
        (fitting.next().is_none() && taken.insert(place)).then_some(Some(place))
    };
    saved.iter().map(only_fit).collect()
}

fn has_names(items: &[Value]) -> bool {
    let names: BTreeSet<&str> = items.iter().filter_map(|item| item["name"].as_str()).collect();
    names.len() == items.len()
}

/// Whether the live item can be the saved one with values erased or added. Two items that merely
/// have no field in common, such as an HTTP and a TCP probe, are not the same.
fn fits(saved: &Value, live: &Value) -> bool {
    let are_unrelated = saved.as_object().zip(live.as_object()).is_some_and(|(saved, live)| {
        !saved.is_empty() && !live.is_empty() && !live.keys().any(|key| saved.contains_key(key))
    });
    !are_unrelated && merge(saved, &mut live.clone(), MergeRules::default()).conflicts.is_empty()
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn missing_values_go_into_the_right_item() {
        for (saved, live, merged, conflicts) in [
            ("{a: 1, b: null}", "{a: 2, c: 3}", "{a: 2, b: null, c: 3}", "a"),
            ("{a: 1.0}", "{a: 1}", "{a: 1}", ""),
            (
                "[{name: a, x: 1}, {name: b}]",
                "[{name: c}, {name: a}]",
                "[{name: c}, {name: a, x: 1}, {name: b}]",
                "",
            ),
            ("[{name: a, x: 1}]", "[{name: a, x: 2}]", "[{name: a, x: 2}]", "[0].x"),
            ("[{x: 1}, {x: 2}]", "[{}, {}]", "[{x: 1}, {x: 2}]", ""),
            (
                "[{k: a, x: 1}, {k: b, x: 2}]",
                "[{k: b}, {k: c}, {k: a}]",
                "[{k: b, x: 2}, {k: c}, {k: a, x: 1}]",
                "",
            ),
            ("l: [{x: 1}, {x: 2}]", "l: [{}]", "l: [{}]", "l"),
            ("l: [{http: 1}]", "l: [{tcp: 1}]", "l: [{tcp: 1}]", "l"),
            ("l: [a]", "l: [a, b]", "l: [a, b]", "l"),
            (
                "metadata: {finalizers: [a]}",
                "metadata: {finalizers: [b]}",
                "metadata: {finalizers: [b, a]}",
                "",
            ),
        ] {
            let mut value = yaml(live);
            let found = merge(
                &yaml(saved),
                &mut value,
                MergeRules { add_items: true, ..MergeRules::default() },
            );
            assert_eq!(
                (value, found.conflicts.join(" ")),
                (yaml(merged), conflicts.into()),
                "{saved}"
            );
        }
    }
}
