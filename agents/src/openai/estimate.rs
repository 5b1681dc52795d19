//! How many input tokens a request will cost. Attachments count by kind, never as text.

use std::borrow::Cow;

use super::ChatRequest;
use super::message::{Part, PartKind, SHORTEST_COUNTED_FIELD};
use super::request::Field;
use crate::{json, tokens};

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

impl Part {
    fn attachment_tokens(&self) -> Option<u64> {
        let bytes = self.span.len() as u64;
        match self.kind {
            PartKind::Text | PartKind::Structure => None,
            PartKind::Image => Some(IMAGE_TOKENS),
            PartKind::LowDetailImage => Some(LOW_DETAIL_IMAGE_TOKENS),
            PartKind::Audio => Some(bytes.div_ceil(AUDIO_BYTES_PER_TOKEN)),
            PartKind::TextFile => Some(bytes / TEXT_FILE_BYTES_PER_TOKEN),
            PartKind::File => Some((bytes / FILE_BYTES_PER_TOKEN).max(IMAGE_TOKENS)),
        }
    }
}

impl ChatRequest {
    /// A number that [`ChatRequest::count_input`] cannot pass, found without a tokenizer.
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
        self.span(Field::Prediction).map_or(0, |span| tokens::rough(span.len() as u64))
    }

    /// The JSON values that the model may read as text. Servers put fields of their own, such as
    /// `documents`, into the prompt.
    fn readable(&self) -> impl Iterator<Item = &[u8]> {
        let parts = self.parts.iter().filter(|part| part.attachment_tokens().is_none());
        let definitions =
            [Field::Tools, Field::Functions, Field::ResponseFormat, Field::Prediction];
        let definitions = definitions.into_iter().filter_map(|field| self.span(field));
        let others = self.other_fields.iter().map(|(_, value)| value.clone());
        let others = others.filter(|value| value.len() >= SHORTEST_COUNTED_FIELD);
        let spans = parts.map(|part| part.span.clone()).chain(definitions).chain(others);
        spans.map(|span| &self.body[span])
    }

    fn sizes(&self) -> (u64, u64) {
        let text_bytes = self.readable().map(|bytes| bytes.len() as u64).sum();
        (text_bytes, self.parts.iter().filter_map(Part::attachment_tokens).sum())
    }

    fn template_tokens(&self) -> u64 {
        (self.messages().count() as u64 + 1) * TOKENS_PER_MESSAGE
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_picture_counts_as_a_picture() {
        let url = format!("data:image/png;base64,{}", "A".repeat(2 << 20));
        let content = json!([
            {"type": "text", "text": "What is this?"},
            {"type": "image_url", "image_url": {"url": url}},
        ]);
        let body = json!({"messages": [{"role": "user", "content": content}]});
        let request = ChatRequest::decode(body.to_string().into()).unwrap();
        assert_eq!(request.count_input(), 4 + IMAGE_TOKENS + 2 * TOKENS_PER_MESSAGE);
        assert!(request.input_ceiling() < 1200);
    }

    #[test]
    fn tool_definitions_count() {
        let tools = json!([{"function": {"name": "f", "description": " word".repeat(500)}}]);
        let body = json!({"messages": [{"role": "user", "content": "hi"}], "tools": tools});
        assert!(ChatRequest::decode(body.to_string().into()).unwrap().count_input() > 500);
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
            let counted = ChatRequest::decode(body.to_string().into()).unwrap().count_input();
            assert!(counted >= 5000, "{counted} in {:.80}", body.to_string());
        }
    }

    #[test]
    fn text_counts_in_any_field_of_a_message() {
        let body =
            json!({"messages": [{"role": "assistant", "reasoning_content": " word".repeat(500)}]});
        assert!(ChatRequest::decode(body.to_string().into()).unwrap().count_input() > 500);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_ceiling_is_one(text: String) {
            let request = ChatRequest::from_text(&text).unwrap();
            prop_assert!(request.count_input() <= request.input_ceiling());
        }
    }
}
