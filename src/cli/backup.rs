//! Saving objects to a file before an uninstall deletes them.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use oplift_api::{ObjectId, text};
use oplift_core::backup::{self, SavedObject};

use super::console;
use crate::{client::Client, engine};

/// Saves an operator's resources.
pub async fn save(
    client: &Client,
    ids: &BTreeSet<ObjectId>,
    subscription: &str,
    path: Option<PathBuf>,
) -> Result<()> {
    write(client, ids, subscription, path, |file| {
        format!("To restore: install the operator again, then `oplift restore -f {file}`")
    })
    .await
}

/// Writes those of these objects that exist to a new file, and returns once it is on the disk.
pub async fn write(
    client: &Client,
    ids: &BTreeSet<ObjectId>,
    name: &str,
    path: Option<PathBuf>,
    advice: impl FnOnce(&str) -> String,
) -> Result<()> {
    let path = path.unwrap_or_else(|| {
        format!("{name}-{}.yaml", Timestamp::now().strftime("%Y%m%dT%H%M%SZ")).into()
    });
    let ids = engine::backup::as_stored(client, ids).await?;
    let bodies = engine::backup::existing(client, &ids).await?;
    let resources: Vec<SavedObject> = bodies.into_iter().map(SavedObject::from_live).collect();
    let write = || {
        let mut options = File::options();
        // Resources can hold passwords.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = BufWriter::new(options.write(true).create_new(true).open(&path)?);
        file.write_all(backup::write(&resources).as_bytes())?;
        file.into_inner()?.sync_all()
    };
    let file = path.display();
    write().with_context(|| format!("nothing was changed, as the resources cannot be saved to {file}; name a new file with --backup"))?;
    console::say(format_args!(
        "Saved {} to {file}, without the contents of any volume. {}",
        text::count(resources.len(), "resource"),
        advice(&file.to_string())
    ));
    Ok(())
}
