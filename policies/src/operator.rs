//! Who may use the admin listener.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::KeyHash;
use crate::file::RolesSection;
use crate::jwt::{Issuer, TokenError, names};

/// What an operator may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Everything.
    Admin,
    /// Read all but recorded text, and change nothing.
    ReadOnly,
}

/// The sender of a request to the admin listener.
#[derive(Debug, Clone)]
pub struct Operator {
    /// The name in the policy's history and in the audit log.
    pub name: String,
    /// What they may do.
    pub role: Role,
}

/// Everyone whom the admin listener lets in.
#[derive(Debug, Default)]
pub struct Operators {
    /// Those who have a key.
    pub keys: HashMap<KeyHash, Operator>,
    /// The issuers of the others' tokens. A caller's issuer is not one of them.
    pub issuers: Vec<Issuer>,
    pub(crate) roles: RolesSection,
}

impl Operators {
    /// Who the verified `claims` of `issuer` say this is.
    pub fn identify(&self, issuer: &Issuer, claims: &Value) -> Result<Operator, TokenError> {
        let held = names(claims, Some(self.roles.claim.as_deref().unwrap_or("groups")));
        let mut roles =
            [(Role::Admin, &self.roles.admin), (Role::ReadOnly, &self.roles.read_only)].into_iter();
        let role = roles.find(|(_, values)| values.0.iter().any(|value| held.contains(value)));
        Ok(Operator {
            role: role.ok_or(TokenError::Unknown("role"))?.0,
            name: issuer.user(claims)?,
        })
    }
}
