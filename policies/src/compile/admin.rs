//! Compiles the operators.

use secrecy::ExposeSecret;

use super::Compiler;
use crate::file::AdminSection;
use crate::jwt::Issuer;
use crate::{KeyHash, Operator, Operators, Role};

impl Compiler<'_> {
    pub(super) fn operators(&mut self) -> Operators {
        let Some(admin) = &self.file.admin else { return Operators::default() };
        let issuers = self.operator_issuers(admin);
        let mut operators =
            Operators { issuers, roles: admin.roles.clone(), ..Operators::default() };

        let first = admin.key.iter().map(|key| ("admin", key, Role::Admin, vec!["admin", "key"]));
        let named = admin.operators.iter().map(|(name, operator)| {
            (name.as_str(), &operator.key, operator.role, vec!["admin", "operators", name, "key"])
        });
        for (name, key, role, path) in first.chain(named) {
            self.check_name(name, &path);
            self.check_key(key.expose_secret(), &path);
            let operator = Operator { name: name.to_owned(), role };
            if let Some(other) = operators.keys.insert(KeyHash::of(key.expose_secret()), operator) {
                self.mistake(&path, format_args!("operator `{}` has the same key", other.name));
            }
        }
        if operators.keys.is_empty() && admin.jwt.0.is_empty() {
            self.mistake(&["admin"], "nobody could sign in; give it a `key`, `operators` or `jwt`");
        }
        operators
    }

    fn operator_issuers(&mut self, admin: &AdminSection) -> Vec<Issuer> {
        if !admin.jwt.0.is_empty()
            && admin.roles.admin.0.is_empty()
            && admin.roles.read_only.0.is_empty()
        {
            self.mistake(&["admin", "jwt"], "say which tokens are let in, with `admin.roles`");
        }
        let mut issuers = Vec::new();
        for (position, section) in admin.jwt.0.iter().enumerate() {
            let position = position.to_string();
            if [&section.caller, &section.claims.caller, &section.claims.team]
                .iter()
                .any(|key| key.is_some())
            {
                self.mistake(&["admin", "jwt", &position], "an operator has no caller or team");
            }
            match self.issuer(section) {
                Ok(issuer) => issuers.push(issuer),
                Err((key, cause)) => self.mistake(&["admin", "jwt", &position, key], cause),
            }
        }
        issuers
    }
}
