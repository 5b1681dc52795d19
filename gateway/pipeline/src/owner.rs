//! Whose a piece of state is. Every key that finds one person's state is made here.

use usher_policies::Identity;
use usher_store::hash_key;

/// A shorter id may be a counter or a word, which two strangers can both choose.
const SHORTEST_RANDOM_ID: usize = 20;

/// An issuer, a caller and an end user.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    identity: &'a Identity,
    /// The end user that the request names, where its credential names none.
    claimed_user: Option<&'a str>,
}

impl<'a> From<&'a Identity> for Owner<'a> {
    fn from(identity: &'a Identity) -> Self {
        Self::new(identity, None)
    }
}

pub fn is_guessable(id: &str) -> bool {
    id.len() < SHORTEST_RANDOM_ID
}

impl<'a> Owner<'a> {
    pub fn new(identity: &'a Identity, claimed_user: Option<&'a str>) -> Self {
        Self { identity, claimed_user: claimed_user.filter(|_| identity.verified_user.is_none()) }
    }

    /// What all that its credential can reach belongs to. A caller that only claims its end users
    /// has the tasks of them all.
    pub fn tasks_key(self) -> String {
        self.credential_key("owner", &[])
    }

    pub fn conversation_key(self, id: &str) -> String {
        let kind = if self.identity.verified_user.is_some() { "verified thread" } else { "thread" };
        let parts = [kind, self.caller(), self.user(), id];
        self.key(parts.into_iter().chain(self.address().filter(|_| is_guessable(id))))
    }

    /// For a stored response, or what belongs to one. Like a task, it is its credential's.
    pub fn response_key(self, kind: &str, id: &str) -> String {
        self.credential_key("response", &[kind, id])
    }

    /// For a resource that a tool has handed out.
    pub fn resource_key(self, uri: &str) -> String {
        self.credential_key("resource", &[uri])
    }

    /// For a routing choice, which is found by a conversation's text or a tool call's id.
    pub fn choice_key(self, parts: &[&str]) -> String {
        let verified = self.identity.verified_user.as_ref().map(|_| "/verified");
        let whose = verified.into_iter().chain([self.caller(), self.user()]);
        self.key(whose.chain(parts.iter().copied()).chain(self.address()))
    }

    /// For the result of a request that has the id `id`. Requests whose `scope` differs are apart.
    pub fn repeat_key(self, protocol: &str, id: &str, scope: &[&str]) -> String {
        let mut parts = vec![protocol, id];
        parts.extend(scope);
        parts.extend(self.claimed_user.into_iter().flat_map(|user| ["claimed", user]));
        if self.may_collide(id) {
            parts.extend([self.session().unwrap_or_default(), self.address().unwrap_or_default()]);
        }
        self.credential_key("repeat", &parts)
    }

    /// The same as earlier releases stored it, for all who share a credential.
    pub fn shared_repeat_key(self, protocol: &str, id: &str) -> String {
        self.credential_key("repeat", &[protocol, id])
    }

    /// Whether a stranger may choose `id` too.
    pub fn may_collide(self, id: &str) -> bool {
        self.identity.visitor.is_some() && is_guessable(id)
    }

    /// The end user, as far as the credential and the request's body tell.
    pub fn user_key(self) -> String {
        self.credential_key("user", &[self.claimed_user.unwrap_or_default()])
    }

    /// The same, with anonymous users told apart by their sessions or else their addresses.
    pub fn person_key(self) -> String {
        let session = self.session().unwrap_or_default();
        let address = self.address().filter(|_| is_guessable(session));
        hash_key([&self.user_key(), session, address.unwrap_or_default()])
    }

    fn credential_key(self, kind: &str, parts: &[&str]) -> String {
        let user = self.identity.verified_user.as_deref().unwrap_or_default();
        self.key([kind, self.caller(), user].iter().chain(parts).copied())
    }

    /// The users of a caller's first issuer keep the keys that were stored with no issuer. No kind
    /// or caller has a `/` in its name, so no other key starts as the rest do.
    fn key<'p>(self, parts: impl Iterator<Item = &'p str>) -> String
    where
        'a: 'p,
    {
        let token = self.identity.token.as_ref();
        let token = token.filter(|token| !token.is_from_first_issuer);
        let issuer = token
            .map(|token| ["/issuer", &*token.issuer, token.subject.as_deref().unwrap_or_default()]);
        hash_key(issuer.into_iter().flatten().chain(parts))
    }

    fn caller(self) -> &'a str {
        &self.identity.caller.account.scope.name
    }

    fn user(self) -> &'a str {
        self.identity.user(self.claimed_user).unwrap_or_default()
    }

    fn session(self) -> Option<&'a str> {
        self.identity.visitor.as_ref()?.session.as_deref()
    }

    fn address(self) -> Option<&'a str> {
        self.identity.visitor.as_ref()?.address.as_deref()
    }
}
