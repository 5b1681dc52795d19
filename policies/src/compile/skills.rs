//! Gathers each agent's skills, from the policy and from `SKILL.md` folders.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use usher_protocol::Protocol;
use usher_router_config::{Abilities, AgentSkills, SkillConfig};

use super::Compiler;
use crate::file::AgentSection;
use crate::skill_file::SkillFile;
use crate::skills::name_in_words;

impl Compiler<'_> {
    pub(super) fn skills(&mut self) -> Vec<AgentSkills> {
        let mut agents = Vec::new();
        for (name, section) in &self.file.agents {
            let mut from_files = IndexMap::new();
            for folder in &section.skills_from.0 {
                if let Err(cause) = self.read_skills(&self.folder.join(folder), &mut from_files) {
                    self.mistake(&["agents", name, "skills_from"], cause);
                }
            }
            // The policy can add triggers to a skill that a file defines, and overrides the rest.
            let stated = section.skills.iter();
            let mut skills: IndexMap<_, _> =
                stated.map(|(name, skill)| (name.clone(), skill.for_routing())).collect();
            for (name, file) in from_files {
                let skill: &mut SkillConfig = skills.entry(name).or_default();
                skill.description.get_or_insert(file.description);
                skill.instructions =
                    skill.instructions.take().or(Some(file.body).filter(|body| !body.is_empty()));
            }
            let protocol = section.protocol();
            if protocol.describes_itself() {
                self.await_discovery(name, section, &mut skills);
            }
            let accepts = Abilities {
                tools: section.accepts.tools && protocol.is_model(),
                images: section.accepts.images
                    && !protocol.offers_tools()
                    && protocol != Protocol::Http,
            };
            let description = section.description.clone();
            if description.is_some() && protocol.offers_tools() && skills.is_empty() {
                let cause =
                    "requests are routed by this, so one of its tools needs a `text_argument`";
                self.mistake(&["agents", name, "description"], cause);
            }
            agents.push(AgentSkills { name: name.clone(), description, skills, accepts });
        }
        agents
    }

    /// An A2A or MCP agent describes its own skills, but the policy must load while it is down.
    fn await_discovery(
        &mut self,
        agent: &str,
        section: &AgentSection,
        skills: &mut IndexMap<String, SkillConfig>,
    ) {
        let takes_text = |name: &str| {
            !section.protocol().offers_tools()
                || section.skills.get(name).is_some_and(|tool| tool.text_argument.is_some())
        };
        skills.retain(|name, _| takes_text(name));
        let routing = &self.file.routing;
        for target in routing.rules.iter().map(|rule| &rule.to).chain(&routing.fallback) {
            match target.split_once('/').filter(|(owner, _)| *owner == agent) {
                Some((_, skill)) => {
                    if !takes_text(skill) {
                        let cause = format!(
                            "requests are routed to `{target}`, so it needs a `text_argument`"
                        );
                        self.mistake(&["agents", agent, "skills", skill], cause);
                    }
                    skills.entry(skill.to_owned()).or_default();
                }
                None if target == agent
                    && section.protocol().offers_tools()
                    && skills.is_empty() =>
                {
                    let cause =
                        "requests are routed here, so one of its tools needs a `text_argument`";
                    self.mistake(&["agents", agent, "skills"], cause);
                }
                None => {}
            }
        }
        for (name, skill) in skills.iter_mut().filter(|(_, skill)| skill.triggers.is_empty()) {
            skill.description.get_or_insert_with(|| name_in_words(name));
        }
    }

    fn read_skills(
        &mut self,
        folder: &Path,
        skills: &mut IndexMap<String, SkillFile>,
    ) -> Result<(), String> {
        let at =
            |path: &Path, cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display());
        let is_skill_file = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"))
        };
        let entries = self.inputs.list(folder).map_err(|error| at(folder, &error))?;
        let mut files: Vec<PathBuf> =
            entries.iter().filter(|path| is_skill_file(path)).cloned().collect();
        if files.is_empty() {
            let is_hidden = |path: &Path| {
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            };
            let folders: Vec<_> = entries
                .iter()
                .filter(|path| self.inputs.is_folder(path) && !is_hidden(path))
                .collect();
            for inner in folders {
                files.extend(
                    self.inputs
                        .list(inner)
                        .map_err(|error| at(inner, &error))?
                        .into_iter()
                        .filter(is_skill_file),
                );
            }
        }
        if files.is_empty() {
            return Err(at(folder, &"there is no SKILL.md in it, or in its folders"));
        }
        for path in files {
            let text = self.inputs.read(&path).map_err(|error| at(&path, &error))?;
            let file = SkillFile::parse(&text).map_err(|cause| at(&path, &cause))?;
            if let Some(twin) = skills.insert(file.name.clone(), file) {
                return Err(at(&path, &format_args!("another file defines `{}` too", twin.name)));
            }
        }
        Ok(())
    }
}
