//! Checks whom workflows call, once every agent and caller is known.

use usher_protocol::Protocol;

use super::at;
use crate::compile::Compiler;
use crate::file::StepSection;
use crate::{Caller, Policy};

impl Compiler<'_> {
    pub(in crate::compile) fn check_workflows(&mut self, policy: &Policy) {
        let agents = &self.file.agents;
        for (position, (name, section)) in agents.iter().enumerate() {
            for (key, other) in [("fallback", &section.fallback), ("cheaper", &section.cheaper)] {
                if other.as_ref().and_then(|other| agents.get(other)?.workflow.as_ref()).is_some() {
                    self.mistake(&["agents", name, key], "a workflow cannot stand in for an agent");
                }
            }
            for (step, given) in section.workflow.iter().flat_map(|workflow| &workflow.steps) {
                let targets = (given.agent.0.iter().map(|target| ("agent", target)))
                    .chain(given.reviewer.iter().map(|target| ("reviewer", target)))
                    .chain(given.fallback.iter().map(|target| ("fallback", target)));
                for (key, target) in targets {
                    self.check_target(policy, position, given, target, &at(name, step, key));
                }
            }
        }
    }

    fn check_target(
        &mut self,
        policy: &Policy,
        workflow: usize,
        step: &StepSection,
        target: &str,
        path: &[&str],
    ) {
        let (name, skill) = target.split_once('/').map_or((target, None), |(a, s)| (a, Some(s)));
        let Some(index) = self.find("agent", name, &self.file.agents, path) else { return };
        let section = &self.file.agents[index];
        let tools = section.tools();
        match (section.protocol(), skill) {
            (Protocol::Workflow, _) => self.mistake(path, "a step cannot call a workflow"),
            (protocol, None) if protocol.offers_tools() => {
                self.mistake(path, format_args!("name a tool, as `{name}/tool`"))
            }
            (_, Some(tool)) if !tools.allows(tool) => {
                self.mistake(path, "the agent's `tools` does not allow this tool");
            }
            (protocol, Some(skill))
                if !protocol.describes_itself() && protocol != Protocol::Workflow =>
            {
                self.find("skill", skill, &policy.skills[index].skills, path);
            }
            _ => {}
        }
        let of_skill = skill.and_then(|skill| section.skills.get(skill)?.idempotent);
        if step.retries > Some(0) && step.idempotent.or(of_skill).is_none() && !section.idempotent {
            let cause = "this is not `idempotent`, so it is retried only if it cannot have started";
            self.warn(path, cause);
        }
        let is_barred = |caller: &&Caller| {
            caller.agents.contains(workflow) && !caller.agents.contains(index) && !section.internal
        };
        if let Some(caller) = policy.callers.values().map(|caller| &**caller).find(is_barred) {
            let caller = &caller.account.scope;
            self.warn(path, format_args!("{caller} may use this workflow, but not `{name}`"));
        }
    }
}
