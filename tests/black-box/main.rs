//! Tests of the real `usher` binary, from outside, against scripted agents on loopback.
//!
//! They are one program because each test binary costs a full link.

#![expect(clippy::unwrap_used, clippy::panic, reason = "helpers fail a test as its assertions do")]

mod a2a;
mod admin;
mod asides;
mod audit;
mod bill;
mod bodies;
mod budgets;
mod callbacks;
mod callers;
mod caps;
mod charges;
mod commands;
mod conversations;
mod crashes;
mod crossing;
mod decisions;
mod delegation;
mod editing;
mod effects;
mod encoder_spend;
mod endpoints;
mod engines;
mod evaluation;
mod failed_calls;
mod frozen;
mod judge;
mod ledger;
mod lifecycle;
mod locks;
mod mcp;
mod mcp_failures;
mod mcp_sessions;
mod migrations;
mod models;
mod origins;
mod owners;
mod policy;
mod rates;
mod recording;
mod registry;
mod reload;
mod removals;
mod renames;
mod repeats;
mod replay;
mod reports;
mod resending;
mod routing;
mod routing_parity;
mod run_costs;
mod schemas;
mod secrets;
mod skills;
mod steps;
mod streams;
mod support;
mod tasks;
mod telemetry;
mod tokens;
mod triggers;
mod upstream;
mod workflows;
