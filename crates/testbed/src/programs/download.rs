//! Release files from a program's makers, checked against the SHA-256 sums that they publish.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;

use crate::image::sha256;
use crate::process::{Run, make_executable};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A bare executable or a gzipped tar archive.
pub(super) struct Download {
    pub url: String,
    /// The address of its sum: alone in a file, or on a line as `sha256sum` prints it.
    pub checksums: String,
}

impl Download {
    /// Puts those of `programs` that the download holds into `dir`.
    pub fn fetch(&self, programs: &[&str], dir: &Path) -> Result<()> {
        let Self { url, checksums } = self;
        let file = url.rsplit('/').next().unwrap_or(url);
        let sums = String::from_utf8(curl(checksums)?)?;
        let published = find_checksum(file, &sums)
            .with_context(|| format!("{checksums} has no checksum for {file}"))?;
        let content = curl(url)?;
        let actual = sha256(&content);
        ensure!(
            actual.eq_ignore_ascii_case(published),
            "{url} has the SHA-256 sum {actual}, but its maker published {published}"
        );

        fs::create_dir_all(dir)?;
        if !content.starts_with(&GZIP_MAGIC) {
            // Some makers add the platform, as in `runc.amd64` or `cosign-linux-amd64`.
            let program = programs.iter().find(|program| file.starts_with(**program));
            return install(content.as_slice(), &dir.join(program.unwrap_or(&file)));
        }
        for entry in tar::Archive::new(MultiGzDecoder::new(content.as_slice())).entries()? {
            let entry = entry?;
            let path = entry.path()?.into_owned();
            if let Some(program) = programs.iter().find(|program| path.ends_with(program))
                && entry.header().entry_type().is_file()
            {
                install(entry, &dir.join(program))?;
            }
        }
        Ok(())
    }
}

fn find_checksum<'a>(file: &str, sums: &'a str) -> Option<&'a str> {
    sums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let sum = words.next().filter(|sum| sum.len() == 64)?;
        let names_file = |name: &str| Path::new(name.trim_start_matches('*')).ends_with(file);
        words.next().is_none_or(names_file).then_some(sum)
    })
}

fn curl(url: &str) -> Result<Vec<u8>> {
    let file = tempfile::NamedTempFile::new()?;
    Command::new("curl")
        .args(["--fail", "--silent", "--show-error", "--location"])
        .args(["--proto-redir", "=https", "--connect-timeout", "30"])
        .arg("--output")
        .arg(file.path())
        .arg(url)
        .read()?;
    Ok(fs::read(file)?)
}

fn install(mut content: impl Read, path: &Path) -> Result<()> {
    io::copy(&mut content, &mut File::create(path)?)?;
    make_executable(path)
}
