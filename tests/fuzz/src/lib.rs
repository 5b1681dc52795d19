//! What must hold for any input to the parsers that Usher has of its own. Each target panics if it
//! does not. `tests/fuzz/run` searches for such inputs, and `cargo test` replays those in `inputs/`.

#![expect(clippy::unwrap_used, reason = "a panic is how a target reports a finding")]

use std::path::Path;

use bytes::{Bytes, BytesMut};
use serde_json::{Value, json};
use usher_policies::edit::{Editable, add_trigger};
use usher_policies::{Bundle, Inputs};
use usher_protocol::a2a::{self, Dialect, PushConfig, Reader, Task, Told};
use usher_protocol::anthropic::Messages;
use usher_protocol::openai::Chat;
use usher_protocol::openai::responses::Responses;
use usher_protocol::sse::{Event, Parser};
use usher_protocol::{Api, Draft, Meter, Protocol, mcp, rpc};

/// Takes any bytes.
pub type Target = fn(&[u8]);

/// Each has a folder of that name in `inputs/`.
pub const TARGETS: [(&str, Target); 7] = [
    ("sse", sse),
    ("openai", |input| model_api(&Chat, &Messages, input)),
    ("responses", |input| model_api(&Responses, &Chat, input)),
    ("anthropic", |input| model_api(&Messages, &Chat, input)),
    ("a2a", tasks),
    ("mcp", tools),
    ("policy", policy),
];

fn events<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<(Vec<u8>, Vec<u8>)> {
    let (mut parser, mut events) = (Parser::new(usize::MAX), Vec::new());
    for piece in pieces {
        parser
            .push(piece, |event| events.push((event.name.to_vec(), event.data.to_vec())))
            .unwrap();
    }
    events
}

/// Events are the same however the bytes are split, and survive being written out again.
fn sse(input: &[u8]) {
    let (whole, mut written) = (events([input]), BytesMut::new());
    for size in [1, 1 + input.len() % 7] {
        assert_eq!(events(input.chunks(size)), whole);
    }
    whole.iter().for_each(|(name, data)| Event { name, data }.write_to(&mut written));
    assert_eq!(events([&written[..]]), whole);
}

/// An accepted request is JSON, and the cheap bound that a budget holds is never under its count.
fn model_api(api: &'static dyn Api, other: &'static dyn Api, input: &[u8]) {
    let mut draft = Draft::default();
    api.read_reply(input, &mut draft);
    api.read_events(input, &mut draft);
    drop((draft.finish(), api.fold(input), api.unfold(input, true)));

    let Ok(request) = api.decode(Bytes::copy_from_slice(input)) else { return };
    serde_json::from_slice::<&serde_json::value::RawValue>(request.body().unwrap().bytes())
        .unwrap();
    assert!(request.index.count_input() <= request.index.input_ceiling());
    let instructed = request.for_api(api, Some("Be brief.")).unwrap();
    assert_eq!(instructed.index.user_turns(), request.index.user_turns());
    let sent = instructed.body().unwrap().bytes();
    serde_json::from_slice::<&serde_json::value::RawValue>(sent).unwrap();
    assert!(String::from_utf8_lossy(sent).contains("Be brief."));
    assert_eq!(instructed.output_cap, request.output_cap);
    drop(request.for_api(other, None));
    drop(request.plain_messages(Protocol::A2a).map(|messages| a2a::transcript(&messages)));
}

fn lines(input: &[u8]) -> impl Iterator<Item = Value> {
    input.split(|byte| *byte == b'\n').filter_map(|line| rpc::parse(line).ok())
}

/// Each line is a request's parameters, and a task's next update. Parts survive being written out.
fn tasks(input: &[u8]) {
    let (mut reader, mut meter) = (Reader::new(Told::default()), Meter::default());
    let mut task = Task(json!({}));
    for mut update in lines(input) {
        for dialect in [Dialect::V1, Dialect::V03] {
            let mut params = update.clone();
            dialect.read_params(&mut params);
            for part in a2a::read_parts(&params["message"]).flatten() {
                let written = json!({"parts": [a2a::write_part(&part)]});
                assert_eq!(a2a::read_parts(&written).next(), Some(Some(part)));
            }
            drop(PushConfig::read(&params).map(|config| config.write("task", dialect)));
            drop(dialect.write_update(update.clone(), true));
        }
        reader.read(&update, &mut meter);
        a2a::rename_ids(&mut update, "task", "context");
        let mut follower = task.clone();
        task.apply(&update);
        follower.changes_to(&task).iter().for_each(|change| follower.apply(change));
        assert_eq!(follower.state(), task.state());
    }
    reader.finish(&mut meter);
    meter.rough_estimate(0);
}

/// A tool's result keeps its state on its way through.
fn tools(input: &[u8]) {
    for result in lines(input) {
        let answer = mcp::read_result(&result, &mut Meter::default());
        let again = mcp::read_result(&mcp::write_result(&answer), &mut Meter::default());
        assert_eq!(again.state, answer.state);
    }
}

/// A valid policy can be masked, and an edit that changes nothing gives back what it meant.
fn policy(input: &[u8]) {
    // Such a policy could name any file on this machine.
    let names_files =
        |text: &&str| ["_file", "skills_from", "put: /"].iter().any(|key| text.contains(key));
    let Some(text) = str::from_utf8(input).ok().filter(|text| !names_files(text)) else { return };
    let parse =
        |text| usher_policies::parse(text, Path::new("nowhere/usher.yaml"), &mut Inputs::default());
    let Ok(policy) = parse(text) else { return };
    let Ok(editable) = Editable::new(text, b"salt") else { return };
    drop(add_trigger(editable.masked(), "billing", "refund", "it's: #1"));
    if let Ok(edit) = editable.accept(editable.masked()) {
        let again = parse(&edit.text).unwrap();
        assert_eq!(Bundle::of(&again).fingerprint(), Bundle::of(&policy).fingerprint());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_kept_input_passes() {
        for (name, target) in super::TARGETS {
            let files = std::fs::read_dir(format!("{}/inputs/{name}", env!("CARGO_MANIFEST_DIR")));
            let inputs: Vec<_> = files.unwrap().map(|file| file.unwrap().path()).collect();
            assert!(!inputs.is_empty());
            for input in inputs {
                println!("{}", input.display());
                target(&std::fs::read(input).unwrap());
            }
        }
    }
}
