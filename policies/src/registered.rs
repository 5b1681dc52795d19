//! Agents that are registered at run time. Each is checked as if the policy had it.

use std::collections::BTreeMap;
use std::path::Path;

use crate::compile::Compiler;
use crate::edit::fields;
use crate::file::{AgentSection, PolicyFile};
use crate::yaml::{Document, has_reference};
use crate::{Policy, Problem};

/// Each registered agent's section, as JSON or YAML, by name.
pub type Registrations = BTreeMap<String, String>;

/// `policy`, which was compiled from `file`, with every registered agent that fits it. The others
/// are left out, so that no registration can keep a policy from loading.
pub(crate) fn add(
    mut policy: Policy,
    mut file: PolicyFile,
    folder: &Path,
    registrations: &Registrations,
) -> Policy {
    let stated = file.agents.len();
    let mut left_out = BTreeMap::<String, Vec<Problem>>::new();
    for (name, text) in registrations {
        let taken = || vec![Problem::with_file("the policy has an agent of this name")];
        match if file.agents.contains_key(name) { Err(taken()) } else { read(name, text) } {
            Ok(section) => drop(file.agents.insert(name.clone(), section)),
            Err(problems) => drop(left_out.insert(name.clone(), problems)),
        }
    }
    while file.agents.len() > stated {
        let inputs = &mut policy.inputs.replay();
        let mut compiler = Compiler::new(&file, folder, inputs);
        let mut whole = compiler.policy(secrecy::ExposeSecret::expose_secret(&policy.text));
        if compiler.mistakes.is_empty() {
            whole.agents[stated..].iter_mut().for_each(|agent| agent.is_registered = true);
            policy = Policy { warnings: policy.warnings, inputs: policy.inputs, ..whole };
            break;
        }
        let is_registered = |name: &&String| file.agents.get_index_of(*name) >= Some(stated);
        for mistake in compiler.mistakes {
            let agent_at_fault =
                mistake.path.get(1).filter(is_registered).or(file.agents.keys().last());
            let path = mistake.path.get(2..).unwrap_or_default().join(".");
            let problem = Problem { path, ..Problem::with_file(mistake.message) };
            left_out.entry(agent_at_fault.cloned().unwrap_or_default()).or_default().push(problem);
        }
        let mut position = 0;
        file.agents.retain(|name, _| {
            position += 1;
            position <= stated || !left_out.contains_key(name)
        });
    }
    Policy { left_out, ..policy }
}

/// Parses a registered agent's section, which may not name a command, a file or a variable.
fn read(name: &str, text: &str) -> Result<AgentSection, Vec<Problem>> {
    // Only a mistake of syntax has a line. The other message is about a whole policy.
    let mut document = Document::parse(text).map_err(|problem| match problem.line {
        0 => vec![Problem::with_file("expected an agent's keys, such as `a2a`")],
        _ => vec![Problem::with_file(problem.message)],
    })?;
    let leaves = document.leaves();
    let forbidden = leaves.iter().find(|leaf| {
        let path = [&["agents", name], &leaf.keys()[..]].concat();
        has_reference(&leaf.value)
            || fields::names_a_file(&path, &leaf.value)
            || fields::is_fixed(&path)
    });
    match forbidden {
        Some(leaf) => {
            Err(vec![leaf.problem(
                "only the policy can name a command, a variable or a file, or have `oauth`",
            )])
        }
        None => document.read(&|_| None),
    }
}
