//! Usher's policy: who may call, what they may reach, and how much they may spend.
//!
//! [`file`] is the policy as people write it. [`load`] checks it whole and compiles it into a
//! [`Policy`], which never changes. It is plain data, and builds no client.

pub mod backend;
pub mod edit;
pub mod file;
pub mod jwt;
pub mod template;
pub mod workflow;

mod bundle;
mod catalogue;
mod claims;
mod compile;
mod guard;
mod identity;
mod inputs;
mod limits;
mod load;
mod money;
mod operator;
mod outline;
mod oversight;
mod policy;
mod price;
mod problem;
mod public;
mod registered;
mod role;
mod roster;
mod sentinel;
mod skill_file;
mod skills;
mod storage;
mod tags;
mod tariff;
mod tasks;
mod team;
mod terms;
mod units;
mod window;
mod yaml;

pub use bundle::Bundle;
pub use catalogue::{Catalogue, CatalogueSource, Listing};
pub use guard::{Guard, Inspector};
pub use identity::{Caller, Identity, KeyHash, Token, Visitor};
pub use inputs::Inputs;
pub use limits::{Account, Budget, Limits, Scope, ScopeKind, Spend};
pub use load::{load, load_storage, load_with, parse, parse_with};
pub use money::Usd;
pub use operator::{OidcProvider, Operator, Operators};
pub use outline::Outline;
pub use oversight::{Alerts, Collector, Retention};
pub use policy::{Agent, EdgeLimits, ListenerTls, Policy, ProcessSettings};
pub use price::{Model, Price};
pub use problem::{PolicyError, Problem};
pub use public::Public;
pub use registered::Registrations;
pub use role::Role;
pub use roster::{CallerChange, CallerRef, Credentials, Roster};
pub use sentinel::{REDIS_OPTIONS, Sentinels};
pub use storage::{Storage, StoreUrl};
pub use tags::Tags;
pub use tariff::Tariff;
pub use tasks::{Callbacks, HostPattern, TaskCapacity, TaskSettings};
pub use team::{Rights, Team};
pub use terms::{Schemas, Terms};
pub use units::{Address, Age, ByteCount, Percent, Rate, Wait, Zone};
pub use window::{Calendar, Period, Window};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
