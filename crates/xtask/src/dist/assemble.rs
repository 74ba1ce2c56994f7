//! Joins the parts: pushes one image for all architectures, and writes the files of the release.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testbed::image::sha256;
use testbed::process::Run;
use testbed::{Program, workspace_root};

use super::installers::{self, Download};
use super::part::{IMAGE_LAYOUT, MANIFEST};
use super::{Args, PLATFORMS, Platform, VERSION, sbom};

pub(super) fn run(args: &Args) -> Result<()> {
    let platforms: Vec<_> = PLATFORMS.into_iter().filter(|it| args.part(*it).is_dir()).collect();
    let linux: Vec<_> = platforms.iter().copied().filter(|it| it.os == "linux").collect();
    let first = linux
        .first()
        .context("there is no part for Linux, which the image needs; build one there")?;

    let mut files = BTreeMap::new();
    let mut downloads = Vec::new();
    for platform in platforms {
        check_image(args, platform)?;
        let (name, homepage) = (platform.archive(), args.homepage.trim_end_matches('/'));
        let content = read(&args.part(platform).join(&name))?;
        let url = format!("{homepage}/releases/download/v{VERSION}/{name}");
        downloads.push(Download { platform, url, sha256: sha256(&content) });
        files.insert(name, content);
    }
    files.extend([
        (MANIFEST.into(), read(&args.part(*first).join(MANIFEST))?),
        (format!("oplift-{VERSION}.tgz"), chart(&args.image)?),
        ("oplift.cdx.json".into(), sbom::cyclonedx()?.into()),
        ("krew.yaml".into(), installers::krew(&args.homepage, &downloads).into()),
        ("oplift.rb".into(), installers::homebrew(&args.homepage, &downloads)?.into()),
    ]);
    // Last, since a push cannot be taken back.
    files.insert("image.txt".into(), format!("{}\n", push_image(args, &linux)?).into());
    files.insert("SHA256SUMS".into(), checksums(&files)?.into());

    let directory = args.out.join("release");
    // A file of an earlier version would be published with this one.
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir_all(&directory)?;
    for (name, content) in files {
        fs::write(directory.join(&name), content)?;
        println!("{}", directory.join(name).display());
    }
    Ok(())
}

/// Each part's binary has its image as a default, and has printed that in its manifest.
fn check_image(args: &Args, platform: Platform) -> Result<()> {
    let (part, image) = (args.part(platform), args.tagged_image());
    let manifest = String::from_utf8(read(&part.join(MANIFEST))?)?;
    ensure!(
        manifest.split_whitespace().any(|word| word.trim_matches(['"', '\'']) == image),
        "{} was built for another --image; give the same one, or build it again",
        part.display()
    );
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Returns the index, by digest. crane runs in the user's own environment, to have their logins.
fn push_image(args: &Args, platforms: &[Platform]) -> Result<String> {
    let program = Program::Crane.path()?;
    let crane = || {
        let mut crane = Command::new(&program);
        crane.args(args.plain_http.then_some("--insecure"));
        crane
    };
    let mut index = crane();
    index.args(["index", "append", "--tag", &args.tagged_image()]);
    for platform in platforms {
        let tag = format!("{}-{}", args.tagged_image(), platform.arch);
        let pushed =
            crane().arg("push").arg(args.part(*platform).join(IMAGE_LAYOUT)).arg(tag).read()?;
        index.args(["--manifest", pushed.trim()]);
    }
    Ok(index.read()?.trim().into())
}

/// oplift's own chart, with this image as its default.
fn chart(repository: &str) -> Result<Vec<u8>> {
    const UNSET: &str = r#"repository: """#;
    let directory = tempfile::tempdir()?;
    let copy = directory.path().join("oplift");
    Command::new("cp").arg("-R").arg(workspace_root().join("deploy/chart")).arg(&copy).read()?;
    let values = fs::read_to_string(copy.join("values.yaml"))?;
    ensure!(values.contains(UNSET), "the chart's values have no {UNSET}");
    fs::write(
        copy.join("values.yaml"),
        values.replacen(UNSET, &format!("repository: {repository}"), 1),
    )?;
    let mut helm = Command::new(Program::Helm.path()?);
    helm.current_dir(&directory).env("KUBECONFIG", "/dev/null");
    helm.args(["package", "oplift", "--version", VERSION, "--app-version", VERSION]).read()?;
    read(&directory.path().join(format!("oplift-{VERSION}.tgz")))
}

/// As `sha256sum --check` reads them.
fn checksums(files: &BTreeMap<String, Vec<u8>>) -> Result<String> {
    let mut lines = String::new();
    for (name, content) in files {
        writeln!(lines, "{}  {name}", sha256(content))?;
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use testbed::Registry;
    use testbed::image::Image;

    use super::*;

    /// The parts are made up, since real ones need a static build on each platform.
    #[test]
    #[ignore = "needs a registry and Helm"]
    fn a_release_has_what_its_checksums_its_installers_and_its_chart_refer_to() -> Result<()> {
        let (registry, out) = (Registry::start()?, tempfile::tempdir()?);
        let args = Args {
            image: format!("{}/oplift", registry.host()),
            homepage: "https://forge.example/acme/oplift".into(),
            tag: None,
            only: None,
            out: out.path().into(),
            plain_http: true,
            profile: String::new(),
        };
        for platform in PLATFORMS {
            let part = args.part(platform);
            fs::create_dir_all(&part)?;
            fs::write(part.join(platform.archive()), platform.archive())?;
            fs::write(part.join(MANIFEST), args.tagged_image())?;
            Image::from_binary(&part.join(platform.archive()))?
                .for_architecture(platform.arch)
                .write_layout(&part.join(IMAGE_LAYOUT))?;
        }
        let last = args.part(PLATFORMS[3]).join(MANIFEST);
        fs::write(&last, format!("other.{}", args.tagged_image()))?;
        assert!(run(&args).is_err_and(|it| it.to_string().contains("another --image")));
        assert!(registry.run_crane(&["ls", &args.image]).is_err(), "it has pushed");
        fs::write(&last, args.tagged_image())?;
        run(&args)?;

        let release = out.path().join("release");
        let text = |name: &str| fs::read_to_string(release.join(name));
        let checked = Command::new("sha256sum")
            .current_dir(&release)
            .args(["--check", "SHA256SUMS"])
            .read()?;
        assert_eq!(checked.lines().count(), fs::read_dir(&release)?.count() - 1);
        for name in PLATFORMS.map(Platform::archive) {
            for installer in [text("krew.yaml")?, text("oplift.rb")?] {
                let (_, after) =
                    installer.split_once(&format!("/v{VERSION}/{name}")).context("no URL")?;
                assert!(installer.contains(&sha256(name.as_bytes())) && after.starts_with('"'));
            }
        }
        let index: serde_json::Value =
            serde_json::from_str(&registry.run_crane(&["manifest", text("image.txt")?.trim()])?)?;
        let manifests = index["manifests"].as_array().into_iter().flatten();
        let architectures: Vec<_> = manifests.map(|it| &it["platform"]["architecture"]).collect();
        assert_eq!(architectures, ["amd64", "arm64"]);
        let mut helm = Command::new(Program::Helm.path()?);
        helm.env("KUBECONFIG", "/dev/null").args(["template", "--kube-version=1.34.0"]);
        assert!(
            helm.arg(release.join(format!("oplift-{VERSION}.tgz")))
                .read()?
                .contains(&args.tagged_image())
        );
        assert!(
            fs::read_to_string(workspace_root().join("deploy/chart/Chart.yaml"))?
                .contains(&format!("\nversion: {VERSION}\n"))
        );
        let sbom = text("oplift.cdx.json")?;
        assert!(sbom.contains("pkg:cargo/rustls@") && !sbom.contains("pkg:cargo/insta@"));
        Ok(())
    }
}
