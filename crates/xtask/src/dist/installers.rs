//! The manifests for krew and Homebrew.

use std::fmt::{self, Write};

use serde_json::json;

use super::{Platform, VERSION};

const SUMMARY: &str = "Install, check and upgrade Kubernetes operators";

pub(super) struct Download {
    pub platform: Platform,
    pub url: String,
    pub sha256: String,
}

/// krew links the binary as `kubectl-oplift`. It reads JSON as YAML.
pub(super) fn krew(homepage: &str, downloads: &[Download]) -> String {
    let platform = |Download { platform, url, sha256 }: &Download| {
        let selector = json!({"matchLabels": {"os": platform.os, "arch": platform.arch}});
        json!({"selector": selector, "uri": url, "sha256": sha256, "bin": "oplift"})
    };
    let plugin = json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "oplift"},
        "spec": {
            "version": format!("v{VERSION}"),
            "homepage": homepage,
            "shortDescription": SUMMARY,
            "caveats": "Charts need helm on your PATH.",
            "platforms": downloads.iter().map(platform).collect::<Vec<_>>(),
        },
    });
    format!("{plugin:#}\n")
}

pub(super) fn homebrew(homepage: &str, downloads: &[Download]) -> Result<String, fmt::Error> {
    let mut sources = String::new();
    for Download { platform, url, sha256 } in downloads {
        let os = if platform.os == "darwin" { "mac" } else { "linux" };
        let arch = if platform.arch == "arm64" { "arm" } else { "intel" };
        writeln!(sources, "  if OS.{os}? && Hardware::CPU.{arch}?")?;
        writeln!(sources, "    url \"{url}\"\n    sha256 \"{sha256}\"\n  end")?;
    }
    Ok(format!(
        r##"class Oplift < Formula
  desc "{SUMMARY}"
  homepage "{homepage}"
  version "{VERSION}"
  license "Apache-2.0"

{sources}
  depends_on "helm"

  def install
    bin.install "oplift"
    bin.install_symlink "oplift" => "kubectl-oplift"
    bash_completion.install "completions/oplift.bash" => "oplift"
    fish_completion.install "completions/oplift.fish"
    zsh_completion.install "completions/_oplift"
  end

  test do
    assert_match version.to_s, shell_output("#{{bin}}/oplift --version")
  end
end
"##
    ))
}
