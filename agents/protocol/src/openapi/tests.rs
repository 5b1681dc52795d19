use proptest::prelude::*;
use serde_json::{Value, json};

use super::Service;
use crate::mcp::Patterns;

fn shop() -> Value {
    let query = |name, style: Value| json!({"name": name, "in": "query", "style": style});
    let order = json!({"$ref": "#/components/schemas/Order"});
    json!({
        "openapi": "3.0.3",
        "paths": {
            "/orders/{id}": {
                "parameters": [{"name": "id", "in": "path", "schema": {"type": "string"}}],
                "get": {"operationId": "orders/get", "parameters": [
                    query("tag", Value::Null),
                    query("sort", "pipeDelimited".into()),
                    query("where", "deepObject".into()),
                    {"name": "X-Region", "in": "header"},
                    {"name": "X-Key", "in": "header"},
                ]},
                "put": {"requestBody": {"required": true, "content": {"application/json": {"schema": order}}}},
                "post": {"requestBody": {"required": true, "content": {"image/png": {}}}},
            },
        },
        "components": {"schemas": {"Order": {
            "type": "object",
            "required": ["number", "count"],
            "properties": {
                "number": {"type": "integer", "readOnly": true},
                "count": {"type": "integer", "minimum": 0, "exclusiveMinimum": true, "nullable": true},
                "replaces": order,
            },
        }}},
    })
}

fn all_of(spec: &Value) -> Service {
    Service::read(spec, &Patterns(Some(vec!["*".to_owned()])), &["x-key"]).unwrap()
}

#[test]
fn only_safe_methods_are_offered_unasked() {
    let service = Service::read(&shop(), &Patterns::default(), &[]).unwrap();
    assert_eq!(Vec::from_iter(service.operations.keys()), ["orders_get"]);
}

#[test]
fn a_body_becomes_arguments_in_json_schemas_own_words() {
    let service = all_of(&shop());
    let expected = json!({
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "count": {"type": ["integer", "null"], "exclusiveMinimum": 0},
            "replaces": {"type": "object"},
        },
        "required": ["id", "count"],
    });
    assert_eq!(service.manifest.tools[1]["inputSchema"], expected);
    let request =
        service.operations["put_orders_id"].request(&json!({"id": 7, "count": 2})).unwrap();
    assert_eq!((request.path.as_str(), &request.body[..]), ("/orders/7", &br#"{"count":2}"#[..]));
    assert_eq!(service.left_out, ["`post_orders_id`: its body is not JSON, a form or text"]);
}

#[test]
fn each_style_of_query_is_written_as_it_is_defined() {
    let arguments =
        json!({"id": "a", "tag": [1, 2], "sort": ["b", "c"], "where": {"d": 3}, "X-Region": "eu"});
    let request = all_of(&shop()).operations["orders_get"].request(&arguments).unwrap();
    assert_eq!(request.query.join("&"), "tag=1&tag=2&sort=b%7Cc&where%5Bd%5D=3");
    assert_eq!(request.headers["x-region"], "eu");
}

#[test]
fn a_wrong_argument_is_named() {
    let service = all_of(&shop());
    for (arguments, cause) in [
        (json!({}), "`id` is required"),
        (json!({"id": "a/../b"}), "`id` cannot be empty"),
        (json!({"id": 1, "X-Key": "mine"}), "`X-Key` is not one"),
        (json!({"id": 1, "X-Region": "a\r\nb: c"}), "`X-Region` cannot hold"),
    ] {
        let message = service.operations["orders_get"].request(&arguments).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn schemas_that_all_refer_to_each_other_stay_small() {
    let reference = |n| json!({"$ref": format!("#/components/schemas/{n}")});
    let properties: Value = (0..40).map(|n| (format!("p{n}"), reference(n))).collect();
    let mut spec = shop();
    spec["components"]["schemas"] =
        (0..40).map(|n| (n.to_string(), json!({"properties": properties}))).collect();
    spec["components"]["schemas"]["Order"] = reference(0);
    let schema = &all_of(&spec).manifest.tools[1]["inputSchema"];
    assert!(schema["properties"]["p39"].is_object() && schema.to_string().len() < 100_000);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_argument_leaves_its_place(id in "[./\\\\?#%&= a{}\n]{0,8}", tag in ".{0,8}") {
        let Ok(request) = all_of(&shop()).operations["orders_get"].request(&json!({"id": id, "tag": tag})) else {
            return Ok(());
        };
        let url = url::Url::parse(&format!("http://shop{}?{}", request.path, request.query.join("&"))).unwrap();
        let segments: Vec<_> = url.path_segments().unwrap().collect();
        prop_assert_eq!(segments.len(), 2);
        prop_assert_eq!(percent_encoding::percent_decode_str(segments[1]).decode_utf8().unwrap(), id);
        prop_assert_eq!(Vec::from_iter(url.query_pairs()), [("tag".into(), tag.into())]);
    }
}
