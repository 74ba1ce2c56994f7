//! Saving custom resources before they are deleted.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use oplift_api::text;
use oplift_format::{document, object::Crd};

use super::console;
use crate::{client::Client, engine::read::resources};

/// Writes every resource of these CRDs to a new file, and returns once it is on the disk.
pub async fn save(
    client: &Client,
    crds: &[Crd],
    subscription: &str,
    path: Option<PathBuf>,
) -> Result<()> {
    let path = path.unwrap_or_else(|| {
        format!("{subscription}-{}.yaml", Timestamp::now().strftime("%Y%m%dT%H%M%SZ")).into()
    });
    let mut resources = Vec::new();
    for crd in crds {
        resources.extend(resources::restorable(client, crd).await?);
    }
    let write = || {
        let mut options = File::options();
        // Resources can hold passwords.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = BufWriter::new(options.write(true).create_new(true).open(&path)?);
        file.write_all(document::to_yaml_stream(&resources).as_bytes())?;
        file.into_inner()?.sync_all()
    };
    let file = path.display();
    write().with_context(|| format!("nothing was deleted, as the resources cannot be saved to {file}; name a new file with --backup"))?;
    console::say(format_args!(
        "Saved {} to {file}, without the contents of any volume. To restore: install the operator again, then `kubectl apply -f {file}`",
        text::count(resources.len(), "resource")
    ));
    Ok(())
}
