//! Keeps trigger vectors on disk, so that a restart or an edit embeds only what is new.
//!
//! The file is only ever a shortcut: vectors are looked up by the hash of their text, under the
//! encoder's fingerprint, so a stale or damaged file costs time and never changes a result.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::encoder::{Embedding, Encoder, EncoderError, embed_all};

type Hash = [u8; 32];
type Cached = HashMap<Hash, Embedding>;

/// Names the files of the encoder with this fingerprint.
pub(super) fn file_stem(fingerprint: &str) -> String {
    hex::encode(&Sha256::digest(fingerprint)[..8])
}

/// The vectors of `texts`, in order.
pub(super) fn embed(
    encoder: &dyn Encoder,
    texts: &[&str],
    folder: Option<&Path>,
) -> Result<Vec<Embedding>, EncoderError> {
    let name = file_stem(encoder.fingerprint());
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
    let embeddings: Vec<Embedding> = hashes.iter().map(|hash| cached[hash].clone()).collect();
    if embeddings.windows(2).any(|pair| pair[0].meaning.len() != pair[1].meaning.len()) {
        return Err(EncoderError::Failed(
            "its vectors have changed in length; delete the cached ones".to_owned(),
        ));
    }
    Ok(embeddings)
}

/// The format is the lengths of an embedding's two parts, then each hash with its embedding, all
/// little-endian.
fn encode(cached: &Cached) -> Vec<u8> {
    let lengths =
        cached.values().next().map_or([0, 0], |first| [first.meaning.len(), first.detail.len()]);
    let mut bytes: Vec<u8> =
        lengths.iter().flat_map(|length| (*length as u32).to_le_bytes()).collect();
    for (hash, embedding) in cached {
        bytes.extend(hash);
        bytes.extend(to_bytes(&embedding.meaning).chain(to_bytes(&embedding.detail)));
    }
    bytes
}

fn read(path: &Path) -> Option<Cached> {
    let bytes = read_checked(path)?;
    let (lengths, entries) = bytes.split_at_checked(8)?;
    let size =
        |part: usize| size_of::<f32>() * u32::from_le_bytes(lengths.as_chunks().0[part]) as usize;
    let entry = |entry: &[u8]| {
        let (hash, values) = entry.split_first_chunk()?;
        let (meaning, detail) = values.split_at(size(0));
        Some((*hash, Embedding { meaning: from_bytes(meaning), detail: from_bytes(detail) }))
    };
    entries.chunks_exact(size_of::<Hash>() + size(0) + size(1)).map(entry).collect()
}

pub(super) fn to_bytes(values: &[f32]) -> impl Iterator<Item = u8> {
    values.iter().flat_map(|value| value.to_le_bytes())
}

pub(super) fn from_bytes(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

/// Replaces `path` in one step with `bytes` and their checksum.
pub(super) fn write_checked(path: &Path, mut bytes: Vec<u8>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    bytes.extend(Sha256::digest(&bytes));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&bytes)?;
    file.persist(path)?;
    Ok(())
}

/// What [`write_checked`] wrote, unless the file is missing or damaged.
pub(super) fn read_checked(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = fs::read(path).ok()?;
    let checksum = bytes.split_off(bytes.len().checked_sub(size_of::<Hash>())?);
    (Sha256::digest(&bytes)[..] == checksum).then_some(bytes)
}
