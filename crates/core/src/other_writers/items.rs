//! Recognizes a release's items in an atomic list, whose items have no key in `managedFields`.

use oplift_api::json::{is_empty, items};
use serde_json::Value;

/// The value by which people tell an item from the others of its list.
pub fn identity(item: &Value) -> Option<&str> {
    ["name", "key"].into_iter().find_map(|field| item.get(field)?.as_str())
}

/// For each of the release's items, the index of the live item that stands for it.
pub fn pair(release: &[Value], live: &[Value]) -> Vec<Option<usize>> {
    let tests: [fn(&Value, &Value) -> bool; 3] = [
        |live, release| live == release,
        contains,
        |live, release| identity(live).is_some() && identity(live) == identity(release),
    ];
    let mut pairs = vec![None; release.len()];
    let mut is_taken = vec![false; live.len()];
    for matches in tests {
        for (index, item) in release.iter().enumerate() {
            if pairs[index].is_some() {
                continue;
            }
            // An item is usually still in its place.
            let mut candidates = (index..live.len()).chain(0..index.min(live.len()));
            pairs[index] = candidates.find(|&at| !is_taken[at] && matches(&live[at], item));
            if let Some(at) = pairs[index] {
                is_taken[at] = true;
            }
        }
    }
    pairs
}

/// The live items that others have added to the `previous` release's and that `release` lacks.
pub fn additions<'a>(release: &[Value], previous: &[Value], live: &'a [Value]) -> Vec<&'a Value> {
    let (of_release, of_previous) = (pair(release, live), pair(previous, live));
    let is_added = |&(index, item): &(usize, &Value)| {
        // An item with no identity, in the place of one that is gone, is that one after an edit.
        let is_edit = identity(item).is_none() && of_previous.get(index) == Some(&None);
        !is_edit && !of_release.contains(&Some(index)) && !of_previous.contains(&Some(index))
    };
    live.iter().enumerate().filter(is_added).map(|(_, item)| item).collect()
}

/// Whether a live value has all that the release sets. The server does not store a zero value.
pub fn contains(live: &Value, release: &Value) -> bool {
    match release {
        Value::Object(fields) => fields.iter().all(|(key, value)| contains(&live[key], value)),
        Value::Array(wanted) => {
            wanted.iter().all(|wanted| items(live).iter().any(|item| contains(item, wanted)))
        }
        _ if live.is_null() => *release == "" || *release == 0 || *release == false,
        _ => live == release,
    }
}

/// Whether a value sets nothing.
pub fn is_unset(value: &Value) -> bool {
    value.is_null() || is_empty(value)
}
