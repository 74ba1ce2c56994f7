//! Decides which requests fail. Requests are attributed to operators by their unique names.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;
use sha2::{Digest, Sha256};
use testbed::{
    BACKUP_PREFIX,
    proxy::{Fault, ProxiedRequest},
};

const CHART_PREFIX: &str = "oplift-chart-";
/// The share of requests that fail on their first attempt; the next constant is for retries.
const FIRST_ATTEMPT_FAILURE_PERCENT: usize = 10;
const RETRY_FAILURE_PERCENT: usize = 1;
/// The last is for writes only.
const API_FAULTS: [Fault; 9] = [
    Fault::Refuse(429),
    Fault::Refuse(500),
    Fault::Refuse(502),
    Fault::Refuse(503),
    Fault::Sever,
    Fault::LoseAnswer,
    Fault::Misreport(500),
    Fault::Misreport(504),
    Fault::Refuse(409),
];

/// A request with the operator's name masked, and the number of identical earlier requests.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MaskedRequest {
    pub what: String,
    pub repeat: usize,
}

#[derive(Default)]
pub enum Injection {
    #[default]
    None,
    /// After the given write, all further writes for that operator are dropped. To the operator
    /// this looks like a crash, so one real restart tests a different crash point for each operator.
    Crash(BTreeMap<String, MaskedRequest>),
    /// Pseudo-random faults. `hangs` adds a registry hang, which takes half a minute.
    RandomFaults { seed: String, hangs: bool },
}

#[derive(Default)]
pub struct FaultInjector {
    injection: Injection,
    /// The writes for each operator so far, without dry runs.
    pub writes: BTreeMap<String, Vec<MaskedRequest>>,
    pub injected: Vec<Fault>,
    pub injected_in_registry: Vec<Fault>,
    seen: BTreeMap<(String, String), usize>,
    /// The operator of each scratch CRD, by the CRD's random API group.
    scratch: BTreeMap<String, String>,
    /// The operator of each Secret of a chart, by its name. A request to delete it shows no more.
    chart_secrets: BTreeMap<String, String>,
}

impl MaskedRequest {
    /// The number of repeated status writes and checks depends on the number of reconciles. So does
    /// the patch that counts a repeated event.
    pub fn depends_on_timing(&self) -> bool {
        self.repeat > 0 || (self.what.starts_with("PATCH") && self.what.contains("/events/"))
    }
}

impl FaultInjector {
    pub fn new(
        packages: &[String],
        chart_secrets: BTreeMap<String, String>,
        injection: Injection,
    ) -> Self {
        let writes = packages.iter().map(|package| (package.clone(), Vec::new())).collect();
        Self { injection, writes, chart_secrets, ..Self::default() }
    }

    pub fn has_crashed_for(&self, package: &str) -> bool {
        let Injection::Crash(points) = &self.injection else {
            return false;
        };
        points.get(package).is_some_and(|point| self.writes[package].last() == Some(point))
    }

    pub fn on_api(&mut self, request: &ProxiedRequest) -> Option<Fault> {
        let (package, call) = self.identify(request);
        if self.has_crashed_for(&package) {
            // Other reads must still work. Failing the Subscription read ends its reconcile early.
            return (request.is_write() || call.what.contains("/subscriptions/"))
                .then_some(Fault::Sever);
        }
        if request.is_write()
            && let Some(writes) = self.writes.get_mut(&package)
        {
            writes.push(call.clone());
        }
        let Injection::RandomFaults { seed, .. } = &self.injection else {
            return self.has_crashed_for(&package).then_some(Fault::LoseAnswer);
        };
        let seeded_random =
            |bound| seeded_random(&format!("{seed} {package} {call:?} {bound}"), bound);
        let fault = if request.is_watch() {
            (seeded_random(3) == 0).then_some(Fault::ExpireWatch(Duration::from_secs(2)))
        } else {
            let kinds = API_FAULTS.len() - usize::from(!request.is_write());
            let chance = if call.repeat == 0 {
                FIRST_ATTEMPT_FAILURE_PERCENT
            } else {
                RETRY_FAILURE_PERCENT
            };
            (seeded_random(100) < chance).then(|| API_FAULTS[seeded_random(kinds)])
        };
        if let Some(fault) = fault {
            self.injected.push(fault);
        }
        fault
    }

    /// With random faults, the first few blob downloads each fail in a different way.
    pub fn on_registry(&mut self, request: &ProxiedRequest) -> Option<Fault> {
        let Injection::RandomFaults { hangs, .. } = self.injection else {
            return None;
        };
        if !request.uri.path().contains("/blobs/") {
            return None;
        }
        let mut faults = vec![Fault::BreakBody];
        if hangs {
            faults.push(Fault::Hang);
        }
        faults.extend([Fault::Refuse(503), Fault::ShortenBody]);
        let fault = faults.into_iter().find(|fault| !self.injected_in_registry.contains(fault))?;
        self.injected_in_registry.push(fault);
        Some(fault)
    }

    /// Returns the request's operator (empty if it has none) and its masked form.
    fn identify(&mut self, request: &ProxiedRequest) -> (String, MaskedRequest) {
        let mut path = request.uri.path().to_owned();
        let text = format!("{} {}", request.uri, String::from_utf8_lossy(&request.body));
        // A finding in the body can name other operators, so the first name counts.
        let mentions =
            self.writes.keys().filter_map(|package| Some((text.find(package)?, package)));
        let mut package = mentions.min().map(|(_, package)| package.clone());
        if let Some((group, owner)) = self.scratch.iter().find(|(group, _)| path.contains(*group)) {
            (path, package) = (path.replace(group, "scratch"), Some(owner.clone()));
        } else if text.contains(".scratch.oplift.dev")
            && let Ok(crd) = serde_json::from_slice::<Value>(&request.body)
        {
            self.scratch.extend(crd["spec"]["group"].as_str().map(Into::into).zip(package.clone()));
        }
        // A rendering's name is random.
        if let Some(at) = path.find(CHART_PREFIX) {
            package = package.or_else(|| self.chart_secrets.get(&path[at..]).cloned());
            path.replace_range(at.., "chart");
        }
        if let Some(package) = &package {
            path = path.replace(package, "*");
        }
        // A backup is named after its content.
        if let Some((start, end)) = path.split_once(BACKUP_PREFIX) {
            path = format!("{start}backup-{}", end.rsplit('-').next().unwrap());
        }
        let mode = match (request.is_write(), request.is_watch()) {
            (true, _) => "",
            (_, true) => "watch: ",
            _ => "ask: ",
        };
        let package = package.unwrap_or_default();
        let what = format!("{mode}{} {path}", request.method);
        let seen = self.seen.entry((package.clone(), what.clone())).or_default();
        *seen += 1;
        (package, MaskedRequest { what, repeat: *seen - 1 })
    }
}

/// A number below `bound` that depends only on the seed, not on the order of requests.
pub fn seeded_random(seed: &str, bound: usize) -> usize {
    let hash = Sha256::digest(seed);
    usize::from(u16::from_le_bytes([hash[0], hash[1]])) % bound
}
