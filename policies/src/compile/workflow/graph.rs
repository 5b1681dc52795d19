//! Refuses cycles, and references to what may not have run.

use indexmap::IndexMap;
use usher_router_config::suggestion;

use super::at;
use crate::compile::Compiler;
use crate::template::{INPUT, Template};
use crate::workflow::Workflow;

/// The steps that `step` needs, directly or not, each with the one that it was reached from.
fn ancestors<'a>(workflow: &'a Workflow, step: &'a str) -> IndexMap<&'a str, &'a str> {
    let mut found = IndexMap::new();
    let mut unread = vec![step];
    while let Some(step) = unread.pop() {
        for need in workflow.steps.get(step).into_iter().flat_map(|step| &step.needs) {
            found.entry(need.as_str()).or_insert_with(|| {
                unread.push(need);
                step
            });
        }
    }
    found
}

impl Compiler<'_> {
    pub(super) fn check_graph(&mut self, agent: &str, workflow: &Workflow) {
        let mut has_cycle = false;
        for (name, step) in &workflow.steps {
            let at = |key| at(agent, name, key);
            let before = ancestors(workflow, name);
            for need in &step.needs {
                self.find("step", need, &workflow.steps, &at("needs"));
            }
            if let Some(last) = before.get(name.as_str()).filter(|_| !has_cycle) {
                let back = std::iter::successors(Some(*last), |step| {
                    before.get(step).copied().filter(|_| step != name)
                });
                let mut cycle: Vec<&str> = [name.as_str()].into_iter().chain(back).collect();
                cycle.reverse();
                self.mistake(&at("needs"), format_args!("this is a cycle: {}", cycle.join(" → ")));
                has_cycle = true;
            }
            let input = (if step.agents.is_empty() { "approval" } else { "input" }, &step.input);
            for (key, template) in [input].into_iter().chain(step.lock.iter().map(|l| ("lock", l)))
            {
                let is_needed = |source: &str| before.contains_key(source);
                self.check_references(workflow, template, is_needed, &at(key));
            }
        }
        let path = ["agents", agent, "workflow", "output"];
        self.check_references(workflow, &workflow.output, |_| true, &path);
    }

    fn check_references(
        &mut self,
        workflow: &Workflow,
        template: &Template,
        is_needed: impl Fn(&str) -> bool,
        path: &[&str],
    ) {
        for reference in template.references() {
            let source = reference.source();
            let cause = if source != INPUT && !workflow.steps.contains_key(source) {
                let known = workflow.steps.keys().map(String::as_str).chain([INPUT]);
                format!("there is no step `{source}`{}", suggestion(source, known))
            } else if source != INPUT && !is_needed(source) {
                format!("this refers to `{source}`, so add that to the step's `needs`")
            } else if !reference.is_well_formed() {
                let field = &reference.0[source.len()..];
                format!("expected `{source}.text`, or a field as `{source}.data{field}`")
            } else {
                continue;
            };
            self.mistake(path, cause);
        }
    }
}
