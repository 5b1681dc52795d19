//! What the demo shows in the terminal, as a caller of its own gateway.

use std::time::Duration;

use anyhow::Context;
use http::HeaderMap;
use serde_json::{Value, json};
use usher_pipeline::Services;
use usher_router::Query;

use crate::cli::output::say;

const WITH_CARD: &str = "Is a card number like 4111 1111 1111 1111 kept in the recording?";
const EXPENSE: &str = "3 * 189.50";
/// No trigger is like it, until it has had a verdict.
const UNFAMILIAR: &str = "Is support staffed in Lisbon?";
const LEARNING_POLLS: usize = 100;
const LEARNING_POLL: Duration = Duration::from_millis(100);
const SHOWN_BYTES: usize = 160;

pub(super) struct Tour<'a> {
    pub(super) services: &'a Services,
    pub(super) client: reqwest::Client,
    /// The gateway's, up to `/v1`.
    pub(super) url: String,
    pub(super) key: &'a str,
}

struct Reply {
    headers: HeaderMap,
    body: Value,
}

pub(super) fn request(model: &str, text: &str) -> Value {
    json!({"model": model, "messages": [{"role": "user", "content": text}]})
}

impl Reply {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    fn target(&self) -> String {
        let target = format!("{}/{}", self.header("x-usher-agent"), self.header("x-usher-skill"));
        target.trim_end_matches('/').to_owned()
    }

    fn excerpt(&self) -> anyhow::Result<String> {
        let answer = self.body["choices"][0]["message"]["content"].as_str();
        let answer = answer.context("a sample agent gave no answer")?;
        let shown = &answer[..answer.floor_char_boundary(SHOWN_BYTES)];
        Ok(format!("{shown}{}", if shown.len() < answer.len() { "…" } else { "" }))
    }
}

impl Tour<'_> {
    async fn post(&self, path: &str, body: Value) -> anyhow::Result<Reply> {
        let request = self.client.post(format!("{}/{path}", self.url)).bearer_auth(self.key);
        let response = request.json(&body).send().await?.error_for_status()?;
        Ok(Reply { headers: response.headers().clone(), body: response.json().await? })
    }

    async fn chat(&self, model: &str, text: &str) -> anyhow::Result<Reply> {
        self.post("chat/completions", request(model, text)).await
    }

    pub(super) async fn show_route(&self, text: &str) -> anyhow::Result<()> {
        let reply = self.chat("auto", text).await?;
        let router = &self.services.snapshot().router;
        let why = router.route(&Query::new(&text)).await?.reason(router.settings());
        say!("> {text}")?;
        say!("  went to  {}", reply.target())?;
        say!("  by       {}: {why}", reply.header("x-usher-stage"))?;
        say!("  cost     ${}", reply.header("x-usher-cost-usd"))?;
        say!("  answer   {}\n", reply.excerpt()?)
    }

    pub(super) async fn show_guard(&self) -> anyhow::Result<()> {
        let reply = self.chat("auto", WITH_CARD).await?;
        say!("A guard keeps card numbers from the agents, the router and the recording:\n")?;
        say!("> {WITH_CARD}")?;
        say!("  guards   {}\n", reply.header("x-usher-guards"))
    }

    pub(super) async fn show_approval(&self) -> anyhow::Result<()> {
        let reply = self.chat("expenses", EXPENSE).await?;
        say!("A workflow adds up an expense, and then waits for a person's approval:\n")?;
        say!("> {EXPENSE}")?;
        say!("  asks     {}", reply.excerpt()?)?;
        say!("  waits    on the dashboard's Tasks page, where you can approve or reject it\n")
    }

    pub(super) async fn show_learning(&self) -> anyhow::Result<()> {
        let first = self.chat("auto", UNFAMILIAR).await?;
        let verdict = json!({"request_id": first.header("x-usher-request-id"), "agent": "clock"});
        self.post("feedback", verdict).await?;
        for _ in 0..LEARNING_POLLS {
            if self.post("route", request("auto", UNFAMILIAR)).await?.body["agent"] == "clock" {
                break;
            }
            tokio::time::sleep(LEARNING_POLL).await;
        }
        say!("The router learns from a caller's feedback:\n")?;
        say!("> {UNFAMILIAR}")?;
        say!("  at first {}", first.target())?;
        say!("  verdict  it was one for the clock")?;
        say!("  now      {}\n", self.chat("auto", UNFAMILIAR).await?.target())
    }
}
