//! Splits a message at its tags, code fences and JSON fields.
//!
//! A closing mark is found by a substring search, so a megabyte of retrieved text costs almost
//! nothing to step over.

use std::borrow::Cow;

use memchr::{memchr2, memmem};
use serde_json::Value;

use super::labels::{Label, Role};

const FENCE: &str = "```";
/// How many `<` and backticks are looked at in one part. Beyond them, it is plain text.
const MAX_MARKS: usize = 512;
/// How many times over one part may be searched for closing marks.
const MAX_SEARCHES: usize = 4;
const MAX_DEPTH: usize = 4;
const MAX_TAG_BYTES: usize = 400;
const MAX_JSON_BYTES: usize = 32 << 10;
/// How many parts are read at each end of a message.
const OUTER_PARTS: usize = 2;
/// Tags that lay text out, and say nothing of whose it is.
pub(super) const HTML: &str = "html|body|div|p|br|hr|span|a|b|i|u|em|strong|font|ul|ol|li|table|tbody|tr|td|th|h[1-6]|img|meta|o:p";

pub(super) struct Span<'a> {
    pub(super) role: Role,
    pub(super) text: Cow<'a, str>,
}

pub(super) fn split<'a>(parts: &'a [Cow<'_, str>]) -> Vec<Span<'a>> {
    let mut spans = Vec::new();
    let parts: Vec<&str> = parts.iter().map(|part| part.trim()).filter(|p| !p.is_empty()).collect();
    for (index, part) in parts.iter().enumerate() {
        if index >= OUTER_PARTS && index + OUTER_PARTS < parts.len() {
            continue;
        }
        let json = Some(part).filter(|part| part.starts_with('{') && part.len() <= MAX_JSON_BYTES);
        match json.and_then(|json| serde_json::from_str(json).ok()) {
            Some(object) => add_fields(object, Role::Unknown, &mut spans),
            None => {
                let search_bytes = MAX_SEARCHES * part.len().max(MAX_JSON_BYTES);
                Splitter { spans: &mut spans, marks: MAX_MARKS, search_bytes }.split(
                    part,
                    Role::Plain,
                    0,
                );
            }
        }
    }
    spans
}

fn add_fields(value: Value, role: Role, spans: &mut Vec<Span<'_>>) {
    match value {
        Value::String(text) => spans.push(Span { role, text: text.into() }),
        Value::Array(items) => items.into_iter().for_each(|item| add_fields(item, role, spans)),
        Value::Object(fields) => {
            for (key, value) in fields {
                let role = match key.as_str() {
                    _ if !role.may_be_own() => role,
                    "text" | "content" => Role::Request,
                    key => Label::new(key).role(),
                };
                add_fields(value, role, spans);
            }
        }
        _ => {}
    }
}

struct Splitter<'s, 'a> {
    spans: &'s mut Vec<Span<'a>>,
    /// What is left of [`MAX_MARKS`] and [`MAX_SEARCHES`].
    marks: usize,
    search_bytes: usize,
}

struct Element<'a> {
    role: Role,
    body: &'a str,
    after: &'a str,
}

impl<'a> Splitter<'_, 'a> {
    fn split(&mut self, mut text: &'a str, role: Role, depth: usize) {
        let mut from = 0;
        while self.marks > 0
            && depth < MAX_DEPTH
            && let Some(found) = memchr2(b'<', b'`', &text.as_bytes()[from..])
        {
            self.marks -= 1;
            let (before, rest) = text.split_at(from + found);
            let Some(element) = self.fence(rest).or_else(|| self.tag(rest)) else {
                from += found + 1;
                continue;
            };
            self.push(role, before);
            match element.role {
                // A tag that says nothing belongs to the request around it.
                Role::Unknown if role == Role::Request => self.split(element.body, role, depth + 1),
                inner if inner.may_be_own() => self.split(element.body, inner, depth + 1),
                inner => self.push(inner, element.body),
            }
            text = element.after;
            from = 0;
        }
        self.push(role, text);
    }

    fn push(&mut self, role: Role, text: &'a str) {
        let text = text.trim();
        self.spans.extend((!text.is_empty()).then(|| Span { role, text: text.into() }));
    }

    fn find(&mut self, text: &str, mark: &str) -> Option<usize> {
        let searched = &text.as_bytes()[..text.len().min(self.search_bytes)];
        let found = memmem::find(searched, mark.as_bytes());
        self.search_bytes -= found.unwrap_or(searched.len());
        found
    }

    fn fence(&mut self, text: &'a str) -> Option<Element<'a>> {
        let inside = text.strip_prefix(FENCE)?;
        let (body, after) = inside.split_at(self.find(inside, FENCE)?);
        let language_bytes = body.bytes().take(16).take_while(u8::is_ascii_alphanumeric).count();
        let (language, body) = body.split_at(language_bytes);
        let is_text = ["md", "markdown", "text", "txt", "log"].contains(&language);
        let role = if is_text { Role::Material } else { Role::Code };
        Some(Element { role, body, after: after.trim_start_matches('`') })
    }

    fn tag(&mut self, text: &'a str) -> Option<Element<'a>> {
        let start = text[..text.floor_char_boundary(MAX_TAG_BYTES)].strip_prefix('<')?;
        let (opening, _) = start.split_once('>')?;
        let (name, attributes) = opening.split_once(char::is_whitespace).unwrap_or((opening, ""));
        let is_name_char = |c: char| c.is_ascii_alphanumeric() || "_-:".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(is_name_char) {
            return None;
        }
        let is_layout = HTML.split('|').any(|tag| tag.eq_ignore_ascii_case(name))
            || matches!(name.as_bytes(), [b'h' | b'H', b'1'..=b'6']);
        // Mail programs mark these in a `class`, such as `gmail_quote`.
        let role = match (is_layout, name) {
            (true, _) if attributes.contains("signature") => Role::Boilerplate,
            (true, _) if attributes.contains("quote") => Role::Material,
            (true, _) => return None,
            (false, "pre" | "code") => Role::Code,
            (false, _) => Label::new(name).role(),
        };

        let inside = &text[opening.len() + 2..];
        let closing = format!("</{name}>");
        let mut end = self.find(inside, &closing)?;
        // Each element of the same name inside it has a closing tag of its own.
        let mut nested_from = 0;
        while self.marks > 0
            && let Some(found) = self.find(&inside[nested_from..end], &text[..=name.len()])
        {
            self.marks -= 1;
            nested_from += found + name.len() + 1;
            if inside[nested_from..].starts_with([' ', '>']) {
                let next = end + closing.len();
                let Some(found) = self.find(&inside[next..], &closing) else { break };
                end = next + found;
            }
        }
        Some(Element { role, body: &inside[..end], after: &inside[end + closing.len()..] })
    }
}
