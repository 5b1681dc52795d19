//! A scripted agent that speaks Anthropic's Messages API, and the requests of a caller that does.

use super::agent::Call;
use super::{Agent, KEY, Reply, Usher, Value, Wire, json};

impl Agent {
    /// Answers "ok" as a message, reporting this usage.
    pub(crate) fn anthropic(usage: Value) -> Self {
        Self::new(move |call, wire| wire.answer_message(call, &usage))
    }
}

impl Wire {
    /// Clients go by an event's name, which repeats its `type`.
    pub(crate) fn typed_event(&mut self, data: Value) {
        self.piece(format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap()));
    }

    /// A stream's first events, up to the text "ok". As at Anthropic, the first count of the output
    /// is a placeholder.
    pub(crate) fn start_message(&mut self, usage: &Value) {
        let mut begun = anthropic_message(json!([]), Value::Null, usage);
        begun["usage"]["output_tokens"] = 1.into();
        let block = json!({"type": "text", "text": ""});
        let delta = json!({"type": "text_delta", "text": "ok"});
        self.start_stream("");
        self.typed_event(json!({"type": "message_start", "message": begun}));
        self.typed_event(json!({"type": "ping"}));
        self.typed_event(
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
        );
        self.typed_event(json!({"type": "content_block_delta", "index": 0, "delta": delta}));
    }

    pub(crate) fn answer_message(&mut self, call: &Call, usage: &Value) {
        if call.json()["stream"] != true {
            let content = json!([{"type": "text", "text": "ok"}]);
            return self.reply(200, "", anthropic_message(content, "end_turn".into(), usage));
        }
        let stop = json!({"stop_reason": "end_turn", "stop_sequence": null});
        let mut output = json!({"output_tokens": usage["output_tokens"]});
        if let Some(iterations) = usage.get("iterations") {
            output["iterations"] = iterations.clone();
        }
        self.start_message(usage);
        self.typed_event(json!({"type": "content_block_stop", "index": 0}));
        self.typed_event(json!({"type": "message_delta", "delta": stop, "usage": output}));
        self.typed_event(json!({"type": "message_stop"}));
        self.piece("");
    }
}

fn anthropic_message(content: Value, stop_reason: Value, usage: &Value) -> Value {
    json!({
        "id": "msg_1", "type": "message", "role": "assistant", "model": "small",
        "content": content, "stop_reason": stop_reason, "stop_sequence": null, "usage": usage,
    })
}

impl Usher {
    /// A Messages request, with the headers of Anthropic's clients and some more.
    pub(crate) fn messages(&self, headers: &[(&str, &str)], request: &Value) -> Reply {
        let usual = [("x-api-key", KEY), ("anthropic-version", "2023-06-01")];
        let post = self.post("/v1/messages").json(request);
        usual
            .iter()
            .chain(headers)
            .fold(post, |post, (name, value)| post.header(*name, *value))
            .into()
    }
}
