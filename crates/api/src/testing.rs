//! Fixtures for unit tests.

use proptest::test_runner::{Config, RngSeed};

use crate::{Mirror, version::Version};

pub fn mirrors(pairs: &[(&str, &str)]) -> Vec<Mirror> {
    pairs.iter().map(|(from, to)| Mirror { from: (*from).into(), to: (*to).into() }).collect()
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn v(text: &str) -> Version {
    text.parse().unwrap()
}
