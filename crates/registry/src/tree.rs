//! Reads a catalog's files from the layers of its image.

use std::collections::{BTreeMap, BTreeSet};

use oplift_format::catalog::tree::{FileIds, FileSink, Rules, Tree, is_ignore_file};

use crate::{Error, Layers};

/// Any later layer may change what is ignored, so every file is handed in.
impl Tree for Layers {
    type Error = Error;

    fn read(&self, intake: &mut FileSink) -> Result<FileIds, Error> {
        // By the file's number in the order of the layers.
        let mut texts = BTreeMap::new();
        let mut numbers = 0..;
        let files = self.unpack(|path, file| {
            let number = numbers.next();
            if !is_ignore_file(path) {
                return Ok((number, intake(file)?));
            }
            let text = texts.entry(number).or_insert_with(Vec::new);
            file.read_to_end(text)?;
            Ok((number, intake(&mut text.as_slice())?))
        })?;
        let ignore_files = || files.iter().filter(|(path, _)| is_ignore_file(path));
        // One that is a hard link may have gone by under another name, and takes a second pass.
        let mut missed: BTreeSet<_> = ignore_files().map(|(_, (number, _))| *number).collect();
        missed.retain(|number| !texts.contains_key(number));
        if !missed.is_empty() {
            let mut numbers = 0..;
            self.unpack(|_, file| match missed.take(&numbers.next()) {
                Some(number) => file.read_to_end(texts.entry(number).or_default()),
                None => Ok(0),
            })?;
        }
        let texts = ignore_files().map(|(path, (number, _))| (path.clone(), texts[number].clone()));
        let rules = Rules::among(&texts.collect());
        let content = files.into_iter().filter(|(path, _)| rules.admit(path));
        Ok(content.map(|(path, (_, ticket))| (path, ticket)).collect())
    }
}
