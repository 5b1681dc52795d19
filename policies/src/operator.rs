//! Who may use the admin listener.

use std::collections::HashMap;

use serde_json::Value;

use crate::file::RolesSection;
use crate::jwt::{Issuer, TokenError, names};
use crate::{KeyHash, Role};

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
    /// The issuers of operators' tokens. Callers' issuers are not trusted here.
    pub issuers: Vec<Issuer>,
    pub(crate) roles: RolesSection,
}

impl Operators {
    /// The operator that verified `claims` from `issuer` name.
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
