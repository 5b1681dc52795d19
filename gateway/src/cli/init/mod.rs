//! `usher init`.

mod agents;
mod probe;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use usher_policies::file::PolicyFile;
use usher_store::new_key;

pub(crate) use self::agents::GivenAgent;
use super::output::say;

/// Stands for an agent's key until its owner has filled that in.
const KEY_TO_COME: &str = "replace-me";

pub(super) async fn run(config: &Path, given: &[GivenAgent]) -> anyhow::Result<()> {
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
    let agents = agents::discover(given).await?;
    let (budget, sections) = match agents.is_empty() {
        true => ("{usd: 50, per: month}", include_str!("sample_agents.yaml").to_owned()),
        false => (
            "{tokens: 10000000, per: month}    # or `usd`, once every agent has a price",
            agents::sections(&agents)?,
        ),
    };
    let policy = include_str!("starter.yaml")
        .replace("@BUDGET@", budget)
        .replace("@SCHEMA_FILE@", &name(&schema_file).escape_debug().to_string())
        .replace("@ENV_FILE@", &serde_json::to_string(&name(&env_file))?);
    let mut variables = format!("USHER_ADMIN_KEY={}\nMY_APP_KEY={}\n", new_key()?, new_key()?);
    let wanted: Vec<_> = agents.iter().filter_map(|agent| agent.key_variable()).collect();
    variables.extend(wanted.iter().map(|name| format!("{name}={KEY_TO_COME}\n")));

    fs::create_dir_all(config.parent().unwrap_or(Path::new("")))?;
    create(&env_file, &variables, 0o600)?;
    create(config, &format!("{policy}\n{sections}"), 0o666)?;
    if let Err(error) = super::load_policy(config) {
        [config, &env_file].into_iter().try_for_each(fs::remove_file)?;
        return Err(error.context("nothing was written"));
    }
    fs::write(&schema_file, format!("{:#}\n", PolicyFile::schema()))?;

    for agent in &agents {
        say!(
            "Found `{}`, which speaks {} at {}.",
            agent.name,
            agent.found.protocol,
            agent.found.url
        )?;
    }
    say!("Wrote {}, the policy.", config.display())?;
    say!("Wrote {}, its keys, which only you can read.", env_file.display())?;
    say!("Wrote {}, for completion in editors.", schema_file.display())?;
    let flag =
        if config == Path::new("usher.yaml") { String::new() } else { format!(" -c {config:?}") };
    match (agents.is_empty(), wanted.is_empty()) {
        (true, _) => say!("\nPut your agents in the policy, and then:")?,
        (_, true) => say!("\nNext:")?,
        _ => say!(
            "\nSet {} in {}, and each model's name in the policy. Then:",
            wanted.join(", "),
            env_file.display()
        )?,
    }
    let connect = if agents.is_empty() { "" } else { " --connect" };
    say!(
        "  usher check{flag}{connect}\n  usher route{flag} \"I was charged twice\"\n  usher serve{flag}"
    )
}

/// Writes a new file, which has its permissions before it has its content.
pub(crate) fn create(path: &Path, content: &str, mode: u32) -> anyhow::Result<()> {
    let file = File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(content.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
