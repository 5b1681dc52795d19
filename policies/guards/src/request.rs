//! A request in a form whose texts can be changed.

use serde_json::Value;
use usher_protocol::openai::embeddings;
use usher_protocol::value::{self, Edit, MAX_REQUEST_VALUES};
use usher_protocol::{A2aSend, InvalidRequest, McpCall, Message, Part, Request, Wire, a2a};

use crate::{Texts, Visitor};

/// A copy of all that a request says.
#[derive(Debug)]
pub struct RequestTexts {
    /// The messages that `own_form` does not hold.
    messages: Vec<Message>,
    /// Its body, or its parameters.
    own_form: Value,
}

impl RequestTexts {
    /// It fails if a guard could not read all of `request`.
    pub fn of(request: &Request) -> Result<Self, InvalidRequest> {
        let unreadable =
            |cause| InvalidRequest::new(format_args!("a guard cannot read the request: {cause}"));
        let mut messages = request.kept_messages().unwrap_or_default().to_vec();
        let own_form = match &request.wire {
            Wire::Model(_, body) | Wire::Embeddings(body) => {
                value::parse(body.bytes(), MAX_REQUEST_VALUES).map_err(unreadable)?
            }
            Wire::A2a(A2aSend { params, .. }) | Wire::Mcp(McpCall { params, .. }) => {
                messages.pop();
                params.clone()
            }
            Wire::None | Wire::Http(_) => Value::Null,
        };
        if request.is_embedding() && own_form.each("input").iter().any(|item| !item.is_string()) {
            return Err(InvalidRequest::of(
                "input",
                "a guard cannot read tokens; send `input` as text",
            ));
        }
        Ok(Self { messages, own_form })
    }

    /// `original`, with these texts.
    pub fn into_request(self, original: &Request) -> Result<Request, InvalidRequest> {
        let Self { mut messages, own_form: params } = self;
        let wire = match &original.wire {
            Wire::Model(api, _) => return api.decode(params.to_string().into()),
            Wire::Embeddings(_) => return embeddings::decode(params.to_string().into()),
            Wire::A2a(A2aSend { blocks, references, .. }) => {
                messages
                    .push(Message::user(a2a::read_parts(&params["message"]).flatten().collect()));
                Wire::A2a(A2aSend { params, blocks: *blocks, references: references.clone() })
            }
            Wire::Mcp(call) => {
                let call = McpCall { params, ..*call };
                messages.push(Message::user(vec![Part::Data(call.arguments())]));
                Wire::Mcp(call)
            }
            other => other.clone(),
        };
        Ok(original.with_messages(messages, wire))
    }
}

impl Texts for RequestTexts {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.messages.visit(visitor);
        self.own_form.visit(visitor);
    }
}
