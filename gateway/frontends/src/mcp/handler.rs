//! The handler that rmcp calls. It hands each request that rmcp found valid back to the connection,
//! and waits for the result.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CompleteRequestParams, CompleteResult,
    GetPromptRequestParams, GetPromptResponse, Implementation, ListPromptsResult,
    ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ServerConfig, SubscriptionFilter, Tool,
};
use rmcp::service::{RequestContext, RoleServer, SubscriptionContext};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot, watch};
use usher_protocol::rpc::RpcError;
use usher_protocol::value::convert;

use super::Catalog;

/// Takes the result of the request.
pub(super) type ResultSender = oneshot::Sender<Result<Value, RpcError>>;
type Context = RequestContext<RoleServer>;

#[derive(Clone)]
pub(super) struct McpHandler {
    requests: mpsc::Sender<ResultSender>,
    instructions: Option<String>,
    /// The tool that is being called, whose schema says which headers must mirror its arguments.
    tool: Option<Tool>,
    installs: watch::Receiver<()>,
}

impl McpHandler {
    /// A service for one request.
    pub(super) fn open(
        catalog: &Catalog<'_>,
        tool: Option<&Value>,
    ) -> (StreamableHttpService<Self, NeverSessionManager>, mpsc::Receiver<ResultSender>) {
        let (requests, received) = mpsc::channel(1);
        let handler = Self {
            requests,
            instructions: catalog.instructions(),
            tool: tool.and_then(|tool| convert(tool).ok()),
            installs: catalog.context.services.installs.subscribe(),
        };
        // Origins and sizes have been checked, and any host name may stand in front of a gateway.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_sse_keep_alive(None)
            .with_max_request_body_bytes(usize::MAX);
        (StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), config), received)
    }

    async fn result(&self) -> Result<Value, ErrorData> {
        let (result_sender, result) = oneshot::channel();
        drop(self.requests.send(result_sender).await);
        let result =
            result.await.map_err(|_| ErrorData::internal_error("the request ended", None))?;
        result.map_err(|error| typed(&json!(error)).unwrap_or_else(|unreadable| unreadable))
    }
}

fn typed<T: DeserializeOwned>(result: &Value) -> Result<T, ErrorData> {
    convert(result)
        .map_err(|_| ErrorData::internal_error("the server's result is not valid MCP", None))
}

/// A method whose result is complete.
macro_rules! plain {
    ($($method:ident($params:ty) -> $result:ty;)*) => {$(
        async fn $method(&self, _: $params, _: Context) -> Result<$result, ErrorData> {
            typed(&self.result().await?)
        }
    )*};
}

/// A method whose result may ask for input.
macro_rules! asking {
    ($($method:ident($params:ty) -> $response:ident;)*) => {$(
        async fn $method(&self, _: $params, _: Context) -> Result<$response, ErrorData> {
            let result = self.result().await?;
            match result["resultType"] == "input_required" {
                true => typed(&result).map($response::InputRequired),
                false => typed(&result).map($response::Complete),
            }
        }
    )*};
}

impl ServerHandler for McpHandler {
    plain! {
        list_tools(Option<PaginatedRequestParams>) -> ListToolsResult;
        list_prompts(Option<PaginatedRequestParams>) -> ListPromptsResult;
        list_resources(Option<PaginatedRequestParams>) -> ListResourcesResult;
        list_resource_templates(Option<PaginatedRequestParams>) -> ListResourceTemplatesResult;
        complete(CompleteRequestParams) -> CompleteResult;
    }

    asking! {
        call_tool(CallToolRequestParams) -> CallToolResponse;
        get_prompt(GetPromptRequestParams) -> GetPromptResponse;
        read_resource(ReadResourceRequestParams) -> ReadResourceResponse;
    }

    #[expect(deprecated, reason = "earlier revisions still ask for log messages this way")]
    async fn set_level(
        &self,
        _: rmcp::model::SetLevelRequestParams,
        _: Context,
    ) -> Result<(), ErrorData> {
        self.result().await.map(drop)
    }

    fn get_tool(&self, _: &str) -> Option<Tool> {
        self.tool.clone()
    }

    fn get_info(&self) -> ServerConfig {
        let changes = json!({"listChanged": true});
        let capabilities = json!({
            "tools": changes,
            "prompts": changes,
            "resources": changes,
            "completions": {},
            "logging": {},
        });
        let mut info = ServerConfig::new(typed(&capabilities).unwrap_or_default());
        info.server_info = Implementation::new("usher", env!("CARGO_PKG_VERSION"));
        info.instructions.clone_from(&self.instructions);
        info
    }

    /// rmcp narrows this to the capabilities above.
    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let (mut installs, sink) = (self.installs.clone(), subscription.sink());
        loop {
            tokio::select! {
                () = subscription.cancelled() => return Ok(()),
                changed = installs.changed() => if changed.is_err() { return Ok(()) },
            }
            // Each fails if the caller did not ask for it.
            drop(sink.notify_tool_list_changed().await);
            drop(sink.notify_prompt_list_changed().await);
            drop(sink.notify_resource_list_changed().await);
        }
    }
}
