//! Unpacks an image's layers in order, reading each once.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read},
};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};
use tar::EntryType;

use crate::limits::{self, Size};

const WHITEOUT: &str = ".wh.";
/// Hides all that lower layers put in its directory.
const OPAQUE_WHITEOUT: &str = ".wh..wh..opq";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not an intact tar archive ({0}); build and push the image again")]
    Damaged(#[from] io::Error),
    #[error("the path {0:?} leaves the image")]
    Escapes(String),
    #[error("{0} is a link or a device; put a regular file there")]
    NotRegular(String),
    #[error("it is over the limit of {0}")]
    TooLarge(String),
}

/// Calls `take` on each file below `root` whose top-level name passes `wanted`, and returns the
/// results by path. `take` is also called on files that a later layer hides, and need not read to
/// the end.
pub fn unpack<T: Clone>(
    layers: impl IntoIterator<Item = impl Read>,
    root: &str,
    wanted: impl Fn(&str) -> bool,
    limit: Size,
    take: impl FnMut(&str, &mut dyn Read) -> io::Result<T>,
) -> Result<BTreeMap<String, T>, Error> {
    let root = normalized(root)?;
    let prefix = if root.is_empty() { root } else { root + "/" };
    let is_content = |path: &str| {
        let top = path.strip_prefix(&prefix).and_then(|rest| rest.split('/').next());
        top.is_some_and(|top| !top.is_empty() && wanted(top))
    };
    let mut merged = MergedLayers { files: BTreeMap::new(), take, limit, entries: 0, bytes: 0 };
    for layer in layers {
        merged.apply(layer, &is_content)?;
    }
    let files = merged.files.into_iter();
    Ok(files.map(|(path, (content, _))| (path[prefix.len()..].to_owned(), content)).collect())
}

/// A `take` function that returns the file's content.
pub fn whole(_path: &str, file: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    file.read_to_end(&mut content).map(|_| content)
}

struct MergedLayers<T, F> {
    /// Each file's value and size, by path.
    files: BTreeMap<String, (T, u64)>,
    take: F,
    limit: Size,
    entries: usize,
    bytes: u64,
}

impl<T: Clone, F: FnMut(&str, &mut dyn Read) -> io::Result<T>> MergedLayers<T, F> {
    fn apply(&mut self, layer: impl Read, is_content: &impl Fn(&str) -> bool) -> Result<(), Error> {
        // Headers can claim any length too, so the stream as a whole is bounded as well.
        let mut stream = decompressed(layer)?.take(self.limit.unpacked_bytes.saturating_mul(2));
        let applied = self.apply_entries(&mut stream, is_content);
        if stream.limit() == 0 {
            return Err(self.too_many_bytes());
        }
        applied
    }

    fn apply_entries(
        &mut self,
        stream: &mut impl Read,
        is_content: &impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        // Whiteouts hide lower layers only, so this layer's files join the tree at its end.
        let mut added = BTreeMap::new();
        let mut archive = tar::Archive::new(stream);
        for entry in archive.entries()? {
            let entry = entry?;
            self.count(1, entry.size())?;
            let path = normalized(&String::from_utf8_lossy(&entry.path_bytes()))?;
            let (directory, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            if name == OPAQUE_WHITEOUT {
                self.remove_below(directory);
                continue;
            } else if let Some(hidden) = name.strip_prefix(WHITEOUT) {
                self.files.remove(&format!("{directory}{hidden}"));
                self.remove_below(&format!("{directory}{hidden}/"));
                continue;
            }
            let content = match entry.header().entry_type() {
                EntryType::XGlobalHeader => continue,
                EntryType::Directory => {
                    self.files.remove(&path);
                    continue;
                }
                _ if !is_content(&path) => continue,
                EntryType::Regular | EntryType::Continuous => {
                    let size = entry.size();
                    let mut file = entry.take(size);
                    let content = (self.take)(&path, &mut file)?;
                    io::copy(&mut file, &mut io::sink())?;
                    if file.limit() > 0 {
                        return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
                    }
                    (content, size)
                }
                EntryType::Link => {
                    let target = normalized(&String::from_utf8_lossy(
                        &entry.link_name_bytes().unwrap_or_default(),
                    ))?;
                    let content = added.get(&target).or(self.files.get(&target));
                    let (content, size) =
                        content.cloned().ok_or_else(|| Error::NotRegular(path.clone()))?;
                    self.count(0, size)?;
                    (content, size)
                }
                _ => return Err(Error::NotRegular(path)),
            };
            added.insert(path, content);
        }
        // The checksum of a compressed stream comes after the archive's end.
        io::copy(archive.into_inner(), &mut io::sink())?;
        for (path, content) in added {
            self.remove_below(&format!("{path}/"));
            for (slash, _) in path.match_indices('/') {
                self.files.remove(&path[..slash]);
            }
            self.files.insert(path, content);
        }
        Ok(())
    }

    fn remove_below(&mut self, directory: &str) {
        let from = self.files.range(directory.to_owned()..).map(|(path, _)| path);
        let below: Vec<String> =
            from.take_while(|path| path.starts_with(directory)).cloned().collect();
        for path in below {
            self.files.remove(&path);
        }
    }

    fn count(&mut self, entries: usize, bytes: u64) -> Result<(), Error> {
        self.entries += entries;
        self.bytes = self.bytes.saturating_add(bytes);
        if self.entries > self.limit.files {
            return Err(Error::TooLarge(format!("{} files", self.limit.files)));
        } else if self.bytes > self.limit.unpacked_bytes {
            return Err(self.too_many_bytes());
        }
        Ok(())
    }

    fn too_many_bytes(&self) -> Error {
        Error::TooLarge(format!("{} unpacked", limits::in_mib(self.limit.unpacked_bytes)))
    }
}

/// A path from the image's root, with no empty or `.` parts.
fn normalized(path: &str) -> Result<String, Error> {
    const LONGEST_PATH: usize = 4096;
    let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if path.len() > LONGEST_PATH {
        Err(Error::TooLarge(format!("{LONGEST_PATH} bytes in a path")))
    } else if parts.contains(&"..") || (cfg!(windows) && path.contains(['\\', ':'])) {
        Err(Error::Escapes(path.into()))
    } else {
        Ok(parts.join("/"))
    }
}

/// Detects the compression from the first bytes, since media types are often wrong.
fn decompressed<'a>(layer: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut source = BufReader::with_capacity(1 << 16, layer);
    Ok(match source.fill_buf()? {
        [0x1F, 0x8B, ..] => Box::new(MultiGzDecoder::new(source)),
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
            Box::new(ZstdFrames { source, frame: FrameDecoder::new() })
        }
        _ => Box::new(source),
    })
}

/// Decodes every frame of a zstd stream, where ruzstd's own reader stops after the first.
struct ZstdFrames<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            let progress = if !self.frame.is_finished() {
                self.frame
                    .decode_blocks(&mut self.source, BlockDecodingStrategy::UptoBlocks(1))
                    .map(drop)
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.frame.reset(&mut self.source)
            };
            match progress {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => {
                    io::copy(&mut self.source.by_ref().take(length.into()), &mut io::sink())?;
                }
                other => other.map_err(io::Error::other)?,
            }
        }
        self.frame.read(buffer)
    }
}

#[cfg(test)]
mod tests;
