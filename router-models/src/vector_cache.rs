//! Keeps trigger vectors on disk, so that a restart or an edit embeds only what is new.
//!
//! The file is only ever a shortcut: vectors are looked up by the hash of their text, under the
//! encoder's fingerprint, so a stale or damaged file costs time and never changes a result.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::encoder::{Encoder, EncoderError, embed_all};
use crate::vectors::Vectors;

type Hash = [u8; 32];
type Cached = HashMap<Hash, Vec<f32>>;

/// The vectors of `texts`, in order.
pub(crate) fn embed(
    encoder: &dyn Encoder,
    texts: &[&str],
    folder: Option<&Path>,
) -> Result<Vectors, EncoderError> {
    let name = hex::encode(&Sha256::digest(encoder.fingerprint())[..8]);
    let path = folder.map(|folder| folder.join(format!("{name}.vectors")));
    let mut cached = path.as_deref().and_then(read).unwrap_or_default();

    let hashes: Vec<Hash> = texts.iter().map(|text| Sha256::digest(text).into()).collect();
    let mut needed = HashSet::new();
    let (new_hashes, new_texts): (Vec<Hash>, Vec<&str>) = hashes
        .iter()
        .zip(texts)
        .filter(|(hash, _)| needed.insert(**hash) && !cached.contains_key(*hash))
        .unzip();
    tracing::info!(
        embedded = new_texts.len(),
        cached = needed.len() - new_texts.len(),
        "indexing triggers"
    );
    cached.extend(new_hashes.into_iter().zip(embed_all(encoder, &new_texts)?));

    if let Some(path) = path.filter(|_| !new_texts.is_empty()) {
        // Vectors that fell out of use stay a while, so that undoing an edit is quick too.
        if cached.len() > 2 * needed.len() + 1000 {
            cached.retain(|hash, _| needed.contains(hash));
        }
        if let Err(error) = write_checked(&path, encode(&cached)) {
            tracing::warn!(path = %path.display(), %error, "cannot save the trigger vectors");
        }
    }
    Ok(Vectors::from_rows(hashes.iter().map(|hash| cached[hash].as_slice())))
}

/// The format is the vectors' length, then each hash with its vector, all little-endian.
fn encode(cached: &Cached) -> Vec<u8> {
    let dimensions = cached.values().next().map_or(0, Vec::len) as u32;
    let mut bytes = dimensions.to_le_bytes().to_vec();
    for (hash, vector) in cached {
        bytes.extend(hash);
        bytes.extend(vector.iter().flat_map(|value| value.to_le_bytes()));
    }
    bytes
}

fn read(path: &Path) -> Option<Cached> {
    let bytes = read_checked(path)?;
    let (dimensions, entries) = bytes.split_first_chunk()?;
    let entry_size =
        size_of::<Hash>() + size_of::<f32>() * u32::from_le_bytes(*dimensions) as usize;
    let entry = |entry: &[u8]| {
        let (hash, vector) = entry.split_first_chunk()?;
        Some((*hash, vector.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()))
    };
    entries.chunks_exact(entry_size).map(entry).collect()
}

/// Replaces `path` in one step with `bytes` and their checksum.
pub(crate) fn write_checked(path: &Path, mut bytes: Vec<u8>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    bytes.extend(Sha256::digest(&bytes));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&bytes)?;
    file.persist(path)?;
    Ok(())
}

/// What [`write_checked`] wrote, unless the file is missing or damaged.
pub(crate) fn read_checked(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = fs::read(path).ok()?;
    let checksum = bytes.split_off(bytes.len().checked_sub(size_of::<Hash>())?);
    (Sha256::digest(&bytes)[..] == checksum).then_some(bytes)
}
