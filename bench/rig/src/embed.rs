//! The builtin encoder alone, one text at a time.

use std::io::{self, Write};
use std::path::Path;

use usher_router::encoder::{Builtin, Encoder, ModelFiles};

/// Each vector is written as little-endian floats.
pub(crate) fn run(model: &str) -> anyhow::Result<()> {
    let encoder = Builtin::load(&ModelFiles::find(model, Path::new(""))?)?;
    let mut output = io::stdout().lock();
    for text in io::stdin().lines() {
        let vectors = encoder.embed(&[&text?])?.into_iter().flat_map(|embedding| embedding.meaning);
        output.write_all(&vectors.flat_map(f32::to_le_bytes).collect::<Vec<_>>())?;
        output.flush()?;
    }
    Ok(())
}
