//! Where a caller wants to be told of its task, in either version.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Dialect;
use crate::value::Edit;

/// A push notification config. It has no `Debug`, since all of it may be secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PushConfig {
    /// Names it among its task's configs.
    pub id: Option<String>,
    /// Where to post.
    pub url: String,
    /// Sent back with each post.
    pub token: Option<String>,
    /// That of the post's `Authorization`.
    pub scheme: Option<String>,
    /// What follows the scheme.
    pub credentials: Option<String>,
}

impl PushConfig {
    /// Reads a config of either version. `None` if it has no URL.
    pub fn read(given: &Value) -> Option<Self> {
        let config = given.get("pushNotificationConfig").unwrap_or(given);
        let (text, proof) =
            (|text: Option<&str>| text.map(str::to_owned), &config["authentication"]);
        Some(Self {
            id: text(config.text("id")),
            url: text(config.text("url"))?,
            token: text(config.text("token")),
            scheme: text(proof.text("scheme").or(proof["schemes"][0].as_str())),
            credentials: text(proof.text("credentials")),
        })
    }

    /// This config of the task `task`, without its credentials.
    pub fn write(&self, task: &str, dialect: Dialect) -> Value {
        let mut config = json!({"id": self.id, "url": self.url});
        config.set("token", self.token.as_deref());
        let scheme = self.scheme.as_ref();
        if dialect == Dialect::V03 {
            config.set("authentication", scheme.map(|scheme| json!({"schemes": [scheme]})));
            return json!({"taskId": task, "pushNotificationConfig": config});
        }
        config.set("authentication", scheme.map(|scheme| json!({"scheme": scheme})));
        config.set("taskId", task);
        config
    }
}
