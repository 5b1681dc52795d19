//! A policy with the files that it names, as one replica hands it to the others.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::edit::fields;
use crate::yaml::Document;
use crate::{Inputs, Policy, PolicyError, Registrations, parse_with};

/// A policy's text and files. It may hold secrets. Its paths are relative to the policy's folder. The store keeps it as JSON.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bundle {
    pub(crate) text: String,
    pub(crate) files: BTreeMap<PathBuf, String>,
    pub(crate) folders: BTreeMap<PathBuf, Vec<PathBuf>>,
}

impl Policy {
    /// The files that it names and that were added, removed or edited since `earlier`.
    pub fn files_changed_since(&self, earlier: &Self) -> Vec<String> {
        let [old, new] = [earlier, self].map(|policy| policy.inputs.shared_files(&policy.folder));
        let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let changed = paths.into_iter().filter(|path| old.get(*path) != new.get(*path));
        changed.map(|path| path.display().to_string()).collect()
    }

    /// When its file at `path`, or one that it names, was last written or put in place, in milliseconds since 1970.
    pub fn last_written_ms(&self, path: &Path) -> i64 {
        let named =
            self.inputs.shared_files(&self.folder).into_keys().map(|file| self.folder.join(file));
        let files = named.chain([path.to_owned()]).filter_map(|file| file.metadata().ok());
        files.map(|file| file.ctime() * 1000 + file.ctime_nsec() / 1_000_000).max().unwrap_or(0)
    }

    /// Has its version change with the files that it names, so that their edits are in the history too.
    pub(crate) fn with_files_in_version(self) -> Self {
        let files = self.inputs.shared_files(&self.folder);
        if files.is_empty() {
            return self;
        }
        let hash = Sha256::digest(serde_json::to_vec(&(&*self.version, files)).unwrap_or_default());
        Self { version: hex::encode(hash)[..self.version.len()].into(), ..self }
    }
}

impl Bundle {
    /// It leaves out the `env_file` and certificates, which are each replica's own.
    pub fn of(policy: &Policy) -> Self {
        Self {
            text: policy.text.expose_secret().to_owned(),
            files: policy.inputs.shared_files(&policy.folder),
            folders: policy.inputs.listings(&policy.folder),
        }
    }

    /// The same files with another policy.
    pub fn with_text(self, text: String) -> Self {
        Self { text, ..self }
    }

    /// The policy as if it were at `path`. Each file that had to be read from disk is noted in
    /// `inputs`.
    pub fn load(
        &self,
        path: &Path,
        inputs: &mut Inputs,
        registrations: &Registrations,
    ) -> Result<Policy, PolicyError> {
        inputs.preload(&self.files, &self.folders, path.parent().unwrap_or(Path::new("")));
        parse_with(&self.text, path, inputs, registrations)
    }

    /// A hash of the content that all replicas share. Comments, layout, the order of keys and local keys
    /// play no part.
    pub fn fingerprint(&self) -> String {
        let document = Document::parse(&self.text).ok();
        let meaning = document.map(|document| document.meaning(|path| !fields::is_local(path)));
        hex::encode(Sha256::digest(serde_json::to_vec(&(meaning, &self.files)).unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint(text: &str) -> String {
        Bundle { text: format!("version: 1\n{text}"), ..Bundle::default() }.fingerprint()
    }

    #[test]
    fn only_what_replicas_share_makes_a_policy_new() {
        let plain = fingerprint("admin: {key: k}\ncallers: {a: {}}");
        let local =
            "listen: 0.0.0.0:1 # here\nadmin:\n  listen: 0.0.0.0:2\n  key: k\ncallers: {a: {}}";
        assert_eq!(fingerprint(local), plain);
        assert_eq!(fingerprint("callers: {a: {}}\nadmin: {key: k}"), plain);
        let [forth, back] = ["{a: 1, b: 2}", "{b: 2, a: 1}"].map(|steps| format!("steps: {steps}"));
        assert_ne!(fingerprint(&forth), fingerprint(&back));
        assert_ne!(fingerprint("admin: {key: k}\ncallers: {b: {}}"), plain);
        assert_ne!(fingerprint("admin: {key: j}\ncallers: {a: {}}"), plain);
    }
}
