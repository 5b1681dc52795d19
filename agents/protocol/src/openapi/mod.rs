//! Makes a tool of each operation of an OpenAPI 3.0 or 3.1 document, and a request of each call.

mod operation;
mod request;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use http::Method;
use serde_json::Value;

pub use self::operation::Operation;
pub use self::request::{HttpRequest, path_segment, percent_encoded};
use self::schema::Document;
use crate::mcp::Patterns;
use crate::value::Edit;
use crate::{DeclaredSkill, Manifest};

const METHODS: [(&str, Method); 6] = [
    ("get", Method::GET),
    ("head", Method::HEAD),
    ("post", Method::POST),
    ("put", Method::PUT),
    ("patch", Method::PATCH),
    ("delete", Method::DELETE),
];
/// As for an MCP server.
const MAX_TOOLS: usize = 10_000;
const MAX_NAME_BYTES: usize = 120;
/// How many JSON values one tool's schema may have, and all tools' together.
const MAX_VALUES_EACH: usize = 4000;
const MAX_VALUES: usize = 1_000_000;

/// The operations of one document that are offered.
#[derive(Debug, Default, PartialEq)]
pub struct Service {
    /// Them as tools.
    pub manifest: Manifest,
    /// How each is called, by its tool's name.
    pub operations: HashMap<String, Operation>,
    /// Each one that cannot be a tool, with the reason.
    pub left_out: Vec<String>,
}

impl Service {
    /// Offers the operations that `tools` allows or, with no such list, those of safe methods.
    /// `own_headers` are sent by Usher, and so are no arguments. An error is the cause.
    pub fn read(spec: &Value, tools: &Patterns, own_headers: &[&str]) -> Result<Self, String> {
        match spec.get("openapi").map(|version| version.to_string().replace('"', "")) {
            Some(version) if version.starts_with('3') => {}
            _ if spec.get("swagger").is_some() => {
                return Err("this is Swagger 2.0; convert it to OpenAPI 3".to_owned());
            }
            _ => {
                return Err(
                    "this is not OpenAPI 3, which has a key such as `openapi: 3.1.0`".to_owned()
                );
            }
        }
        let document = Document(spec);
        let mut offered = entries(document);
        offered.retain(|entry| match tools.0 {
            Some(_) => tools.allows(&entry.name),
            None => entry.method.is_safe(),
        });
        let mut service = Self::default();
        if offered.len() > MAX_TOOLS {
            service.left_out.push(format!("all after the first {MAX_TOOLS}; list some in `tools`"));
            offered.truncate(MAX_TOOLS);
        }
        let max_values = (MAX_VALUES / offered.len().max(1)).min(MAX_VALUES_EACH);
        for entry in offered {
            match Operation::read(document, &entry, own_headers, max_values) {
                Ok((operation, tool)) => {
                    let skill = DeclaredSkill::new(&entry.name, tool.text("description"), []);
                    service.manifest.skills.push(skill);
                    service.manifest.tools.push(tool);
                    service.operations.insert(entry.name, operation);
                }
                Err(cause) => service.left_out.push(format!("`{}`: {cause}", entry.name)),
            }
        }
        service.manifest.version = spec["info"].text("version").map(str::to_owned);
        Ok(service)
    }
}

/// One operation, as the document has it.
struct Entry<'a> {
    name: String,
    method: Method,
    path: &'a str,
    /// What all the methods of its path share.
    path_item: &'a Value,
    operation: &'a Value,
}

/// Names are given before any is left out, so that none depends on the policy.
fn entries(document: Document<'_>) -> Vec<Entry<'_>> {
    let mut uses = HashMap::<String, usize>::new();
    let mut entries = Vec::new();
    for (path, item) in document.0["paths"].as_object().into_iter().flatten() {
        let Some(path_item) = document.follow(item).filter(|_| path.starts_with('/')) else {
            continue;
        };
        for (key, method) in METHODS {
            let Some(operation) = path_item.get(key).filter(|given| given.is_object()) else {
                continue;
            };
            let mut name =
                tool_name(operation.text("operationId").unwrap_or(&format!("{key}{path}")));
            while let count @ 2.. =
                *uses.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1)
            {
                name = format!("{name}_{count}");
            }
            entries.push(Entry { name, method, path, path_item, operation });
        }
    }
    entries
}

fn tool_name(id: &str) -> String {
    let words = id.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    name.truncate(MAX_NAME_BYTES);
    if name.is_empty() { "operation".to_owned() } else { name }
}
