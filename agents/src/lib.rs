//! The agents behind Usher: a [`Backend`] for each protocol, and pools of endpoints with their health.
//!
//! This crate calls an agent and meters what the call used. It knows nothing of callers, routing,
//! prices or the store.

pub mod http;
pub mod pool;

mod a2a;
mod affinity;
mod backend;
mod cancellation;
mod frames;
mod json_service;
mod mcp;
mod model;
mod openapi;
mod tool_call;

pub use affinity::Affinity;
pub use backend::{Backend, Call, CallError, CallObserver, Preparation, Response, SessionOwner};
pub use cancellation::{Cancellation, Interrupt};
pub use frames::{Frame, FrameSender, FrameStream, Notice, Polled, Question};
