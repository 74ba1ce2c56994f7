//! The cache and the makers' downloads, against releases published at `file://` addresses.

use std::thread;

use tempfile::{TempDir, tempdir};

use super::*;
use crate::image::{gzip, sha256};

const TOOL: &str = "oplift-test-tool";
const CONTENT: &[u8] = b"the program";

/// Publishes `content` as `file`, beside a checksum file that reads `checksums`.
fn publish(site: &TempDir, file: &str, content: &[u8], checksums: &str) -> Result<PackageSource> {
    let url = format!("file://{}/{file}", site.path().display());
    fs::write(site.path().join(file), content)?;
    fs::write(site.path().join(format!("{file}.sha256")), checksums)?;
    let checksums = format!("{url}.sha256");
    Ok(PackageSource::Maker(vec![Download { url, checksums }]))
}

fn package(sources: Vec<PackageSource>) -> ProgramPackage {
    ProgramPackage {
        name: "tool",
        version: "1.2.3",
        programs: &[TOOL],
        version_args: None,
        sources,
    }
}

#[test]
fn racing_callers_share_one_download_which_then_needs_no_source() -> Result<()> {
    let site = tempdir()?;
    let cache = tempdir()?;
    let package = package(vec![publish(&site, TOOL, CONTENT, &sha256(CONTENT))?]);
    let read = || fs::read(package.provide(TOOL, cache.path()).unwrap()).unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(read(), CONTENT));
        }
    });
    drop(site);
    assert_eq!(read(), CONTENT);
    Ok(())
}

#[test]
fn an_archive_is_verified_and_its_program_extracted() -> Result<()> {
    let site = tempdir()?;
    let cache = tempdir()?;
    let mut archive = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_ustar();
    header.set_size(CONTENT.len() as u64);
    archive.append_data(&mut header, format!("linux-amd64/{TOOL}"), CONTENT)?;
    let archive = gzip(&archive.into_inner()?)?;
    let other = sha256(b"other");
    let own = sha256(&archive);
    let checksums = format!("{other}  other-tool.tar.gz\n{own} *tool.tar.gz\n");

    let package = package(vec![publish(&site, "tool.tar.gz", &archive, &checksums)?]);
    assert_eq!(fs::read(package.provide(TOOL, cache.path())?)?, CONTENT);
    Ok(())
}

#[test]
fn a_wrong_or_missing_checksum_installs_nothing() -> Result<()> {
    let unrelated = format!("{}  another-file", sha256(CONTENT));
    for (checksums, complaint) in [
        (sha256(b"what the maker released"), "but its maker published"),
        (unrelated, "has no checksum for"),
    ] {
        let site = tempdir()?;
        let cache = tempdir()?;
        let package = package(vec![publish(&site, TOOL, CONTENT, &checksums)?]);
        let error = package.provide(TOOL, cache.path()).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
        let home = package.home(cache.path());
        assert!(!home.join("bin").exists() && !home.join("files").exists());
    }
    Ok(())
}

#[test]
fn a_failing_source_falls_back_to_the_next() -> Result<()> {
    let gone = tempdir()?;
    let site = tempdir()?;
    let cache = tempdir()?;
    let package = package(vec![
        publish(&gone, TOOL, CONTENT, &sha256(CONTENT))?,
        publish(&site, TOOL, CONTENT, &sha256(CONTENT))?,
    ]);
    drop(gone);
    assert_eq!(fs::read(package.provide(TOOL, cache.path())?)?, CONTENT);
    Ok(())
}

#[test]
fn an_installed_copy_must_be_of_the_pinned_minor_version() {
    let accepts = |answer: &'static [&'static str]| {
        let mut package = package(Vec::new());
        package.version_args = Some(answer);
        package.accepts(Path::new("echo"))
    };
    assert!(accepts(&["Tool v1.2.9"]));
    assert!(!accepts(&["Tool v1.20.3"]));
}

#[test]
fn the_containerfile_pins_the_helm_that_is_tested() {
    let pin = format!("ARG HELM_VERSION={}", Program::Helm.package().version);
    assert!(include_str!("../../../../deploy/Containerfile").lines().any(|line| line == pin));
}
