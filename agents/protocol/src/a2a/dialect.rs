//! Translates between A2A 0.3 and 1.0, in place. Each step leaves alone what is already right.

use serde_json::{Value, json};

use super::TaskState;
use crate::value::Edit;

/// A version of A2A, as it is on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// 0.3, and the 0.2 that it extends.
    V03,
    /// 1.0.
    V1,
}

/// What a request asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the specification's operations")]
pub enum Method {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    ExtendedCard,
    SetPush,
    GetPush,
    ListPush,
    DeletePush,
}

/// Each method's names in 1.0 and in 0.3.
const METHODS: [(Method, &str, &str); 11] = [
    (Method::Send, "SendMessage", "message/send"),
    (Method::Stream, "SendStreamingMessage", "message/stream"),
    (Method::Get, "GetTask", "tasks/get"),
    (Method::List, "ListTasks", "tasks/list"),
    (Method::Cancel, "CancelTask", "tasks/cancel"),
    (Method::Subscribe, "SubscribeToTask", "tasks/resubscribe"),
    (Method::ExtendedCard, "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
    (Method::SetPush, "CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"),
    (Method::GetPush, "GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"),
    (Method::ListPush, "ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"),
    (Method::DeletePush, "DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"),
];

/// Each update's key in 1.0, and its `kind` in 0.3.
const UPDATES: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("statusUpdate", "status-update"),
    ("artifactUpdate", "artifact-update"),
];

/// A file's fields in 1.0 and in 0.3.
const FILE_FIELDS: [(&str, &str); 4] =
    [("raw", "bytes"), ("url", "uri"), ("mediaType", "mimeType"), ("filename", "name")];

/// The fields that Usher reads or rewrites.
const PARAMETERS: [&str; 9] = [
    "message",
    "configuration",
    "tenant",
    "historyLength",
    "contextId",
    "pageSize",
    "pageToken",
    "statusTimestampAfter",
    "includeArtifacts",
];
const MESSAGE_FIELDS: [&str; 6] =
    ["messageId", "contextId", "taskId", "referenceTaskIds", "parts", "role"];
const SETTINGS: [&str; 5] = [
    "blocking",
    "returnImmediately",
    "historyLength",
    "pushNotificationConfig",
    "taskPushNotificationConfig",
];

impl Method {
    /// The method of that name, and the dialect that the name belongs to.
    pub fn named(name: &str) -> Option<(Self, Dialect)> {
        let (method, new, _) = METHODS.iter().find(|(_, new, old)| name == *new || name == *old)?;
        Some((*method, if name == *new { Dialect::V1 } else { Dialect::V03 }))
    }

    /// Its name on the wire.
    pub fn name(self, dialect: Dialect) -> &'static str {
        let (_, new, old) = METHODS[self as usize];
        if dialect == Dialect::V1 { new } else { old }
    }
}

impl Dialect {
    /// The dialect of a version such as `0.3.0`.
    pub fn of(version: &str) -> Option<Self> {
        let mut numbers = version.trim().split('.');
        match (numbers.next()?, numbers.next().unwrap_or("0")) {
            ("1", "0") => Some(Self::V1),
            ("0", "2" | "3") => Some(Self::V03),
            _ => None,
        }
    }

    /// Brings the parameters of a request to 1.0.
    pub fn read_params(self, params: &mut Value) {
        params.respell(&PARAMETERS);
        for message in params.each_mut("message") {
            message.respell(&MESSAGE_FIELDS);
            if self == Self::V03 {
                read_message(message);
            }
        }
        for configuration in params.each_mut("configuration") {
            configuration.respell(&SETTINGS);
            if configuration.remove("blocking") == false {
                configuration.set("returnImmediately", true);
            }
            let push = configuration.remove("pushNotificationConfig");
            if !push.is_null() {
                configuration.set("taskPushNotificationConfig", push);
            }
        }
    }

    /// Rewrites the parameters of a send, from the shape of 1.0 to this one.
    pub fn write_send(self, params: &mut Value) {
        if self == Self::V03 {
            params.each_mut("message").iter_mut().for_each(write_message);
            let mut configuration = params.remove("configuration");
            let waits = configuration.remove("returnImmediately") != true;
            configuration.set("blocking", waits);
            params.set("configuration", configuration);
        }
    }

    /// Brings a send's result, or an event of a stream, to 1.0.
    pub fn read_update(self, mut update: Value) -> Value {
        if self == Self::V1 {
            return update;
        }
        let kind = update.remove("kind");
        let by_shape = if update["parts"].is_array() { "message" } else { "task" };
        let key = UPDATES.iter().find(|(_, old)| kind == *old).map_or(by_shape, |(key, _)| key);
        update.remove("final");
        translate(&mut update, key == "message", read_message, read_part, read_state);
        json!({key: update})
    }

    /// A send's result, or an event of a stream, for a caller. `is_last` ends the stream.
    pub fn write_update(self, mut update: Value, is_last: bool) -> Value {
        let found = UPDATES.iter().find(|(key, _)| update[key].is_object());
        let (Self::V03, Some((key, kind))) = (self, found) else { return update };
        let mut update = update.remove(key);
        update.set("kind", *kind);
        update.set("final", (*key == "statusUpdate").then_some(is_last));
        translate(&mut update, *key == "message", write_message, write_part, write_state);
        update
    }

    /// Brings the result of a get or a cancel to 1.0.
    pub fn read_task(self, task: Value) -> Value {
        if self == Self::V1 { task } else { self.read_update(task).remove("task") }
    }

    /// The result of a get or a cancel, for a caller.
    pub fn write_task(self, task: Value) -> Value {
        if self == Self::V1 { task } else { self.write_update(json!({"task": task}), false) }
    }
}

type Step = fn(&mut Value);

fn translate(update: &mut Value, is_message: bool, message: Step, part: Step, state: Step) {
    if is_message {
        return message(update);
    }
    update.each_mut("history").iter_mut().for_each(message);
    for status in update.each_mut("status") {
        status.each_mut("message").iter_mut().for_each(message);
        state(status);
    }
    for key in ["artifact", "artifacts"] {
        let artifacts = update.each_mut(key).iter_mut();
        artifacts.flat_map(|artifact| artifact.each_mut("parts")).for_each(part);
    }
}

fn read_state(status: &mut Value) {
    status.set("state", TaskState::of(status).name());
}

fn write_state(status: &mut Value) {
    status.set("state", TaskState::of(status).old_name());
}

fn read_message(message: &mut Value) {
    message.remove("kind");
    let role = message.text("role").filter(|role| ["user", "agent"].contains(role));
    if let Some(role) = role.map(str::to_ascii_uppercase) {
        message.set("role", format!("ROLE_{role}"));
    }
    message.each_mut("parts").iter_mut().for_each(read_part);
}

fn write_message(message: &mut Value) {
    message.set("kind", "message");
    message.set("role", if message["role"] == super::USER { "user" } else { "agent" });
    message.each_mut("parts").iter_mut().for_each(write_part);
}

fn read_part(part: &mut Value) {
    part.remove("kind");
    let mut file = part.remove("file");
    if file.is_object() {
        FILE_FIELDS.iter().for_each(|(new, old)| part.set(new, file.remove(old)));
    }
}

fn write_part(part: &mut Value) {
    let mut file = Value::Null;
    FILE_FIELDS.iter().for_each(|(new, old)| file.set(old, part.remove(new)));
    match part.get_mut("data") {
        Some(data) => {
            // 0.3 takes only an object.
            if !data.is_object() {
                *data = json!({"value": data.take()});
            }
            part.set("kind", "data");
        }
        None if file["bytes"].is_string() || file["uri"].is_string() => {
            part.set("kind", "file");
            part.set("file", file);
        }
        None => part.set("kind", "text"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::a2a::{Reader, Told};
    use crate::{Meter, seeded};

    fn part() -> impl Strategy<Value = Value> {
        prop_oneof![
            ".*".prop_map(|text| json!({"text": text, "vendor": 1})),
            any::<u64>().prop_map(|number| json!({"data": {"n": number}})),
            "[a-z]+".prop_map(|name| json!({"url": name, "mediaType": "a/b", "filename": name})),
            "[a-z]+".prop_map(|bytes| json!({"raw": bytes})),
        ]
    }

    /// Any JSON, made of the keys and words that the codec looks for.
    fn misshapen() -> impl Strategy<Value = Value> {
        let word = || {
            let words = "task message statusUpdate artifactUpdate status state artifact artifacts \
                         artifactId append history parts text data file raw kind role metadata \
                         usage configuration completed TASK_STATE_COMPLETED";
            prop::sample::select(words.split(' ').collect::<Vec<_>>())
        };
        let leaf = prop_oneof![Just(json!(null)), Just(json!(true)), word().prop_map(Value::from)];
        leaf.prop_recursive(5, 64, 6, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((word(), inner), 0..6).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_task_survives_the_trip_through_0_3(
            parts in prop::collection::vec(part(), 0..4),
            state in prop::sample::select(TaskState::ALL.to_vec()),
        ) {
            let message = json!({"messageId": "m", "role": "ROLE_AGENT", "parts": parts});
            let update = json!({"task": {
                "id": "t",
                "status": {"state": state.name(), "message": message},
                "artifacts": [{"artifactId": "a", "parts": parts}],
                "history": [message],
                "unknown": [1],
            }});
            let old = Dialect::V03.write_update(update.clone(), false);
            prop_assert_eq!(Dialect::V03.read_update(old), update);
        }

        #[test]
        fn no_shape_is_a_panic_and_an_ending_needs_a_message_or_a_state(
            values in prop::collection::vec(misshapen(), 1..4),
        ) {
            let mut reader = Reader::new(Told::default());
            for mut value in values {
                reader.read(&Dialect::V03.read_update(value.clone()), &mut Meter::default());
                reader.read(&value, &mut Meter::default());
                Dialect::V03.write_update(value.clone(), true);
                Dialect::V03.read_params(&mut value);
                Dialect::V03.write_send(&mut value);
            }
            let is_over = reader.message().is_some() || reader.task().state().ends_turn();
            prop_assert_eq!(reader.finish(&mut Meter::default()).is_some(), is_over);
        }
    }
}
