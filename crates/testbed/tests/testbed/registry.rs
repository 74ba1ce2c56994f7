use std::fs;
use std::net::TcpStream;

use anyhow::{Context, Result};
use serde_json::Value;
use testbed::Registry;
use testbed::image::Image;
use testbed::process::Run;

#[test]
#[ignore = "needs cluster programs"]
fn content_survives_an_outage_and_can_be_damaged() -> Result<()> {
    let registry = Registry::start()?;
    let crane = |args: &[&str]| registry.command("crane").args(args).read();
    let program = registry.dir().join("program");
    fs::write(&program, "content")?;
    let image = Image::from_binary(&program)?;
    let pinned = registry.push(&image, "some/image:1")?;
    assert!(pinned.ends_with(&image.write_layout(&registry.dir().join("layout"))?));

    registry.stop()?;
    assert!(TcpStream::connect(registry.host()).is_err());
    registry.resume()?;
    crane(&["validate", "--remote", &pinned])?;

    let manifest: Value = serde_json::from_str(&crane(&["manifest", &pinned])?)?;
    let layer = manifest["layers"][0]["digest"].as_str();
    fs::write(registry.blob_path(layer.context("no layer")?), "damaged")?;
    assert!(crane(&["validate", "--remote", &pinned]).is_err());
    Ok(())
}
