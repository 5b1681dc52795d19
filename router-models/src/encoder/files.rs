//! Finds a model's files, in a folder or on the hub.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::hub::HubModel;
use super::{Downloads, EncoderError};

/// The files of one model.
pub struct ModelFiles {
    name: String,
    location: Location,
}

enum Location {
    Folder(PathBuf),
    Hub(HubModel),
}

impl ModelFiles {
    /// Takes `name` as a folder, relative to `base`, if there is one, and else as a hub name.
    pub fn find(name: &str, base: &Path) -> Result<Self, EncoderError> {
        Self::open(name, base, Downloads::Allowed)
    }

    pub(super) fn open(
        name: &str,
        base: &Path,
        downloads: Downloads,
    ) -> Result<Self, EncoderError> {
        let folder = base.join(name);
        let location = if folder.is_dir() {
            Location::Folder(folder)
        } else {
            Location::Hub(HubModel::open(name, downloads).map_err(|error| error.of_model(name))?)
        };
        Ok(Self { name: name.to_owned(), location })
    }

    /// The path of a file that the model must have. It is downloaded if need be.
    pub fn required(&self, file: &str) -> Result<PathBuf, EncoderError> {
        self.optional(file)?.ok_or_else(|| self.error(format_args!("it has no {file}")))
    }

    pub(super) fn optional(&self, file: &str) -> Result<Option<PathBuf>, EncoderError> {
        match &self.location {
            Location::Folder(folder) => Ok(Some(folder.join(file)).filter(|path| path.is_file())),
            Location::Hub(model) => model.file(file).map_err(|error| error.of_model(&self.name)),
        }
    }

    /// A JSON file, if the model has it.
    pub(super) fn json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>, EncoderError> {
        let Some(path) = self.optional(file)? else { return Ok(None) };
        let damaged = |cause: &dyn Display| self.error(format_args!("{}: {cause}", path.display()));
        let bytes = fs::read(&path).map_err(|error| damaged(&error))?;
        serde_json::from_slice(&bytes).map_err(|error| damaged(&error))
    }

    pub(super) fn error(&self, cause: impl Display) -> EncoderError {
        EncoderError::Load { model: self.name.clone(), cause: cause.to_string() }
    }
}
