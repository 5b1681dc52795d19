//! The files of the cache folder. Each ends with a checksum, and is replaced in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Take, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

const CHECKSUM_BYTES: usize = 32;

/// The file of the encoder with this fingerprint.
pub(super) fn path(folder: &Path, fingerprint: &str, extension: &str) -> PathBuf {
    folder.join(hex::encode(&Sha256::digest(fingerprint)[..8])).with_extension(extension)
}

pub(super) fn write(
    path: &Path,
    pieces: impl IntoIterator<Item = io::Result<Vec<u8>>>,
) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
    let mut checksum = Sha256::new();
    for piece in pieces {
        let piece = piece?;
        checksum.update(&piece);
        file.write_all(&piece)?;
    }
    file.write_all(&checksum.finalize())?;
    file.into_inner()?.persist(path)?;
    Ok(())
}

/// What [`write`] was given, unless the file is missing or damaged.
pub(super) fn open(path: &Path) -> Option<Take<File>> {
    let mut file = File::open(path).ok()?;
    let length = file.metadata().ok()?.len().checked_sub(CHECKSUM_BYTES as u64)?;
    let mut checksum = Sha256::new();
    let mut piece = Vec::new();
    let mut content = (&file).take(length);
    while (&mut content).take(1 << 16).read_to_end(&mut piece).ok()? > 0 {
        checksum.update(&piece);
        piece.clear();
    }
    file.read_to_end(&mut piece).ok()?;
    file.rewind().ok()?;
    (checksum.finalize()[..] == piece).then(|| file.take(length))
}

pub(super) fn to_bytes(values: &[f32]) -> impl Iterator<Item = u8> {
    values.iter().flat_map(|value| value.to_le_bytes())
}

pub(super) fn from_bytes(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}
