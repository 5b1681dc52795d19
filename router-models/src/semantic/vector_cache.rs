//! Keeps trigger vectors on disk, so that a restart or an edit embeds only what is new.
//!
//! The file is only ever a shortcut: vectors are looked up by the hash of their text, under the
//! encoder's fingerprint, so a stale or damaged file costs time and never changes a result. It is
//! several times the size of the index, and so is never read into memory whole.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use sha2::{Digest, Sha256};

use super::cache_file::{self, from_bytes, to_bytes};
use crate::encoder::{Embedding, Encoder, EncoderError, embed_all};

type Hash = [u8; 32];
/// The lengths of an embedding's two parts.
type Shape = [usize; 2];

pub(super) struct VectorCache<'a> {
    encoder: &'a dyn Encoder,
    /// `None` without a folder, or once that has refused a write.
    path: Option<PathBuf>,
    needed: HashSet<Hash>,
    /// That of the embeddings that it has given.
    shape: Option<Shape>,
    saved: Option<Table>,
    /// Those embedded since it was opened, in a temporary file.
    added: Option<Table>,
}

/// A file of entries, each a hash and its embedding.
struct Table {
    file: File,
    shape: Shape,
    offsets: HashMap<Hash, u64>,
}

impl<'a> VectorCache<'a> {
    /// `texts` are all that it will be asked for.
    pub(super) fn open(encoder: &'a dyn Encoder, texts: &[&str], folder: Option<&Path>) -> Self {
        let path = folder.map(|folder| cache_file::path(folder, encoder.fingerprint(), "vectors"));
        let saved = path.as_deref().and_then(Table::open);
        let needed = texts.iter().copied().map(hash).collect();
        Self { encoder, path, needed, shape: None, saved, added: None }
    }

    /// How many distinct texts it has.
    pub(super) fn cached(&self) -> usize {
        let is_saved =
            |hash: &&Hash| self.saved.iter().any(|saved| saved.offsets.contains_key(*hash));
        self.needed.iter().filter(is_saved).count()
    }

    /// How many it must embed.
    pub(super) fn missing(&self) -> usize {
        self.needed.len() - self.cached()
    }

    /// The vectors of `texts`, in order.
    pub(super) fn embed(&mut self, texts: &[&str]) -> Result<Vec<Embedding>, EncoderError> {
        let read = |text: &&str| {
            self.saved.iter().chain(&self.added).find_map(|table| table.get(&hash(text)))
        };
        let known: Vec<Option<Embedding>> = texts.iter().map(read).collect();
        let unknown = texts.iter().zip(&known).filter(|(_, known)| known.is_none());
        let unknown = Vec::from_iter(IndexSet::<&str>::from_iter(unknown.map(|(text, _)| *text)));
        let new = IndexMap::<_, _>::from_iter(
            unknown.iter().copied().zip(embed_all(self.encoder, &unknown)?),
        );

        let either =
            |(known, text): (Option<Embedding>, &&str)| known.or_else(|| new.get(text).cloned());
        let embeddings: Vec<Embedding> = known.into_iter().zip(texts).filter_map(either).collect();
        if embeddings.iter().map(shape_of).any(|shape| *self.shape.get_or_insert(shape) != shape) {
            return Err(EncoderError::Failed(
                "its vectors have changed in length; delete the cached ones".to_owned(),
            ));
        }
        if let Err(error) = new.iter().try_for_each(|(text, embedding)| self.add(text, embedding)) {
            self.give_up(&error);
        }
        Ok(embeddings)
    }

    fn add(&mut self, text: &str, embedding: &Embedding) -> io::Result<()> {
        let Some(folder) = self.path.as_deref().and_then(Path::parent) else { return Ok(()) };
        let added = match self.added.take() {
            Some(added) => added,
            None => Table::temporary(folder, shape_of(embedding))?,
        };
        self.added.insert(added).push(hash(text), embedding)
    }

    /// The format is the shape in four bytes a length, and then the entries, all little-endian.
    pub(super) fn save(mut self) {
        let (Some(path), Some(added)) = (&self.path, &self.added) else { return };
        let tables = || self.saved.iter().filter(|saved| saved.shape == added.shape).chain([added]);
        // Vectors that fell out of use stay a while, so that undoing an edit is quick too.
        let keeps_all = tables().map(|table| table.offsets.len()).sum::<usize>()
            <= 2 * self.needed.len() + 1000;
        let entries = tables().flat_map(|table| {
            let kept =
                table.offsets.iter().filter(|(hash, _)| keeps_all || self.needed.contains(*hash));
            kept.map(|(_, offset)| table.entry_at(*offset))
        });
        let header = added.shape.map(|length| (length as u32).to_le_bytes()).concat();
        if let Err(error) = cache_file::write(path, [Ok(header)].into_iter().chain(entries)) {
            self.give_up(&error);
        }
    }

    fn give_up(&mut self, error: &io::Error) {
        if let Some(path) = self.path.take() {
            tracing::warn!(path = %path.display(), %error, "cannot save the trigger vectors");
        }
    }
}

impl Table {
    fn open(path: &Path) -> Option<Self> {
        let content = cache_file::open(path)?;
        let file = content.get_ref().try_clone().ok()?;
        let mut content = BufReader::new(content);
        let mut header = [[0; 4]; 2];
        content.read_exact(header.as_flattened_mut()).ok()?;
        let shape = header.map(|length| u32::from_le_bytes(length) as usize);
        let mut table = Self { file, shape, offsets: HashMap::new() };
        let mut entry = vec![0; table.entry_bytes()];
        for offset in (size_of_val(&header) as u64..).step_by(entry.len()) {
            let Ok(()) = content.read_exact(&mut entry) else { break };
            table.offsets.insert(*entry.first_chunk()?, offset);
        }
        Some(table)
    }

    fn temporary(folder: &Path, shape: Shape) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        Ok(Self { file: tempfile::tempfile_in(folder)?, shape, offsets: HashMap::new() })
    }

    fn entry_bytes(&self) -> usize {
        size_of::<Hash>() + size_of::<f32>() * self.shape.iter().sum::<usize>()
    }

    fn entry_at(&self, offset: u64) -> io::Result<Vec<u8>> {
        let mut entry = vec![0; self.entry_bytes()];
        self.file.read_exact_at(&mut entry, offset).map(|()| entry)
    }

    fn get(&self, hash: &Hash) -> Option<Embedding> {
        let entry = self.entry_at(*self.offsets.get(hash)?).ok()?;
        let (meaning, detail) = entry[hash.len()..].split_at(size_of::<f32>() * self.shape[0]);
        Some(Embedding { meaning: from_bytes(meaning), detail: from_bytes(detail) })
    }

    fn push(&mut self, hash: Hash, Embedding { meaning, detail }: &Embedding) -> io::Result<()> {
        let entry =
            Vec::from_iter(hash.into_iter().chain(to_bytes(meaning)).chain(to_bytes(detail)));
        let offset = (self.offsets.len() * entry.len()) as u64;
        self.file.write_all_at(&entry, offset)?;
        self.offsets.insert(hash, offset);
        Ok(())
    }
}

fn hash(text: &str) -> Hash {
    Sha256::digest(text).into()
}

fn shape_of(embedding: &Embedding) -> Shape {
    [embedding.meaning.len(), embedding.detail.len()]
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::encoder::LanguageSupport;

    #[derive(Default)]
    struct Lengths(AtomicUsize, LanguageSupport);

    impl Encoder for Lengths {
        fn embed(&self, texts: &[&str]) -> Result<Vec<Embedding>, EncoderError> {
            self.0.fetch_add(texts.len(), Relaxed);
            let embed = |text: &&str| Embedding {
                meaning: vec![text.len() as f32],
                detail: vec![1.0, 2.0],
            };
            Ok(texts.iter().map(embed).collect())
        }

        fn fingerprint(&self) -> &str {
            "lengths"
        }

        fn language_support(&self) -> &LanguageSupport {
            &self.1
        }
    }

    /// How many of `texts` reach the encoder, when they are asked for three at a time.
    fn embedded(folder: &Path, texts: &[&str]) -> usize {
        let encoder = Lengths::default();
        let mut cache = VectorCache::open(&encoder, texts, Some(folder));
        for texts in texts.chunks(3) {
            assert_eq!(cache.embed(texts).unwrap(), Lengths::default().embed(texts).unwrap());
        }
        cache.save();
        encoder.0.into_inner()
    }

    #[test]
    fn each_text_is_embedded_once_unless_the_file_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        assert_eq!(embedded(folder, &["a", "bb", "a", "ccc", "bb"]), 3);
        assert_eq!(embedded(folder, &["dddd", "a"]), 1);
        assert_eq!(embedded(folder, &["ccc", "bb", "dddd"]), 0);

        let path = cache_file::path(folder, "lengths", "vectors");
        File::options().write(true).open(&path).unwrap().write_all_at(b"x", 41).unwrap();
        assert_eq!(embedded(folder, &["a", "bb"]), 2);
        // A file in the folder's place refuses every write.
        assert_eq!(embedded(&path, &["a", "bb"]), 2);
    }
}
