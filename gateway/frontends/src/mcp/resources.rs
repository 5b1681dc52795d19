//! Whose each resource's URI is, where one path shows several servers.
//!
//! A URI stays as its server wrote it, unless that would lead to another server. Then it gets an alias.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use usher_fleet::Tool;
use usher_pipeline::{Error, Owner};
use usher_protocol::Manifest;
use usher_protocol::value::Edit;
use usher_store::{KvEntry, hash_key};

use super::Catalog;
use super::lists::renamed;

/// Hosts show only pages of this scheme, so an alias keeps it.
const PAGE_SCHEME: &str = "ui://";
/// Where a tool names the page that shows its results: in MCP Apps, its draft, and OpenAI's Apps SDK.
const PAGE_POINTERS: [&str; 3] =
    ["/_meta/ui/resourceUri", "/_meta/ui~1resourceUri", "/_meta/openai~1outputTemplate"];
const LINK_LIFETIME: Duration = Duration::from_hours(7 * 24);
const MAX_KEPT_LINKS: usize = 256;

/// A server, and its own URI for a resource.
type Located = (Arc<str>, String);

/// A scheme allows fewer characters than a name does.
fn prefix(server: &str) -> String {
    let is_plain = server.starts_with(char::is_alphabetic)
        && server.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    if is_plain { format!("{server}+") } else { format!("x{}+", &hash_key([server])[..10]) }
}

pub(super) fn alias(server: &str, uri: &str) -> String {
    match uri.strip_prefix(PAGE_SCHEME) {
        Some(page) => format!("{PAGE_SCHEME}{}{page}", prefix(server)),
        None => prefix(server) + uri,
    }
}

fn without_alias(server: &str, uri: &str) -> Option<String> {
    let scheme = if uri.starts_with(PAGE_SCHEME) { PAGE_SCHEME } else { "" };
    Some(format!("{scheme}{}", uri[scheme.len()..].strip_prefix(&prefix(server))?))
}

fn has_page(manifest: &Manifest, uri: &str) -> bool {
    let names_it = |tool: &Value| {
        PAGE_POINTERS.iter().any(|pointer| tool.pointer(pointer).is_some_and(|page| page == uri))
    };
    uri.starts_with(PAGE_SCHEME) && manifest.tools.iter().any(names_it)
}

impl Catalog<'_> {
    /// Every server's resources or templates, whose URIs are under `key`.
    pub(super) fn addressed(&self, items: fn(&Manifest) -> &Vec<Value>, key: &str) -> Vec<Value> {
        let mut seen = HashSet::new();
        let mut listed = Vec::new();
        for (server, manifest) in self.servers() {
            for (item, uri) in
                items(manifest).iter().filter_map(|item| Some((item, item.text(key)?)))
            {
                listed.push(match seen.insert(uri) {
                    true => item.clone(),
                    false => renamed(item, key, &alias(server, uri)),
                });
            }
        }
        listed
    }

    /// By what the servers list.
    fn listed_resource(&self, uri: &str) -> Option<Located> {
        let at = |server: &Arc<str>| (Arc::clone(server), uri.to_owned());
        if let Some(server) = self.server() {
            return Some(at(&server.agent));
        }
        let first = |has: fn(&Manifest, &str) -> bool| {
            self.servers().find(|(_, manifest)| has(manifest, uri)).map(|(server, _)| at(server))
        };
        let aliased = || {
            self.servers()
                .find_map(|(server, _)| Some((Arc::clone(server), without_alias(server, uri)?)))
        };
        let fit = |manifest: &Manifest| {
            let templates = manifest.templates.iter();
            let starts = templates.filter_map(|item| item.text("uriTemplate")?.split('{').next());
            starts.filter(|start| uri.starts_with(start)).map(str::len).max()
        };
        let templated = || {
            let fits =
                self.servers().filter_map(|(server, manifest)| Some((server, fit(manifest)?)));
            fits.min_by_key(|(_, length)| std::cmp::Reverse(*length)).map(|(server, _)| at(server))
        };
        first(|manifest, uri| manifest.resources.iter().any(|item| item["uri"] == uri))
            .or_else(aliased)
            .or_else(|| first(has_page))
            .or_else(templated)
    }

    /// The server that has a resource or a template, or whose tool has handed out a link to it.
    pub(super) async fn resource(&self, uri: &str) -> Result<Option<Located>, Error> {
        if let Some(listed) = self.listed_resource(uri) {
            return Ok(Some(listed));
        }
        let key = Owner::from(self.identity).resource_key(uri);
        let server = self.context.services.kv.get::<Arc<str>>(&key).await?;
        Ok(server.map(|server| (server, uri.to_owned())))
    }

    /// A tool's definition under its public name, with a page that leads to its own server.
    pub(super) fn public_tool(&self, name: &str, tool: &Tool) -> Value {
        let mut definition = renamed(tool.definition(), "name", name);
        for pointer in PAGE_POINTERS {
            if let Some(Value::String(page)) = definition.pointer_mut(pointer)
                && self.listed_resource(page).is_some_and(|(server, _)| server != tool.agent)
            {
                *page = alias(&tool.agent, page);
            }
        }
        definition
    }

    /// Has each link in a result from `server` lead back to that server.
    pub(super) async fn claim_links(&self, server: &str, result: &mut Value) {
        let kv = &self.context.services.kv;
        let links =
            result.each_mut("content").iter_mut().filter(|item| item["type"] == "resource_link");
        let mut has_kept = false;
        for link in links.take(MAX_KEPT_LINKS) {
            let uri = link.text("uri").unwrap_or_default().to_owned();
            // A client fetches a web address itself, and could not fetch an alias.
            let is_on_web = uri.starts_with("https://") || uri.starts_with("http://");
            match self.resource(&uri).await {
                Ok(Some((holder, _))) if *holder == *server => {}
                Ok(None) if kv.check_room(self.identity.name()).is_ok() => {
                    let key = Owner::from(self.identity).resource_key(&uri);
                    kv.put_for(self.identity.name(), KvEntry::new(key, &server, LINK_LIFETIME));
                    has_kept = true;
                }
                _ if is_on_web => {}
                _ => link.set("uri", alias(server, &uri)),
            }
        }
        if has_kept {
            kv.share().await;
        }
    }
}
