//! `openapi` agents.

use crate::support::*;

const SPEC: &str = "openapi: 3.0.3
paths:
  /orders/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: string}}]
    get: {operationId: getOrder, parameters: [{name: fields, in: query, schema: {type: array}}]}
    delete: {operationId: deleteOrder}
  /orders:
    post:
      operationId: addOrder
      requestBody: {content: {application/json: {schema: {allOf: [{$ref: '#/components/schemas/Order'}]}}}}
    put: {operationId: addScan, requestBody: {content: {application/octet-stream: {}}}}
components:
  schemas:
    Order: {type: object, properties: {item: {type: string}, count: {minimum: -9223372036854776000}, parent: {$ref: '#/components/schemas/Order'}}}
";

fn orders(keys: &str, more: &str) -> (Agent, Usher) {
    let service = Agent::new(|call, wire| match call.path.contains("missing") {
        true => wire.reply(404, "", json!({"detail": "No such order"})),
        false => wire.reply(200, "", json!({"did": format!("{} {}", call.method, call.path)})),
    });
    let section =
        format!("{{spec: orders.yaml, url: '{}', key: the-services-key, {keys}}}", service.url());
    let project = Project::new(&format!(
        "callers: {{app: {{key: {KEY}}}}}\nagents:\n  orders: {{openapi: {section}, price: {{per_call: 1}}}}\n{more}"
    ));
    project.write("orders.yaml", SPEC);
    (service, Usher::serve(project))
}

#[test]
fn only_safe_operations_are_tools_unless_others_are_named() {
    let (service, usher) = orders("", "");
    assert_eq!(usher.tool_names(KEY, "/mcp/orders"), json!(["getOrder"]));
    assert_eq!(usher.call_tool("orders__deleteOrder", json!({"id": "1"})).codes(), (200, -32602));
    usher.chat(&to("orders/deleteOrder", r#"{"id": "1"}"#)).error(404, "not_found");
    assert!(service.calls().is_empty());

    let (service, usher) = orders("tools: [getOrder, add*]", "");
    assert_eq!(usher.tool_names(KEY, "/mcp/orders"), json!(["getOrder", "addOrder"]));
    usher.call_tool("orders__addOrder", json!({"item": "tea"})).result();
    assert_eq!(
        (service.last_call().method, service.last_call().json()),
        ("POST".into(), json!({"item": "tea"}))
    );
}

#[test]
fn an_operation_is_a_tool_in_every_protocol_and_its_arguments_stay_values() {
    let step = flow(&["look: {agent: orders/getOrder, input: {id: '{{input}}'}}"]);
    let (service, usher) = orders("", &step);
    let called =
        usher.call_tool("orders__getOrder", json!({"id": "a/b?c", "fields": ["x&y", "z"]}));
    assert_eq!(
        called.result()["structuredContent"]["did"],
        "GET /v1/orders/a%2Fb%3Fc?fields=x%26y&fields=z"
    );
    assert_eq!(called.header("x-usher-cost-usd"), "1");
    assert_eq!(service.last_call().headers["authorization"], "Bearer the-services-key");
    assert!(usher.chat(&to("orders__getOrder", r#"{"id": 7}"#)).content().contains("/orders/7"));
    assert!(usher.chat(&to("flow", "8")).content().contains("/orders/8"));

    for (id, cause) in
        [(json!("missing"), "No such order"), (json!(".."), "`id`"), (Value::Null, "`id`")]
    {
        let result = usher.call_tool("orders__getOrder", json!({"id": id})).result();
        assert!(result["isError"] == true && result.to_string().contains(cause), "{result}");
    }
    assert_eq!(service.calls().len(), 4);
}
