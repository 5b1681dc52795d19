//! What an agent says that it can do.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A description may be a page long, and an encoder reads only its start.
const MAX_TEXT_BYTES: usize = 2000;

/// An A2A agent's card, or an MCP server's lists. It is kept on disk as JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// The version that it reports.
    pub version: Option<String>,
    /// A card's skills, or one for each tool.
    pub skills: Vec<DeclaredSkill>,
    /// How an MCP server wants to be used.
    pub instructions: Option<String>,
    /// Whether it speaks a revision before 2026-07-28, and so asks its questions in mid-call.
    pub asks_in_mid_call: bool,
    /// The items that had to be mended or left out.
    #[serde(skip)]
    pub problems: Vec<String>,
    /// Its tools, as MCP lists them.
    pub tools: Vec<Value>,
    /// Its prompts.
    pub prompts: Vec<Value>,
    /// Its resources.
    pub resources: Vec<Value>,
    /// Its resource templates.
    pub templates: Vec<Value>,
}

/// A skill, in the agent's own words.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeclaredSkill {
    /// Its name, which may not be one that a policy could use.
    pub name: String,
    /// What it does.
    pub description: Option<String>,
    /// Requests that it takes.
    pub examples: Vec<String>,
}

impl DeclaredSkill {
    /// Trims each text, and drops the blank ones.
    pub fn new<'a>(
        name: &str,
        description: Option<&str>,
        examples: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let tidy = |text: &str| {
            let text = text.trim();
            (!text.is_empty()).then(|| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned())
        };
        Self {
            name: name.to_owned(),
            description: description.and_then(tidy),
            examples: examples.into_iter().filter_map(tidy).collect(),
        }
    }
}
