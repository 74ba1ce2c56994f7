//! Measures `oplift plan` for an upgrade of CloudNativePG.

use anyhow::Result;
use serde_json::json;
use testbed::process::Run;

use super::large::corpus;
use super::{BenchEnv, stored_resources};

const FROM: &str = "1.29.1";
const TO: &str = "1.30.0";

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    for version in [FROM, TO] {
        env.oplift(&format!("bundle build --package cnpg --version {version} --out {version}"))
            .arg(corpus().join(format!("releases/cnpg-{version}.yaml")))
            .read()?;
        env.oplift(&format!("bundle push {version} $R/cnpg:{version} --plain-http")).read()?;
    }
    env.apply("Catalog", "main", &json!({"repositories": ["$R/cnpg"], "plainHTTP": true}))?;
    env.oplift(&format!("install cnpg --version {FROM}")).read()?;
    stored_resources::time(&env.cluster, &mut env.oplift(&format!("plan cnpg --to {TO}")))
}
