//! Background tasks, and one server that plays all of a workflow's agents.

use hmac::{Hmac, KeyInit, Mac};

use super::agent::Call;
use super::{Agent, KEY, Reply, Usher, Value, ask_with, completion, eventually, json, usage};

pub(crate) const BACKGROUND: (&str, &str) = ("prefer", "respond-async");

/// A chat request for one agent.
pub(crate) fn to(agent: &str, text: &str) -> Value {
    ask_with(text, json!({"model": agent}))
}

/// The caller `app`, and `agent` under each of these names at a dollar a call. A name may be
/// followed by more keys. `more` continues the `agents` section.
pub(crate) fn cast(agent: &Agent, names: &[&str], more: &str) -> String {
    let entry = |name: &&str| {
        let (name, keys) = name.split_once(' ').unwrap_or((name, ""));
        let url = agent.url();
        format!(
            "  {name}: {{openai: {{url: '{url}', model: {name}}}, price: {{per_call: 1}}, {keys}}}\n"
        )
    };
    let agents: String = names.iter().map(entry).collect();
    format!(
        "callers:\n  app: {{key: {KEY}}}\n  other: {{key: other-key}}\nagents:\n{agents}{more}\n"
    )
}

/// The agent `flow`, with these steps.
pub(crate) fn flow(steps: &[&str]) -> String {
    let steps: String = steps.iter().map(|step| format!("        {step}\n")).collect();
    format!("  flow:\n    workflow:\n      steps:\n{steps}")
}

fn last_text(request: &Value) -> String {
    let content = &request["messages"].as_array().unwrap().last().unwrap()["content"];
    content.as_str().map_or_else(|| content.to_string(), str::to_owned)
}

#[track_caller]
pub(crate) fn assert_signed(post: &Call, secret: &str) {
    let signature = post.headers["x-usher-signature"].trim_start_matches("t=");
    let (time, signature) = signature.split_once(",v1=").unwrap();
    let signer = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    let expected = signer.chain_update(format!("{time}.{}", post.body)).finalize();
    assert_eq!(hex::encode(expected.into_bytes()), signature);
}

impl Agent {
    /// `script` gets the model and the last message, and gives the answer or an error status.
    pub(crate) fn playing(
        script: impl Fn(&str, &str) -> Result<String, u16> + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |call, wire| {
            if call.body.is_empty() {
                return wire.reply(200, "", "{}");
            }
            match script(call.json()["model"].as_str().unwrap(), &last_text(&call.json())) {
                Ok(text) => wire.reply(200, "", completion(&text, usage(10, 5))),
                Err(status) => wire.reply(status, "", json!({"error": {"message": "no"}})),
            }
        })
    }

    /// Each model answers `model(message)`.
    pub(crate) fn wrapping() -> Self {
        Self::playing(|model, text| Ok(format!("{model}({text})")))
    }

    /// The last message of each request for `model`.
    pub(crate) fn heard(&self, model: &str) -> Vec<String> {
        let requests =
            self.calls().into_iter().filter(|call| !call.body.is_empty()).map(|call| call.json());
        requests
            .filter(|request| request["model"] == model)
            .map(|request| last_text(&request))
            .collect()
    }
}

impl Usher {
    /// Sends a request to the background, and returns its task's id.
    #[track_caller]
    pub(crate) fn submit(&self, request: &Value) -> String {
        self.chat_with(&[BACKGROUND], request).accepted()
    }

    #[track_caller]
    pub(crate) fn task(&self, id: &str) -> Value {
        self.get(&format!("/v1/tasks/{id}")).ok().json()
    }

    /// The task once it has stopped working, which must be in `state`.
    #[track_caller]
    pub(crate) fn task_once(&self, id: &str, state: &str) -> Value {
        eventually(|| !["queued", "working"].contains(&self.task(id)["state"].as_str().unwrap()));
        let task = self.task(id);
        assert_eq!(task["state"], state, "{task:#}");
        task
    }

    /// `action` is `cancel` or `input`.
    pub(crate) fn act(&self, id: &str, action: &str, text: &str) -> Reply {
        self.post(&format!("/v1/tasks/{id}/{action}"))
            .bearer_auth(KEY)
            .json(&json!({"text": text}))
            .into()
    }
}

impl Reply {
    /// The id of the task that it acknowledges.
    #[track_caller]
    pub(crate) fn accepted(&self) -> String {
        assert_eq!(self.status, 202, "{}", self.text);
        self.json()["id"].as_str().unwrap().to_owned()
    }
}
