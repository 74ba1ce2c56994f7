//! Limits on input size. Each is far above the largest published bundle or catalog; see
//! `docs/reference/limits.md`.

const MIB: u64 = 1 << 20;

/// An image manifest, an image configuration, or one page of a tag list.
pub const REGISTRY_DOCUMENT_BYTES: u64 = 4 * MIB;
/// A file that is restored.
pub const BACKUP_BYTES: u64 = 2048 * MIB;
/// The `index.yaml` of a chart repository.
pub const CHART_INDEX_BYTES: u64 = 128 * MIB;
/// The versions that are taken from it, of all charts together.
pub const CHART_VERSIONS: usize = 250_000;
pub const TAGS: usize = 100_000;
pub const LAYERS: usize = 128;
/// Manifests below one image index, at any depth.
pub const MANIFESTS: usize = 1000;
/// The index file of a mirror on disk.
pub const LAYOUT_INDEX_BYTES: u64 = 256 * MIB;
/// Referrers of one image.
pub const REFERRERS: usize = 1000;
/// Signatures tried in each of cosign's layouts.
pub const SIGNATURES: usize = 100;
/// Levels of a YAML or JSON document. The API server stores 10,000, and a list adds two.
pub const DEPTH: usize = 10_002;
pub const YAML_ALIASES: usize = 10_000;
/// The memory that aliases may add to all the documents of a bundle, a catalog or a lone file.
pub const YAML_ALIAS_BYTES: u64 = 32 * MIB;
/// Nodes in one YAML document, counting those that aliases repeat.
pub const YAML_NODES: usize = 2_000_000;

/// Enough stack to copy, compare or write a value of the maximum depth, even in a debug build. Only
/// the part that is used takes memory.
pub const STACK_BYTES: usize = 64 << 20;

/// How large a bundle or a catalog may be.
#[derive(Debug, Clone, Copy)]
pub struct Size {
    /// All layers, as downloaded.
    pub download_bytes: u64,
    /// All layers, decompressed, including the files that are not content.
    pub unpacked_bytes: u64,
    pub files: usize,
}

pub const BUNDLE: Size = Size { download_bytes: 64 * MIB, unpacked_bytes: 64 * MIB, files: 10_000 };

/// Helm's own limit is 100 MiB, unpacked.
pub const CHART: Size = Size { download_bytes: 64 * MIB, unpacked_bytes: 100 * MIB, files: 20_000 };

pub const CATALOG: Size =
    Size { download_bytes: 1024 * MIB, unpacked_bytes: 2048 * MIB, files: 200_000 };

/// Formats a byte limit for messages.
pub fn in_mib(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(MIB))
}
