//! Reads a catalog's files from the layers of its image.

use std::collections::{BTreeMap, BTreeSet};

use oplift_format::catalog::tree::{FileIds, FileSink, IgnoreRules, Tree, is_ignore_file};

use crate::{Error, Layers};

/// Every file goes to the sink, because a later layer may change which files are ignored.
impl Tree for Layers {
    type Error = Error;

    fn read(&self, sink: &mut FileSink) -> Result<FileIds, Error> {
        // The contents of ignore files, keyed by the file's position in the layers.
        let mut texts = BTreeMap::new();
        let mut numbers = 0..;
        let files = self.unpack(|path, file| {
            let number = numbers.next();
            if !is_ignore_file(path) {
                return Ok((number, sink(file)?));
            }
            let text = texts.entry(number).or_insert_with(Vec::new);
            file.read_to_end(text)?;
            Ok((number, sink(&mut text.as_slice())?))
        })?;
        let ignore_files = || files.iter().filter(|(path, _)| is_ignore_file(path));
        // An ignore file that is a hard link may have been read under another name. Read those
        // again.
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
        let rules = IgnoreRules::among(&texts.collect());
        let content = files.into_iter().filter(|(path, _)| rules.includes(path));
        Ok(content.map(|(path, (_, id))| (path, id)).collect())
    }
}
