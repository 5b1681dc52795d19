//! Filters the events of a model API.

use bytes::{Bytes, BytesMut};
use serde_json::Value;
use usher_protocol::sse::{Event, Parser};
use usher_protocol::value::{self, Edit, MAX_ANSWER_VALUES};
use usher_protocol::{Api, Fragment, Fragments};

use super::MAX_OPEN_TEXTS;
use crate::Screen;
use crate::screen::OpenText;

const SEQUENCE: &str = "sequence_number";

/// Follows one stream of events.
#[derive(Debug)]
pub struct EventFilter {
    api: &'static dyn Api,
    open: Vec<Open>,
    /// The events that were added, by which later ones are renumbered.
    added: u64,
}

#[derive(Debug)]
struct Open {
    key: String,
    text: OpenText,
    /// The name and data of an event that could carry its tail.
    template: (Vec<u8>, Value),
}

impl EventFilter {
    /// For a stream of `api`.
    pub fn new(api: &'static dyn Api) -> Self {
        Self { api, open: Vec::new(), added: 0 }
    }

    /// Takes some whole events, and returns those to pass on.
    pub fn pass(&mut self, screen: &mut Screen<'_>, events: &[u8]) -> Bytes {
        let mut passed = BytesMut::new();
        // No event is larger than all of them, so this cannot fail.
        drop(
            Parser::new(events.len())
                .push(events, |event| self.pass_one(screen, event, &mut passed)),
        );
        passed.freeze()
    }

    /// The events for all that is held back. `last` are those that end the stream.
    pub fn flush(&mut self, screen: &mut Screen<'_>, last: &[u8]) -> Bytes {
        let mut next = Value::Null;
        drop(Parser::new(last.len()).push(last, |event| {
            next = value::parse(event.data, MAX_ANSWER_VALUES).unwrap_or_default();
        }));
        let mut passed = BytesMut::new();
        self.end_texts(screen, |_| true, &next, &mut passed);
        passed.freeze()
    }

    fn pass_one(&mut self, screen: &mut Screen<'_>, event: Event<'_>, passed: &mut BytesMut) {
        let Ok(mut data) = value::parse(event.data, MAX_ANSWER_VALUES) else {
            let mut text = String::from_utf8_lossy(event.data).into_owned();
            screen.apply(&mut text);
            return Event { data: text.as_bytes(), ..event }.write_to(passed);
        };
        let Fragments { found, ended } = self.api.fragments(&data);
        let has_ended = |key: &str| ended.iter().any(|start| key.starts_with(start));
        let is_continued = |key: &str| found.iter().any(|fragment| fragment.key == key);
        let oldest = self
            .open
            .first()
            .filter(|_| self.open.len() > MAX_OPEN_TEXTS)
            .map(|open| open.key.clone());
        let is_over =
            |key: &str| (has_ended(key) || oldest.as_deref() == Some(key)) && !is_continued(key);
        self.end_texts(screen, is_over, &data, passed);

        // The pieces are taken out while the rest is screened, since a piece alone may pass for a value.
        let pieces: Vec<String> =
            found.iter().map(|one| swap_text(&mut data, one, String::new())).collect();
        let mut has_changed = screen.apply(&mut data);
        for (fragment, piece) in found.iter().zip(pieces) {
            let text = self.text_of(fragment, event.name, &data);
            let decided = screen.pass(text, piece.clone(), has_ended(&fragment.key));
            has_changed |= decided != piece;
            swap_text(&mut data, fragment, decided);
        }
        if let Some(number) = data[SEQUENCE].as_u64().filter(|_| self.added > 0) {
            data.set(SEQUENCE, number.saturating_add(self.added));
            has_changed = true;
        }
        match has_changed {
            true => Event { data: data.to_string().as_bytes(), ..event }.write_to(passed),
            false => event.write_to(passed),
        }
    }

    fn text_of(&mut self, fragment: &Fragment, name: &[u8], data: &Value) -> &mut OpenText {
        let known = self.open.iter().position(|open| open.key == fragment.key);
        let position = known.unwrap_or_else(|| {
            let template = (name.to_vec(), self.api.with_only(data, fragment));
            self.open.push(Open { key: fragment.key.clone(), text: OpenText::default(), template });
            self.open.len() - 1
        });
        &mut self.open[position].text
    }

    /// Passes on the tails of the texts that are over, before the event `next`.
    fn end_texts(
        &mut self,
        screen: &mut Screen<'_>,
        is_over: impl Fn(&str) -> bool,
        next: &Value,
        passed: &mut BytesMut,
    ) {
        for Open { mut text, template, .. } in self.open.extract_if(.., |open| is_over(&open.key)) {
            let (name, mut data) = template;
            let tail = screen.pass(&mut text, String::new(), true);
            if let Some(fragment) =
                self.api.fragments(&data).found.first().filter(|_| !tail.is_empty())
            {
                swap_text(&mut data, fragment, tail);
                data.set(
                    SEQUENCE,
                    next[SEQUENCE].as_u64().map(|number| number.saturating_add(self.added)),
                );
                self.added += 1;
                Event { name: &name, data: data.to_string().as_bytes() }.write_to(passed);
            }
        }
    }
}

fn swap_text(event: &mut Value, fragment: &Fragment, new: String) -> String {
    match event.pointer_mut(&fragment.pointer) {
        Some(Value::String(text)) => std::mem::replace(text, new),
        _ => String::new(),
    }
}
