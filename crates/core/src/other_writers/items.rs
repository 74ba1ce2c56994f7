//! Recognizes a release's items in an atomic list, whose items have no key in `managedFields`.

use oplift_api::json::{is_zero, items};
use serde_json::Value;

/// The value by which people tell an item from the others of its list.
pub fn identity(item: &Value) -> Option<&str> {
    ["name", "key"].into_iter().find_map(|field| item.get(field)?.as_str())
}

/// Whether two items are about the same thing. A selector can have several terms for one key.
fn is_namesake(one: &Value, other: &Value) -> bool {
    identity(one).is_some()
        && identity(one) == identity(other)
        && one["operator"] == other["operator"]
}

/// Where a release's item is in the other two lists.
#[derive(Debug, Clone, Copy)]
pub struct Counterparts {
    pub previous: Option<usize>,
    pub live: Option<usize>,
}

/// A live item stands for a release's if it is equal, or stands for that item's earlier form. Being
/// similar is not enough: it may be another writer's.
pub fn counterparts(release: &[Value], previous: &[Value], live: &[Value]) -> Vec<Counterparts> {
    let of_previous = find_applied(previous, live);
    let mut earlier = pair(release, previous, &[Value::eq, is_namesake]);
    for (index, item) in release.iter().enumerate() {
        let is_anonymous = |item: &Value| item.is_object() && identity(item).is_none();
        let is_changed_in_place = earlier[index].is_none()
            && !earlier.contains(&Some(index))
            && is_anonymous(item)
            && previous.get(index).is_some_and(is_anonymous);
        if is_changed_in_place {
            earlier[index] = Some(index);
        }
    }
    let equal = pair(release, live, &[Value::eq]);
    let of_item = |(previous, equal): (Option<usize>, Option<usize>)| Counterparts {
        previous,
        live: previous.and_then(|at| of_previous[at]).or(equal),
    };
    earlier.into_iter().zip(equal).map(of_item).collect()
}

/// The live items that others have added to the `previous` release's and that `release` lacks.
pub fn additions<'a>(release: &[Value], previous: &[Value], live: &'a [Value]) -> Vec<&'a Value> {
    let of_previous = find_applied(previous, live);
    let is_added = |&(index, item): &(usize, &Value)| {
        // An item in the place of one that is gone, with no other identity, is that one after an edit.
        let is_edit =
            of_previous.get(index) == Some(&None) && identity(item) == identity(&previous[index]);
        !is_edit && !release.contains(item) && !of_previous.contains(&Some(index))
    };
    live.iter().enumerate().filter(is_added).map(|(_, item)| item).collect()
}

fn find_applied(applied: &[Value], live: &[Value]) -> Vec<Option<usize>> {
    pair(applied, live, &[Value::eq, contains, is_namesake])
}

/// For each wanted item, the index of the first free candidate that passes the earliest test.
fn pair(
    wanted: &[Value],
    candidates: &[Value],
    tests: &[fn(&Value, &Value) -> bool],
) -> Vec<Option<usize>> {
    let mut pairs = vec![None; wanted.len()];
    let mut is_taken = vec![false; candidates.len()];
    for passes in tests {
        for (index, item) in wanted.iter().enumerate() {
            if pairs[index].is_some() {
                continue;
            }
            // An item is usually still in its place.
            let mut places = (index..candidates.len()).chain(0..index.min(candidates.len()));
            pairs[index] = places.find(|&at| !is_taken[at] && passes(&candidates[at], item));
            if let Some(at) = pairs[index] {
                is_taken[at] = true;
            }
        }
    }
    pairs
}

/// Whether a live value has all that the release sets. The server does not store a zero value.
pub fn contains(live: &Value, release: &Value) -> bool {
    match release {
        Value::Object(fields) => fields.iter().all(|(key, value)| contains(&live[key], value)),
        Value::Array(wanted) => {
            wanted.iter().all(|wanted| items(live).iter().any(|item| contains(item, wanted)))
        }
        _ if live.is_null() => is_zero(release),
        _ => live == release,
    }
}
