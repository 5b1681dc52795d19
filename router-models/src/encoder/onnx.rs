//! The `fastembed` engine: its catalogue, or any ONNX model, on the system's ONNX Runtime.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use fastembed::{
    InitOptionsUserDefined, Pooling, TextEmbedding, TokenizerFiles, UserDefinedEmbeddingModel,
};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{Downloads, Embedding, Encoder, EncoderError, LanguageSupport, ModelFiles, builtin};

const MAX_TOKENS: usize = 256;

pub(super) struct Onnx {
    model: Mutex<TextEmbedding>,
    fingerprint: String,
    language_support: LanguageSupport,
}

impl Onnx {
    pub(super) fn load(
        name: &str,
        base_folder: &Path,
        downloads: Downloads,
    ) -> Result<Self, EncoderError> {
        load_runtime().map_err(|cause| EncoderError::Load { model: name.to_owned(), cause })?;
        let listed = TextEmbedding::list_supported_models()
            .into_iter()
            .find(|info| format!("{:?}", info.model).eq_ignore_ascii_case(name));
        // fastembed's own downloader ignores the system's certificates, so the files come through ours.
        let files = ModelFiles::open(
            listed.as_ref().map_or(name, |info| &info.model_code),
            base_folder,
            downloads,
        )?;
        let read = |file: &str| {
            fs::read(files.required(file)?)
                .map_err(|error| files.error(format_args!("{file}: {error}")))
        };
        let graph = match &listed {
            Some(info) => read(&info.model_file)?,
            None if files.optional("onnx/model.onnx")?.is_some() => read("onnx/model.onnx")?,
            None => read("model.onnx")?,
        };
        let fingerprint = format!("fastembed {name} {}", hex::encode(Sha256::digest(&graph)));
        let tokenizer = TokenizerFiles {
            tokenizer_file: read("tokenizer.json")?,
            config_file: read("config.json")?,
            special_tokens_map_file: read("special_tokens_map.json")?,
            tokenizer_config_file: read("tokenizer_config.json")?,
        };

        let mut model = UserDefinedEmbeddingModel::new(graph, tokenizer);
        match listed {
            Some(info) => {
                model.pooling = TextEmbedding::get_default_pooling_method(&info.model);
                model.output_key = info.output_key;
                for file in info.additional_files {
                    let name = file.rsplit('/').next().unwrap_or(&file).to_owned();
                    model = model.with_external_initializer(name, read(&file)?);
                }
            }
            None => {
                let is_mean = matches!(builtin::read_pooling(&files)?, builtin::Pooling::Mean);
                model.pooling = Some(if is_mean { Pooling::Mean } else { Pooling::Cls });
            }
        }
        let options = InitOptionsUserDefined::new().with_max_length(MAX_TOKENS);
        let model = TextEmbedding::try_new_from_user_defined(model, options)
            .map_err(|error| files.error(error))?;
        let language_support = LanguageSupport::of(Arc::new(model.tokenizer.clone().into_inner()));
        Ok(Self { language_support, model: Mutex::new(model), fingerprint })
    }
}

/// fastembed would panic on a missing library, so it is loaded first.
fn load_runtime() -> Result<(), String> {
    let usual =
        format!("{}onnxruntime{}", std::env::consts::DLL_PREFIX, std::env::consts::DLL_SUFFIX);
    let path =
        std::env::var("ORT_DYLIB_PATH").ok().filter(|path| !path.is_empty()).unwrap_or(usual);
    ort::init_from(path).map(drop).map_err(|error| {
        format!("the fastembed engine needs ONNX Runtime 1.24 or later; set ORT_DYLIB_PATH to its library ({error})")
    })
}

impl Encoder for Onnx {
    fn embed(&self, texts: &[&str]) -> Result<Vec<Embedding>, EncoderError> {
        // One at a time, because a quantised graph shares its scales across a batch.
        let vectors = self.model.lock().embed(texts, Some(1));
        Ok(vectors
            .map_err(|error| EncoderError::Failed(error.to_string()))?
            .into_iter()
            .map(Embedding::from)
            .collect())
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn language_support(&self) -> &LanguageSupport {
        &self.language_support
    }

    /// ONNX Runtime spreads each call over the cores itself.
    fn concurrency(&self) -> usize {
        1
    }
}
