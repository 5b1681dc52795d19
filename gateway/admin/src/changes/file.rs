//! Writes the policy file. All of this blocks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;

/// Why the file cannot be written, if it cannot.
pub(super) fn obstacle(path: &Path) -> Option<String> {
    let attempt = || {
        // Root could write it anyway, but whoever took away the permission meant it.
        if fs::metadata(path)?.permissions().readonly() {
            return Err(io::Error::other("it has no write permission"));
        }
        File::options().append(true).open(path)
    };
    attempt().err().map(|error| format!("{} is read-only: {error}", path.display()))
}

/// Writes `new` if the file still holds `old`, and says whether it did. A link stays a link.
pub(super) fn replace(path: &Path, old: &str, new: &str) -> io::Result<bool> {
    let path = path.canonicalize()?;
    let prepared = prepare(&path, new);
    // Checked last, which leaves an editor on disk the shortest time in which to be overwritten.
    if fs::read(&path)? != old.as_bytes() {
        return Ok(false);
    }
    match prepared.and_then(|file| Ok(file.persist(&path)?)) {
        Ok(_) => Ok(true),
        // A file that is mounted on its own, or is someone else's, can only be written in place.
        Err(error) if cannot_be_swapped(&error) => fs::write(&path, new).map(|()| true),
        Err(error) => Err(error),
    }
}

fn prepare(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let (mut file, original) =
        (NamedTempFile::new_in(path.with_file_name(""))?, fs::metadata(path)?);
    fchown(file.as_file(), Some(original.uid()), Some(original.gid()))?;
    file.as_file().set_permissions(original.permissions())?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn cannot_be_swapped(error: &io::Error) -> bool {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
}
