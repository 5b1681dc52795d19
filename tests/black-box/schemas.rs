//! A skill's versioned schemas for its input and output.

use crate::support::*;

const SKILL: &str = "skills: {quote: {description: Prices a shipment, schemas: {
      1: {input: old.json},
      2: {input: {type: object, required: [parcel], properties: {parcel: {properties: {kilograms: {type: number, maximum: 30}}}}},
          output: {required: [price], additionalProperties: true}}}}}";

#[test]
fn input_and_output_are_checked_at_the_gateway_by_version() {
    let agent = Agent::new(|call, wire| {
        let answer = if call.body.contains("free") { r#"{"cost": 0}"# } else { r#"{"price": 9}"# };
        wire.reply(200, "", completion(answer, usage(1, 1)));
    });
    let project = Project::new(&simple(&agent, "", SKILL));
    project.write("old.json", "\u{feff}{\r\n\"required\": [\"pounds\"]}\r\n");
    let usher = Usher::serve(project);
    let quote = |text, stream| ask_with(text, json!({"model": "echo/quote", "stream": stream}));

    let heavy = usher.chat(&quote(r#"{"parcel": {"kilograms": 99}}"#, false));
    assert!(
        !heavy.error(400, "schema_mismatch").contains("99")
            && heavy.json()["error"]["param"] == "parcel.kilograms"
    );
    assert!(
        usher.chat(&quote("a small box", false)).error(400, "schema_mismatch").contains("not JSON")
    );
    let asked = usher.call_tool("ask", json!({"agent": "echo/quote", "message": "", "data": {}}));
    assert!(asked.result()["isError"] == true && asked.text.contains("`parcel`"));
    let old = [("x-usher-schema-version", "1")];
    assert!(
        usher
            .chat_with(&old, &quote("{}", false))
            .error(400, "schema_mismatch")
            .contains("`pounds`")
    );
    assert!(
        usher
            .chat_with(&[(old[0].0, "3")], &quote("{}", false))
            .error(400, "invalid_request")
            .contains("1, 2")
    );
    assert!(agent.calls().is_empty());

    assert_eq!(usher.chat_with(&old, &quote(r#"{"pounds": 2}"#, false)).ok().header(old[0].0), "1");
    assert!(usher.chat(&quote(r#"{"parcel": {}}"#, true)).ok().events()[0].contains("price"));
    assert_eq!(agent.last_call().headers[old[0].0], "2");
    for stream in [false, true] {
        assert!(
            usher
                .chat(&quote(r#"{"parcel": "free"}"#, stream))
                .error(502, "schema_mismatch")
                .contains("`price`")
        );
    }
}

#[test]
fn a_schema_that_is_wrong_or_refers_elsewhere_is_a_policy_error() {
    let agent = Agent::ok();
    for schema in [
        "{type: integr}".to_owned(),
        format!("{{$ref: '{}'}}", agent.url()),
        "missing.json".to_owned(),
    ] {
        let skill = format!(
            "skills: {{quote: {{description: Prices, schemas: {{1: {{input: {schema}}}}}}}}}"
        );
        assert!(
            Project::new(&simple(&agent, "", &skill))
                .fail(&["check"])
                .contains("quote.schemas.1.input")
        );
    }
    assert!(agent.calls().is_empty());
}
