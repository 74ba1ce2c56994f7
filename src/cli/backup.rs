//! Saving objects to a file before they are deleted or changed.

use std::{
    collections::BTreeSet,
    fmt::Display,
    fs::File,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use oplift_api::{ObjectId, text};
use oplift_core::backup::{self, SavedObject};

use super::console;
use crate::{client::Client, engine};

/// The change that a file is written for.
#[derive(Clone, Copy)]
pub enum BackupCause {
    Uninstall,
    /// Of oplift itself.
    Removal,
    CrdUpgrade,
}

impl BackupCause {
    /// What follows the file's name in the message.
    fn advice(self, file: impl Display) -> String {
        match self {
            Self::Uninstall => format!(
                ", without the contents of any volume. To restore: install the operator again, then `oplift restore -f {file}`"
            ),
            Self::Removal => {
                format!(". To restore: run `oplift setup`, then `kubectl apply -f {file}`")
            }
            Self::CrdUpgrade => format!(
                ". To get an erased value back: apply a CRD that has its field, then `oplift restore -f {file}`"
            ),
        }
    }
}

/// Whether the file of an interrupted run has each of these objects, with the spec that it has now.
pub async fn is_written(
    client: &Client,
    ids: &BTreeSet<ObjectId>,
    path: Option<&Path>,
) -> Result<bool> {
    let content = path.filter(|it| it.is_file()).and_then(|it| std::fs::read(it).ok());
    let Some(Ok(saved)) = content.as_deref().map(backup::read) else { return Ok(false) };
    let bodies = engine::backup::existing(client, ids).await?;
    Ok(bodies.into_iter().map(SavedObject::from_live).all(|live| {
        saved.iter().any(|it| it.id == live.id && it.body["spec"] == live.body["spec"])
    }))
}

/// Writes those of these objects that exist to a new file, and returns once it is on the disk.
pub async fn write(
    client: &Client,
    ids: &BTreeSet<ObjectId>,
    name: &str,
    path: Option<PathBuf>,
    before: BackupCause,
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
    let done = if matches!(before, BackupCause::CrdUpgrade) { "changed" } else { "deleted" };
    write().with_context(|| format!("nothing was {done}, as the resources cannot be saved to {file}; name a new file with --backup"))?;
    console::say(format_args!(
        "Saved {} to {file}{}",
        text::count(resources.len(), "resource"),
        before.advice(&file)
    ));
    Ok(())
}
