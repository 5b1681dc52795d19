//! `usher init`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use usher_policies::file::PolicyFile;
use usher_store::new_key;

use super::output::say;

pub(super) fn run(config: &Path) -> anyhow::Result<()> {
    let (env_file, schema_file) =
        (config.with_extension("env"), config.with_extension("schema.json"));
    for path in [config, &env_file] {
        ensure!(
            !path.exists(),
            "{} exists already, and was left alone; choose another name with -c",
            path.display()
        );
    }
    ensure!(
        config != env_file,
        "the policy needs another extension than .env, which is for its keys"
    );
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let policy = include_str!("init.yaml")
        .replace("@SCHEMA_FILE@", &name(&schema_file).escape_debug().to_string())
        .replace("@ENV_FILE@", &serde_json::to_string(&name(&env_file))?);

    fs::create_dir_all(config.parent().unwrap_or(Path::new("")))?;
    create(
        &env_file,
        &format!("USHER_ADMIN_KEY={}\nMY_APP_KEY={}\n", new_key()?, new_key()?),
        0o600,
    )?;
    create(config, &policy, 0o666)?;
    fs::write(&schema_file, format!("{:#}\n", PolicyFile::schema()))?;

    say!("Wrote {}, the policy.", config.display())?;
    say!("Wrote {}, its keys, which only you can read.", env_file.display())?;
    say!("Wrote {}, for completion in editors.", schema_file.display())?;
    let flag =
        if config == Path::new("usher.yaml") { String::new() } else { format!(" -c {config:?}") };
    say!("\nPut your agents in the policy, and then:")?;
    say!("  usher check{flag}\n  usher route{flag} \"I was charged twice\"\n  usher serve{flag}")
}

/// Writes a new file, which has its permissions before it has its content.
pub(crate) fn create(path: &Path, content: &str, mode: u32) -> anyhow::Result<()> {
    let file = File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(content.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
