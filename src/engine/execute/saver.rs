//! Writes the backups of one run, and remembers them for the events.

use std::{collections::BTreeSet, sync::Mutex};

use oplift_api::ObjectId;
use oplift_format::sync::lock;
use serde_json::Value;

use crate::{
    client::Error,
    engine::backup::{self, Backups, Saved},
};

pub struct Saver<'a> {
    backups: Backups<'a>,
    saved: Mutex<Vec<Saved>>,
}

impl<'a> Saver<'a> {
    pub fn new(backups: Backups<'a>) -> Self {
        Self { backups, saved: Mutex::default() }
    }

    pub async fn save(&self, ids: &BTreeSet<ObjectId>) -> Result<(), Error> {
        let saved = self.backups.save(&backup::as_stored(self.backups.client, ids).await?).await?;
        lock(&self.saved).extend(saved);
        Ok(())
    }

    pub async fn save_bodies(&self, bodies: Vec<Value>) -> Result<(), Error> {
        let saved = self.backups.save_bodies(bodies).await?;
        lock(&self.saved).extend(saved);
        Ok(())
    }

    pub fn take(&self) -> Vec<Saved> {
        std::mem::take(&mut lock(&self.saved))
    }
}
