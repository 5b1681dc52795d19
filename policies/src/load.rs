//! Reads a policy and the files that it refers to.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use secrecy::ExposeSecret;
use serde::Deserialize;
use usher_router_config::Mistake;

use crate::compile::Compiler;
use crate::edit::pasted_tokens;
use crate::file::{AuditSection, PolicyFile};
use crate::yaml::Document;
use crate::{
    Inputs, Policy, PolicyError, Problem, Registrations, Storage, Zone, registered, storage,
};

/// Reads and checks the policy at `path`. Every file that it opens is noted in `inputs`, also when
/// the policy is refused, so that a fix to any of them can be noticed.
pub fn load(path: &Path, inputs: &mut Inputs) -> Result<Policy, PolicyError> {
    load_with(path, inputs, &Registrations::new())
}

/// [`load`], with the agents that were registered at run time.
pub fn load_with(
    path: &Path,
    inputs: &mut Inputs,
    registrations: &Registrations,
) -> Result<Policy, PolicyError> {
    let text = read_policy(path, inputs)?;
    parse_with(&text, path, inputs, registrations)
}

/// Checks `text` as if it were the policy at `path`.
pub fn parse(text: &str, path: &Path, inputs: &mut Inputs) -> Result<Policy, PolicyError> {
    parse_with(text, path, inputs, &Registrations::new())
}

/// [`parse`], with the agents that were registered at run time.
pub fn parse_with(
    text: &str,
    path: &Path,
    inputs: &mut Inputs,
    registrations: &Registrations,
) -> Result<Policy, PolicyError> {
    let refuse = |problems| PolicyError { file: path.to_owned(), problems };
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut document = Document::parse(text).map_err(|problem| refuse(vec![problem]))?;
    let from_file = env_file(&document, folder, inputs).map_err(refuse)?;
    let tokens = pasted_tokens(&document);
    if !tokens.is_empty() {
        return Err(refuse(tokens));
    }
    let file: PolicyFile = document.read(&|name| variable(name, &from_file)).map_err(refuse)?;

    let mut compiler = Compiler::new(&file, folder, inputs);
    let policy = compiler.policy(text);
    let Compiler { mistakes, warnings, .. } = compiler;
    if !mistakes.is_empty() {
        return Err(refuse(document.place_all(mistakes)));
    }
    let policy =
        Policy { warnings: document.place_all(warnings), inputs: inputs.replay(), ..policy };
    Ok(registered::add(policy.with_files_in_version(), file, folder, registrations))
}

impl Policy {
    /// This policy, as it was read from `path`, with other registered agents.
    pub fn with(&self, path: &Path, registrations: &Registrations) -> Result<Self, PolicyError> {
        let policy =
            parse_with(self.text.expose_secret(), path, &mut self.inputs.replay(), registrations)?;
        let policy = policy.with_caller_ids(&self.caller_ids());
        Ok(Self { version: Arc::clone(&self.version), ..policy })
    }
}

/// Reads only `storage`, `state`, `timezone` and `audit`, so that a report needs none of the policy's secrets.
pub fn load_storage(path: &Path) -> Result<Storage, PolicyError> {
    #[derive(Deserialize)]
    struct Keys {
        storage: Option<String>,
        state: Option<String>,
        timezone: Option<Zone>,
        #[serde(default)]
        audit: AuditSection,
    }

    let refuse = |problems| PolicyError { file: path.to_owned(), problems };
    let folder = path.parent().unwrap_or(Path::new(""));
    let inputs = &mut Inputs::default();
    let document =
        Document::parse(&read_policy(path, inputs)?).map_err(|problem| refuse(vec![problem]))?;
    let from_file = env_file(&document, folder, inputs).unwrap_or_default();
    let mut document = document.only(&["storage", "state", "timezone", "audit"]);
    let keys: Keys = document.read(&|name| variable(name, &from_file)).map_err(refuse)?;
    let (path, postgres, state) =
        storage::locate(keys.storage.as_deref(), keys.state.as_deref(), folder)
            .map_err(|mistake| refuse(document.place_all(vec![mistake])))?;
    Ok(Storage {
        path,
        postgres,
        state,
        timezone: keys.timezone.unwrap_or_default().0,
        audit_key: keys.audit.key_file.map(|name| folder.join(name)),
    })
}

fn read_policy(path: &Path, inputs: &mut Inputs) -> Result<String, PolicyError> {
    inputs.read_local(path).map_err(|error| {
        let message = match error.kind() {
            io::ErrorKind::NotFound => "there is no such file; `usher init` writes one".to_owned(),
            io::ErrorKind::InvalidData => "this is not UTF-8 text; save it as UTF-8".to_owned(),
            _ => format!("cannot read it: {error}"),
        };
        PolicyError { file: path.to_owned(), problems: vec![Problem::with_file(message)] }
    })
}

fn variable(name: &str, from_file: &HashMap<String, String>) -> Option<String> {
    std::env::var(name).ok().or_else(|| from_file.get(name).cloned())
}

fn env_file(
    document: &Document,
    folder: &Path,
    inputs: &mut Inputs,
) -> Result<HashMap<String, String>, Vec<Problem>> {
    #[derive(Deserialize)]
    struct Keys {
        env_file: Option<String>,
    }

    let keys: Keys = document.only(&["env_file"]).read(&|name| std::env::var(name).ok())?;
    let Some(path) = keys.env_file.map(|name| folder.join(name)) else { return Ok(HashMap::new()) };
    let refuse = |cause: String| {
        document.place_all(vec![Mistake::new(
            &["env_file"],
            format_args!("{}: {cause}", path.display()),
        )])
    };
    let text = inputs.read_local(&path).map_err(|error| refuse(error.to_string()))?;
    // The library would expand `$name` to nothing, and so silently shorten a key.
    let has_bare_dollar = |line: &str| {
        let value = line
            .split_once('=')
            .filter(|(name, _)| !name.contains('#'))
            .map_or("", |(_, value)| value.trim());
        !value.starts_with('\'')
            && value.split(" #").next().is_some_and(|value| value.contains('$'))
    };
    if let Some(index) = text.lines().position(has_bare_dollar) {
        return Err(refuse(format!(
            "line {}: put single quotes around a value that has a `$`",
            index + 1
        )));
    }
    let entries = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
    // The library's own error quotes the line, which holds a secret.
    let bad_entry = |index: usize| {
        refuse(format!(
            "entry {} is not NAME=value; put single quotes around a value with spaces",
            index + 1
        ))
    };
    entries.enumerate().map(|(index, entry)| entry.map_err(|_| bad_entry(index))).collect()
}
