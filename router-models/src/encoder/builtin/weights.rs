//! Reads tensors from a safetensors file, a piece at a time.
//!
//! The word table is most of a model, and a sentence needs only a few of its rows. They are read
//! when needed, so the table costs page cache and none of the process's own memory.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::Metadata;

const MAX_HEADER_BYTES: u64 = 16 << 20;

pub(super) struct Weights {
    file: File,
    metadata: Metadata,
    data_start: u64,
}

/// Where a tensor is in the file.
pub(super) struct Tensor {
    start: u64,
    dtype: Dtype,
    length: usize,
}

impl Weights {
    pub(super) fn open(path: &Path) -> Result<Self, String> {
        let file = File::open(path).map_err(|error| error.to_string())?;
        let damaged =
            || "it is not a whole safetensors file; delete it and fetch it again".to_owned();
        let mut length = [0; 8];
        file.read_exact_at(&mut length, 0).map_err(|_| damaged())?;
        let length = Some(u64::from_le_bytes(length)).filter(|length| *length <= MAX_HEADER_BYTES);
        let mut header = vec![0; length.ok_or_else(damaged)? as usize];
        file.read_exact_at(&mut header, 8).map_err(|_| damaged())?;
        let metadata: Metadata = serde_json::from_slice(&header).map_err(|_| damaged())?;
        let data_start = 8 + header.len() as u64;
        if file.metadata().map_err(|_| damaged())?.len() != data_start + metadata.data_len() as u64
        {
            return Err(damaged());
        }
        Ok(Self { file, metadata, data_start })
    }

    /// Tells this file from another without reading it all.
    pub(super) fn identity(&self) -> Result<String, String> {
        let file = self.file.metadata().map_err(|error| error.to_string())?;
        Ok(format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec()))
    }

    pub(super) fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor, String> {
        let info = self.metadata.info(name).or_else(|| self.metadata.info(&format!("bert.{name}")));
        let info = info.ok_or_else(|| format!("it has no tensor {name}"))?;
        if info.shape != shape {
            return Err(format!(
                "{name} has shape {:?}, but config.json implies {shape:?}",
                info.shape
            ));
        }
        if !matches!(info.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16) {
            return Err(format!("{name} is {}, and only F32, F16 and BF16 are read", info.dtype));
        }
        let start = self.data_start + info.data_offsets.0 as u64;
        Ok(Tensor { start, dtype: info.dtype, length: shape.iter().product() })
    }

    pub(super) fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, String> {
        let tensor = self.tensor(name, shape)?;
        let mut values = Vec::with_capacity(tensor.length);
        self.append_row(&tensor, 0, tensor.length, &mut values)?;
        Ok(values)
    }

    pub(super) fn append_row(
        &self,
        tensor: &Tensor,
        row: usize,
        width: usize,
        out: &mut Vec<f32>,
    ) -> Result<(), String> {
        if (row + 1) * width > tensor.length {
            return Err(format!("the tokenizer gave token {row}, which the model lacks"));
        }
        let mut bytes = vec![0; width * tensor.dtype.bitsize() / 8];
        let offset = tensor.start + (row * bytes.len()) as u64;
        self.file.read_exact_at(&mut bytes, offset).map_err(|error| error.to_string())?;
        let halves = bytes.as_chunks().0.iter().copied();
        match tensor.dtype {
            Dtype::F16 => out.extend(halves.map(f16::from_le_bytes).map(f16::to_f32)),
            Dtype::BF16 => out.extend(halves.map(bf16::from_le_bytes).map(bf16::to_f32)),
            _ => out.extend(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes)),
        }
        Ok(())
    }
}
