//! Any bytes are either refused as layers, or give safe paths within the limits.

#![no_main]

use oplift_format::{layers, limits};

const LIMIT: limits::Size =
    limits::Size { download_bytes: 1 << 16, unpacked_bytes: 1 << 16, files: 64 };

libfuzzer_sys::fuzz_target!(|layer: &[u8]| {
    // Twice, so that whiteouts and links meet a lower layer.
    if let Ok(files) = layers::unpack([layer, layer], "", |_| true, LIMIT, layers::whole) {
        assert!(files.values().map(Vec::len).sum::<usize>() as u64 <= LIMIT.unpacked_bytes);
        let mut parts = files.keys().flat_map(|path| path.split('/'));
        assert!(parts.all(|part| !matches!(part, "" | "." | "..")));
    }
});
