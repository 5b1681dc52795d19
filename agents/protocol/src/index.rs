//! Where a request's texts and attachments are. Routing and estimates read this, whatever the
//! caller's protocol, so that no request is decoded for their sake.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use crate::json_body::{MAX_ITEMS, must_be};
use crate::{File, InvalidRequest, JsonBody, Message, Part, Speaker, json, text_of, tokens};

/// A short id or name is within what each message is allowed for its template.
pub(crate) const SHORTEST_COUNTED_FIELD: usize = 48;
pub(crate) const MAX_ID_BYTES: usize = 256;
pub(crate) const TEXT_MEDIA_TYPES: [&str; 4] =
    ["text/", "text\\/", "application/json", "application/xml"];
/// A chat template wraps each message, and the start of the answer, in a few tokens.
const TOKENS_PER_MESSAGE: u64 = 4;
/// What OpenAI counts for a picture of six tiles, and for one in low detail.
const IMAGE_TOKENS: u64 = 1105;
const LOW_DETAIL_IMAGE_TOKENS: u64 = 85;
/// Ten tokens a second of audio that is compressed to about 64 kbit/s.
const AUDIO_BYTES_PER_TOKEN: u64 = 1000;
/// About a thousand tokens for a page of about 50 kB.
const FILE_BYTES_PER_TOKEN: u64 = 64;
/// Text takes about three bytes a token where it is dense, and base64 makes four of those.
const TEXT_FILE_BYTES_PER_TOKEN: u64 = 4;

impl Piece {
    fn attachment_tokens(&self) -> Option<u64> {
        let bytes = self.span.len() as u64;
        match self.kind {
            PieceKind::Text | PieceKind::Structure => None,
            PieceKind::Tokens(count) => Some(count.into()),
            PieceKind::Image => Some(IMAGE_TOKENS),
            PieceKind::LowDetailImage => Some(LOW_DETAIL_IMAGE_TOKENS),
            PieceKind::Audio => Some(bytes.div_ceil(AUDIO_BYTES_PER_TOKEN)),
            PieceKind::TextFile => Some(bytes / TEXT_FILE_BYTES_PER_TOKEN),
            PieceKind::File => Some((bytes / FILE_BYTES_PER_TOKEN).max(IMAGE_TOKENS)),
        }
    }
}

/// A request's messages, as places in its JSON.
#[derive(Debug, Clone, Default)]
pub struct Index {
    json: Bytes,
    /// Those of the messages, and after them the tools' definitions and the like.
    pieces: Vec<Piece>,
    messages: Vec<Outline>,
    /// Which of `messages` are the user's.
    user_turns: Vec<usize>,
    has_tools: bool,
    predicted_bytes: usize,
}

#[derive(Debug, Clone)]
struct Piece {
    kind: PieceKind,
    /// Of an attachment, only the length is read.
    span: Range<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PieceKind {
    /// A JSON string.
    Text,
    /// JSON that the model reads, such as tool calls.
    Structure,
    /// A list of this many tokens' numbers.
    Tokens(u32),
    Image,
    LowDetailImage,
    Audio,
    /// A document of plain text.
    TextFile,
    /// A document, a video or any other encoded attachment.
    File,
}

/// A message's speaker, and which of the pieces are its own.
#[derive(Debug, Clone)]
struct Outline {
    speaker: Speaker,
    pieces: Range<usize>,
    tool_call_id: Option<Range<usize>>,
}

/// One message of an [`Index`].
#[derive(Debug, Clone, Copy)]
pub struct IndexedMessage<'a> {
    index: &'a Index,
    outline: &'a Outline,
}

impl<'a> IndexedMessage<'a> {
    /// Who wrote it.
    pub fn speaker(self) -> Speaker {
        self.outline.speaker
    }

    /// The tool call that it answers.
    pub fn tool_call_id(self) -> Option<Cow<'a, str>> {
        json::text(&self.index.json[self.outline.tool_call_id.clone()?])
    }

    /// Its text parts, in order.
    pub fn texts(self) -> impl Iterator<Item = Cow<'a, str>> {
        let pieces = self.index.pieces[self.outline.pieces.clone()].iter();
        let texts = pieces.filter(|piece| piece.kind == PieceKind::Text);
        texts.filter_map(move |piece| json::text(&self.index.json[piece.span.clone()]))
    }
}

/// Building.
impl Index {
    /// What it takes in memory besides the request's bytes, with the copy that a count is made on.
    pub fn footprint(&self) -> u64 {
        let pieces = self.pieces.capacity() * size_of::<Piece>();
        let messages = self.messages.capacity() * size_of::<Outline>();
        2 * (pieces + messages + self.user_turns.capacity() * size_of::<usize>()) as u64
    }

    pub(crate) fn new(json: Bytes) -> Self {
        Self { json, ..Self::default() }
    }

    pub(crate) fn of_messages(messages: &[Message]) -> Self {
        let mut index = Self::default();
        let mut json = Vec::new();
        for Message { speaker, parts } in messages {
            let mut add_text = |index: &mut Self, text: &str| {
                let start = json.len();
                // A string written to memory cannot fail.
                drop(serde_json::to_writer(&mut json, text));
                index.add(PieceKind::Text, start..json.len());
            };
            if *speaker == Speaker::User && parts.iter().any(|part| matches!(part, Part::File(_))) {
                for part in parts {
                    match part {
                        Part::File(file) => index.add(kind_of(file), 0..file.url().len()),
                        _ => add_text(&mut index, &part.as_text()),
                    }
                }
            } else {
                add_text(&mut index, &text_of(parts));
            }
            index.end_message(*speaker, None);
        }
        Self { json: json.into(), ..index }
    }

    pub(crate) fn add(&mut self, kind: PieceKind, span: Range<usize>) {
        self.pieces.push(Piece { kind, span });
    }

    /// Makes one message of the pieces that were added since the last.
    pub(crate) fn end_message(&mut self, speaker: Speaker, tool_call_id: Option<Range<usize>>) {
        let first = self.messages.last().map_or(0, |last| last.pieces.end);
        if speaker == Speaker::User {
            self.user_turns.push(self.messages.len());
        }
        self.messages.push(Outline { speaker, pieces: first..self.pieces.len(), tool_call_id });
    }

    pub(crate) fn check_size(&self) -> Result<(), InvalidRequest> {
        let too_many = || must_be("messages", format_args!("at most {MAX_ITEMS} parts in all"));
        (self.pieces.len() <= MAX_ITEMS).then_some(()).ok_or_else(too_many)
    }

    /// Adds the rest that the model may read: the fields `tools` and `more`, and any that Usher does
    /// not know, since servers put fields of their own, such as `documents`, into the prompt.
    pub(crate) fn add_fields(&mut self, body: &JsonBody, tools: &[&str], more: &[&str]) {
        let mut lists = tools.iter().filter_map(|name| body.value(name));
        self.has_tools = lists.any(|list| list.contains(&b'{'));
        let known = tools.iter().chain(more).filter_map(|name| body.span(name));
        let others = body.other_fields().map(|(_, span)| span);
        for span in known.chain(others.filter(|span| span.len() >= SHORTEST_COUNTED_FIELD)) {
            self.add(PieceKind::Structure, span);
        }
    }

    pub(crate) fn set_prediction(&mut self, bytes: usize) {
        self.predicted_bytes = bytes;
    }
}

fn kind_of(file: &File) -> PieceKind {
    match file.kind() {
        _ if file.is_image() => PieceKind::Image,
        kind if kind.starts_with("audio/") => PieceKind::Audio,
        kind if TEXT_MEDIA_TYPES.iter().any(|text| kind.starts_with(text)) => PieceKind::TextFile,
        _ => PieceKind::File,
    }
}

/// Reading.
impl Index {
    /// The conversation, oldest message first.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = IndexedMessage<'_>> {
        self.messages.iter().map(|outline| IndexedMessage { index: self, outline })
    }

    /// How many of the messages are the user's.
    pub fn user_turns(&self) -> usize {
        self.user_turns.len()
    }

    /// The texts of the user's message that is `back` before the last.
    pub fn user_texts(&self, back: usize) -> Vec<Cow<'_, str>> {
        let outline = self.user_turns.iter().nth_back(back).map(|at| &self.messages[*at]);
        outline
            .into_iter()
            .flat_map(|outline| IndexedMessage { index: self, outline }.texts())
            .collect()
    }

    /// Whether any message holds a picture.
    pub fn has_images(&self) -> bool {
        self.has(PieceKind::Image) || self.has(PieceKind::LowDetailImage)
    }

    pub(crate) fn has(&self, kind: PieceKind) -> bool {
        self.pieces.iter().any(|piece| piece.kind == kind)
    }

    /// Whether the request defines any tool.
    pub fn has_tools(&self) -> bool {
        self.has_tools
    }
}

/// Estimating. Attachments count by their kind, never as text.
impl Index {
    /// A number that [`Index::count_input`] cannot pass, found without a tokenizer.
    pub fn input_ceiling(&self) -> u64 {
        let (text_bytes, attachment_tokens) = self.sizes();
        text_bytes + attachment_tokens + self.template_tokens()
    }

    /// A guess at the input from its length.
    pub fn rough_input(&self) -> u64 {
        let (text_bytes, attachment_tokens) = self.sizes();
        tokens::rough(text_bytes) + attachment_tokens + self.template_tokens()
    }

    /// The input by a real tokenizer. This blocks, so call it off the I/O threads.
    pub fn count_input(&self) -> u64 {
        let texts: Vec<Cow<'_, str>> = self
            .readable()
            .map(|bytes| json::text(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes)))
            .collect();
        tokens::count(texts.iter().map(AsRef::as_ref)) + self.sizes().1 + self.template_tokens()
    }

    /// The size of the predicted output. What the model rejects of it is billed beyond the cap.
    pub fn rough_prediction(&self) -> u64 {
        tokens::rough(self.predicted_bytes as u64)
    }

    /// The JSON values that the model may read as text.
    fn readable(&self) -> impl Iterator<Item = &[u8]> {
        let pieces = self.pieces.iter().filter(|piece| piece.attachment_tokens().is_none());
        pieces.map(|piece| &self.json[piece.span.clone()])
    }

    fn sizes(&self) -> (u64, u64) {
        let text_bytes = self.readable().map(|bytes| bytes.len() as u64).sum();
        (text_bytes, self.pieces.iter().filter_map(Piece::attachment_tokens).sum())
    }

    fn template_tokens(&self) -> u64 {
        (self.messages.len() as u64 + 1) * TOKENS_PER_MESSAGE
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::openai::Chat;
    use crate::{Api, Request};

    fn index_of(body: &Value) -> Index {
        Chat.decode(body.to_string().into()).unwrap().index
    }

    #[test]
    fn a_picture_counts_as_a_picture() {
        let url = format!("data:image/png;base64,{}", "A".repeat(2 << 20));
        let content = json!([
            {"type": "text", "text": "What is this?"},
            {"type": "image_url", "image_url": {"url": url}},
        ]);
        let body = json!({"messages": [{"role": "user", "content": content}]});
        let request = index_of(&body);
        assert_eq!(request.count_input(), 4 + IMAGE_TOKENS + 2 * TOKENS_PER_MESSAGE);
        assert!(request.input_ceiling() < 1200);
    }

    #[test]
    fn tool_definitions_count() {
        let tools = json!([{"function": {"name": "f", "description": " word".repeat(500)}}]);
        let body = json!({"messages": [{"role": "user", "content": "hi"}], "tools": tools});
        assert!(index_of(&body).count_input() > 500);
    }

    #[test]
    fn text_counts_wherever_the_body_has_it() {
        let text = " word".repeat(5000);
        let message = |fields| json!({"messages": [fields]});
        let part = |part| message(json!({"content": [part]}));
        let file = format!("data:text/plain;base64,{}", "IHdv".repeat(8000));
        for body in [
            json!({"messages": [{}], "documents": [{"text": text}]}),
            json!({"messages": [{}], "prediction": {"content": text}}),
            message(json!({"images": ["a", "b", "c", "d", "e"]})),
            part(json!({"type": "image_url", "text": text})),
            part(json!({"type": "file", "file": {"file_data": file}})),
        ] {
            let counted = index_of(&body).count_input();
            assert!(counted >= 5000, "{counted} in {:.80}", body.to_string());
        }
    }

    #[test]
    fn text_counts_in_any_field_of_a_message() {
        let body =
            json!({"messages": [{"role": "assistant", "reasoning_content": " word".repeat(500)}]});
        assert!(index_of(&body).count_input() > 500);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_ceiling_is_one(text: String) {
            let request = Request::of_text(&text).index;
            prop_assert!(request.count_input() <= request.input_ceiling());
        }
    }
}
