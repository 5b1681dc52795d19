//! A folder with a policy in it, and commands run there.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

use super::{ADMIN_KEY, VIEWER_KEY, Value};

pub(crate) struct Project {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Project {
    pub(crate) fn empty() -> Self {
        Self { folder: TempDir::new().unwrap(), variables: Vec::new() }
    }

    pub(crate) fn new(sections: &str) -> Self {
        let project = Self::empty();
        project.write_policy(sections);
        project
    }

    pub(crate) fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// `sections` after the three lines that every test needs.
    pub(crate) fn policy_text(sections: &str) -> String {
        format!(
            "version: 1\nlisten: 127.0.0.1:0\nadmin: {{listen: '127.0.0.1:0', key: {ADMIN_KEY}, \
             operators: {{viewer: {{key: {VIEWER_KEY}, role: read_only}}}}}}\n{sections}"
        )
    }

    pub(crate) fn write_policy(&self, sections: &str) {
        self.write("usher.yaml", Self::policy_text(sections));
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn policy_on_disk(&self) -> String {
        fs::read_to_string(self.path("usher.yaml")).unwrap()
    }

    pub(crate) fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("usher.db")).unwrap()
    }

    /// Whether `text` is anywhere in the database's files.
    pub(crate) fn stores(&self, text: &str) -> bool {
        // The log first, since a checkpoint may move its pages between the two reads.
        let files =
            ["usher.db-wal", "usher.db"].map(|name| fs::read(self.path(name)).unwrap_or_default());
        files.iter().any(|bytes| String::from_utf8_lossy(bytes).contains(text))
    }

    /// Leaves `lines` in the journal, as a gateway that died would have.
    pub(crate) fn seed(&self, lines: &str) {
        self.write("usher.db.state/journal/000000000001.jsonl", lines);
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_usher"));
        command
            .args(arguments)
            .current_dir(&self.folder)
            .env_remove("USHER_CONFIG")
            .env_remove("USHER_LOG")
            .env_remove("OTEL_EXPORTER_OTLP_ENDPOINT");
        command
            .envs(self.variables.clone())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub(crate) fn output(&self, arguments: &[&str], input: &str) -> Output {
        let mut child = self.command(arguments).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output().unwrap()
        })
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub(crate) fn run_with(&self, arguments: &[&str], input: &str) -> String {
        let output = self.output(arguments, input);
        assert!(
            output.status.success(),
            "{arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn run(&self, arguments: &[&str]) -> String {
        self.run_with(arguments, "")
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// The standard error of a command that must fail cleanly.
    #[track_caller]
    pub(crate) fn fail(&self, arguments: &[&str]) -> String {
        let output = self.output(arguments, "");
        assert!(
            matches!(output.status.code(), Some(1 | 2)),
            "{arguments:?} ended with {}",
            output.status
        );
        String::from_utf8(output.stderr).unwrap()
    }

    /// The ledger's attempts, oldest first.
    pub(crate) fn calls(&self) -> Vec<Value> {
        let calls = self.json(&["usage", "calls", "--limit", "1000"]);
        calls["calls"].as_array().unwrap().iter().rev().cloned().collect()
    }

    /// The ledger's one attempt, once it is there.
    #[track_caller]
    pub(crate) fn only_call(&self) -> Value {
        let mut calls = Vec::new();
        super::eventually(|| {
            calls = self.calls();
            !calls.is_empty()
        });
        assert_eq!(calls.len(), 1, "{calls:?}");
        calls.remove(0)
    }

    pub(crate) fn total(&self) -> Value {
        self.json(&["usage"])["total"].clone()
    }
}
