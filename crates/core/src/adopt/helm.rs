//! Chooses the Helm release to adopt, and checks that a Subscription asks for what it has.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    ObjectId, Subscription, json::Edit, kinds, labels::label, text, version::Version,
};
use oplift_format::{
    bundle::system_namespace,
    catalog::{BundleEntry, Package},
    chart::{Manifest, Record, Values, hook::HOOK},
    object::Live,
};
use serde_json::Value;

use super::{AdoptionError, gitops};

/// Deeper keys are more likely to be a user's own words.
const KEY_LEVELS_SHOWN: usize = 2;

/// What is known of a release without keeping its manifest in memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HelmRelease {
    pub name: String,
    pub namespace: String,
    /// `None` if the newest record cannot be read.
    pub chart: Option<String>,
    pub newest: ObjectId,
    status: String,
    /// The last revision that was deployed, or else the newest.
    rollback_revision: u32,
}

/// What the user of the command line has said about the release.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReleaseQuery<'a> {
    /// The chart's or the release's.
    pub name: &'a str,
    pub chart: Option<&'a str>,
    pub release_name: Option<&'a str>,
    pub namespace: Option<&'a str>,
}

impl HelmRelease {
    /// `records` are those of one release, and `content` is that of the newest.
    pub fn new(records: &Live, content: Option<&Record>) -> Option<Self> {
        let (id, live) = newest(records)?;
        let deployed = records.values().filter(|it| status(it) == "deployed").map(revision).max();
        Some(Self {
            name: label(live, "name")?.into(),
            namespace: content.map(|it| it.namespace.clone()).or_else(|| id.namespace.clone())?,
            chart: content.map(|it| it.chart().into()),
            newest: id.clone(),
            status: status(live).into(),
            rollback_revision: deployed.unwrap_or_else(|| revision(live)),
        })
    }

    /// Only then does the record say what is in the cluster.
    pub fn check_deployed(&self) -> Result<(), AdoptionError> {
        if self.status == "deployed" {
            return Ok(());
        }
        Err(AdoptionError::NotDeployed {
            release: self.to_string(),
            status: self.status.clone(),
            command: self.command("rollback") + &format!(" {}", self.rollback_revision),
        })
    }

    /// An adoption must not change the values, and the record is the last place that has them.
    pub fn check_values(&self, recorded: &Values, wanted: &Values) -> Result<(), AdoptionError> {
        let [recorded, wanted] = [recorded, wanted].map(|it| Value::Object(it.tree.clone()));
        let keys = differing_keys(&recorded, &wanted, KEY_LEVELS_SHOWN);
        if keys.is_empty() {
            return Ok(());
        }
        let command = self.command("get values") + " -o yaml";
        Err(AdoptionError::OtherValues { release: self.to_string(), keys, command })
    }

    pub fn unreadable(&self) -> AdoptionError {
        AdoptionError::UnreadableRecord { record: self.newest.clone().into() }
    }

    fn command(&self, verb: &str) -> String {
        format!(
            "helm {verb} -n {} {}",
            self.newest.namespace.as_deref().unwrap_or_default(),
            self.name
        )
    }

    fn is_of(&self, chart: &str) -> bool {
        self.chart.as_deref() == Some(chart)
    }

    fn other_chart_error(&self, wanted: &str) -> AdoptionError {
        match self.chart.clone() {
            Some(chart) => AdoptionError::OtherChart {
                release: self.to_string(),
                chart,
                wanted: wanted.into(),
            },
            None => self.unreadable(),
        }
    }
}

impl fmt::Display for HelmRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Sorts records into those of each release.
pub fn by_release(records: Live) -> impl Iterator<Item = Live> {
    let mut releases: BTreeMap<_, Live> = BTreeMap::new();
    for (id, live) in records {
        let key = (id.namespace.clone(), label(&live, "name").map(String::from));
        releases.entry(key).or_default().insert(id, live);
    }
    releases.into_values()
}

pub fn newest(records: &Live) -> Option<(&ObjectId, &ObjectMeta)> {
    records.iter().max_by_key(|(_, live)| revision(live))
}

/// The record that an upgrade starts from: the last one that was deployed, or else the newest.
pub fn current(records: &Live) -> Option<&ObjectId> {
    Some(records.iter().max_by_key(|(_, it)| (status(it) == "deployed", revision(it)))?.0)
}

/// False for the history that `helm uninstall --keep-history` leaves.
pub fn is_installed(records: &Live) -> bool {
    newest(records).is_some_and(|(_, live)| status(live) != "uninstalled")
}

/// The release that a Subscription stands for. Any other release of its chart is refused, since
/// the operator would be installed a second time.
pub fn for_subscription<'a>(
    subscription: &Subscription,
    releases: &'a [HelmRelease],
) -> Result<Option<&'a HelmRelease>, AdoptionError> {
    let (package, namespace) = (subscription.package(), subscription.spec.namespace.as_ref());
    let named = releases.iter().filter(|it| {
        it.name == subscription.release_name() && namespace.is_none_or(|name| *name == it.namespace)
    });
    if let [only] = named.clone().filter(|it| it.is_of(package)).collect::<Vec<_>>()[..] {
        return Ok(Some(only));
    }
    let of_chart: Vec<&HelmRelease> = releases.iter().filter(|it| it.is_of(package)).collect();
    if let Some(first) = of_chart.first() {
        return Err(AdoptionError::OtherRelease {
            releases: text::some_of(&of_chart),
            name: first.name.clone(),
            namespace: first.namespace.clone(),
        });
    }
    let home = namespace.cloned().unwrap_or_else(|| system_namespace(package));
    let in_its_place = named.into_iter().find(|it| it.namespace == home);
    in_its_place.map_or(Ok(None), |it| Err(it.other_chart_error(package)))
}

impl ReleaseQuery<'_> {
    pub fn among(self, releases: &[HelmRelease]) -> Result<Option<&HelmRelease>, AdoptionError> {
        let allowed = releases.iter().filter(|it| {
            self.release_name.is_none_or(|name| name == it.name)
                && self.namespace.is_none_or(|name| name == it.namespace)
        });
        let is_named = |it: &&HelmRelease| {
            let is_charts_name = self.chart == Some(self.name) || it.is_of(self.name);
            self.release_name.is_some() || (it.name == self.name && !is_charts_name)
        };
        let chart = self.chart.unwrap_or(self.name);
        let mut found: Vec<&HelmRelease> = allowed.clone().filter(is_named).collect();
        if found.is_empty() || (self.chart.is_none() && self.release_name.is_none()) {
            found.extend(allowed.filter(|it| it.is_of(chart)));
        }
        if self.chart.is_some() && found.iter().any(|it| it.is_of(chart)) {
            found.retain(|it| it.is_of(chart));
        }
        match found[..] {
            [] => Ok(None),
            [only] if only.chart.is_none() || (self.chart.is_some() && !only.is_of(chart)) => {
                Err(only.other_chart_error(chart))
            }
            [only] => Ok(Some(only)),
            _ => Err(AdoptionError::SeveralReleases { releases: text::some_of(found) }),
        }
    }
}

/// The chart of the version that runs. Flux adds a digest to it as build metadata. The Catalog's name
/// is empty for an uploaded chart.
pub fn entry_for<'a>(
    version: &Version,
    catalog: &str,
    package: &'a Package,
) -> Result<&'a BundleEntry, AdoptionError> {
    let alike = package.bundles.values().filter(|it| it.version.cmp_precedence(version).is_eq());
    alike.max_by_key(|it| it.version == *version).ok_or_else(|| AdoptionError::UnlistedChart {
        chart: format!("{} {version}", package.name),
        cause: match package.bundles.values().next() {
            Some(given) if catalog.is_empty() => {
                format!("the chart that was given is {}", given.version)
            }
            _ => format!("Catalog {catalog} lacks that version"),
        },
    })
}

/// What Helm has applied, so that random values stay, with the `crds/` of a `rendered` chart.
pub fn manifests(mut recorded: Vec<Manifest>, rendered: &[Manifest]) -> Vec<Manifest> {
    for manifest in &mut recorded {
        for key in gitops::HELM_RELEASE_LABELS {
            manifest.object.unset(&["metadata", "labels", key]);
        }
        if manifest.object["metadata"]["labels"].as_object().is_some_and(serde_json::Map::is_empty)
        {
            manifest.object.unset(&["metadata", "labels"]);
        }
    }
    let crds = rendered.iter().filter(|it| it.is_untemplated()).cloned();
    crds.chain(recorded).collect()
}

/// Gives an object the form that it has among the `rendered` ones, or drops it if it has none. False
/// if it is not among the `manifests`.
pub fn replace(manifests: &mut Vec<Manifest>, id: &ObjectId, rendered: &[Manifest]) -> bool {
    let is_it = |manifest: &Manifest| ObjectId::from_body(&manifest.object) == *id;
    let is_recorded = manifests.extract_if(.., |it| is_it(it)).count() > 0;
    manifests.extend(rendered.iter().filter(|it| is_recorded && is_it(it)).cloned());
    is_recorded
}

/// The objects of a revision. Those that name no namespace are in the release's, unless they are
/// cluster-scoped.
pub fn contents(record: &Record) -> BTreeSet<ObjectId> {
    let manifests = record.manifests(0).unwrap_or_default().into_iter();
    let objects = manifests.filter(|it| it.object["metadata"]["annotations"][HOOK].is_null());
    let placed = |manifest: Manifest| {
        let mut id = ObjectId::from_body(&manifest.object);
        id.namespace = if kinds::is_cluster_scoped(id.group(), &id.kind) {
            None
        } else {
            id.namespace.or_else(|| Some(record.namespace.clone()))
        };
        id
    };
    objects.map(placed).collect()
}

pub fn revision(record: &ObjectMeta) -> u32 {
    label(record, "version").and_then(|number| number.parse().ok()).unwrap_or_default()
}

pub fn status(record: &ObjectMeta) -> &str {
    label(record, "status").unwrap_or("unknown")
}

/// The paths at which two maps differ, cut off after some levels. An empty map sets nothing.
fn differing_keys(first: &Value, second: &Value, levels: usize) -> Vec<String> {
    let maps = [first, second].map(Value::as_object);
    let keys: BTreeSet<&String> = maps.into_iter().flatten().flat_map(|it| it.keys()).collect();
    let mut paths = Vec::new();
    for key in keys {
        let pair = [first, second].map(|it| it.get(key));
        if pair.iter().flatten().all(|it| it.is_object()) {
            let below = differing_keys(&first[key], &second[key], levels.saturating_sub(1));
            if levels > 1 {
                paths.extend(below.iter().map(|path| format!("{key}.{path}")));
            } else if !below.is_empty() {
                paths.push(key.clone());
            }
        } else if !matches!(pair, [Some(first), Some(second)] if is_same(first, second)) {
            paths.push(key.clone());
        }
    }
    paths
}

/// Helm records 1.0 as 1.
fn is_same(first: &Value, second: &Value) -> bool {
    match (first, second) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && differing_keys(first, second, 1).is_empty()
        }
        _ => first == second,
    }
}

#[cfg(test)]
mod tests {
    use oplift_api::json;
    use oplift_format::testing::yaml;

    use super::*;

    /// From `namespace/name:chart` for each.
    fn releases(list: &str) -> Vec<HelmRelease> {
        let release = |word: &str| {
            let [namespace, name, chart] = word.split(['/', ':']).collect::<Vec<_>>()[..] else {
                panic!("{word}")
            };
            HelmRelease {
                name: name.into(),
                namespace: namespace.into(),
                chart: Some(chart.into()),
                newest: ObjectId::new(kinds::SECRET, Some(namespace), name),
                status: "deployed".into(),
                rollback_revision: 1,
            }
        };
        list.split_whitespace().map(release).collect()
    }

    fn outcome(found: Result<Option<&HelmRelease>, AdoptionError>) -> String {
        found.map_or_else(|it| it.to_string(), |it| it.map_or("none".into(), |it| format!("={it}")))
    }

    #[test]
    fn a_subscription_adopts_only_the_release_that_it_names() {
        for (spec, list, expected) in [
            ("{}", "a/db:db b/db:other", "=a/db"),
            ("{releaseName: r}", "a/r:db a/db:db", "=a/r"),
            ("{namespace: b}", "a/db:db b/db:db", "=b/db"),
            ("{}", "a/db:db b/db:db", "spec.releaseName: db and spec.namespace: a"),
            ("{}", "a/r:db", "spec.releaseName: r and spec.namespace: a"),
            ("{namespace: b}", "a/db:db", "spec.namespace: a"),
            ("{}", "a/db:other", "none"),
            ("{}", "db-system/db:other", "is of the chart other"),
        ] {
            let subscription = Subscription::new("db", json::typed(yaml(spec)).unwrap());
            let found = outcome(for_subscription(&subscription, &releases(list)));
            assert!(found.contains(expected), "{spec} {list}: {found}");
        }
    }

    #[test]
    fn a_name_on_the_command_line_is_the_charts_or_the_releases() {
        let named = |name| ReleaseQuery { name, ..ReleaseQuery::default() };
        for (query, list, expected) in [
            (named("db"), "a/r:db a/x:y", "=a/r"),
            (named("r"), "a/r:db a/s:db", "=a/r"),
            (named("db"), "a/r:db b/db:db", "a/r, b/db"),
            (named("db"), "a/r:db b/db:other", "b/db, a/r"),
            (named("x"), "a/r:db", "none"),
            (ReleaseQuery { namespace: Some("b"), ..named("db") }, "a/r:db b/r:db", "=b/r"),
            (ReleaseQuery { release_name: Some("s"), ..named("mine") }, "a/r:db a/s:db", "=a/s"),
            (ReleaseQuery { chart: Some("db"), ..named("mine") }, "a/r:db", "=a/r"),
            (ReleaseQuery { chart: Some("db"), ..named("db") }, "a/r:db b/db:other", "=a/r"),
            (ReleaseQuery { chart: Some("db"), ..named("r") }, "a/r:db b/r:y a/s:db", "=a/r"),
            (
                ReleaseQuery { chart: Some("db"), ..named("r") },
                "a/r:other",
                "is of the chart other",
            ),
        ] {
            let found = outcome(query.among(&releases(list)));
            assert!(found.contains(expected), "{query:?} {list}: {found}");
        }
    }

    #[test]
    fn other_values_are_refused_by_their_keys_alone() {
        let recorded = "{a: {b: {c: secret}, d: [1.0]}, e: null, f: {}}";
        for (wanted, expected) in [
            ("{a: {b: {c: secret}, d: [1]}, e: null, g: {h: {}}}", None),
            ("{}", Some("in a.b, a.d, e;")),
            ("{a: {b: {c: other}, d: [1]}, e: null, f: 1}", Some("in a.b, f;")),
        ] {
            let [recorded, wanted] =
                [recorded, wanted].map(|it| Values::parse(it.as_bytes()).unwrap());
            let refusal = releases("a/r:db")[0].check_values(&recorded, &wanted).err();
            let message = refusal.map(|it| it.to_string()).unwrap_or_default();
            assert!(expected.map_or(message.is_empty(), |it| message.contains(it)), "{message}");
            assert!(!message.contains("secret"));
        }
    }

    #[test]
    fn a_release_that_is_not_deployed_has_to_go_back_first() {
        let records = |statuses: &str| -> Live {
            let record = |(at, status): (usize, &str)| {
                let labels =
                    format!("labels: {{name: r, version: '{}', status: {status}}}", at + 9);
                (
                    ObjectId::new(kinds::SECRET, Some("a"), &at.to_string()),
                    json::typed(yaml(&labels)).unwrap(),
                )
            };
            statuses.split(' ').enumerate().map(record).collect()
        };
        let check = |statuses| HelmRelease::new(&records(statuses), None).unwrap().check_deployed();
        assert_eq!(check("failed deployed"), Ok(()));
        for statuses in ["deployed failed pending-upgrade", "pending-install"] {
            assert!(check(statuses).unwrap_err().to_string().contains("`helm rollback -n a r 9`"));
        }
        assert!(!is_installed(&records("superseded uninstalled")));
    }
}
