//! Gathers each agent's skills, from the policy and from `SKILL.md` folders.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use usher_router::{AgentSkills, SkillConfig};

use super::Compiler;
use crate::skill_file::SkillFile;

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
            let mut skills = section.skills.clone();
            for (name, file) in from_files {
                let skill: &mut SkillConfig = skills.entry(name).or_default();
                skill.description.get_or_insert(file.description);
                skill.instructions =
                    skill.instructions.take().or(Some(file.body).filter(|body| !body.is_empty()));
            }
            agents.push(AgentSkills { name: name.clone(), skills, accepts: section.accepts });
        }
        agents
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
            for inner in entries.iter().filter(|path| path.is_dir() && !is_hidden(path)) {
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
