//! Serves the manual as an MCP server with one tool.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, object,
};
use rmcp::service::{RequestContext, RoleServer};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, ServerHandler};
use serde_json::json;

use super::manual;

pub(super) fn routes() -> axum::Router {
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false);
    let sessions = Arc::new(NeverSessionManager::default());
    axum::Router::new()
        .route_service("/manual/mcp", StreamableHttpService::new(|| Ok(Manual), sessions, config))
}

struct Manual;

impl ServerHandler for Manual {
    fn get_info(&self) -> ServerConfig {
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        info.server_info = Implementation::new("manual", env!("CARGO_PKG_VERSION"));
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let input = json!({
            "type": "object",
            "required": ["query"],
            "properties": {"query": {"type": "string"}},
        });
        let search = Tool::new("search", "Searches Usher's manual", object(input));
        Ok(ListToolsResult::with_all_items(vec![search]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let query = call.arguments.as_ref().and_then(|given| given.get("query")?.as_str());
        let query = query.unwrap_or_default().to_owned();
        let answer = tokio::task::spawn_blocking(move || manual::answer(&query)).await;
        let answer = answer.map_err(|_| ErrorData::internal_error("the search crashed", None))?;
        Ok(CallToolResult::success(vec![ContentBlock::text(answer)]).into())
    }
}
