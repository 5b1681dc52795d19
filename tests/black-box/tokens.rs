//! Callers that bring a JWT.

use std::sync::Arc;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;

use crate::support::*;

const SECRET: &str = "0123456789abcdef0123456789abcdef";
const ISSUER: &str = "issuer: https://issuer.test, audience: usher";

/// A good token, but for `changes`. A null removes its claim.
fn token(header: &Header, key: &EncodingKey, changes: Value) -> String {
    let expiry = jiff::Timestamp::now().as_second() + 600;
    let mut claims =
        json!({"iss": "https://issuer.test", "aud": "usher", "sub": "u1", "exp": expiry});
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    jsonwebtoken::encode(header, &claims, key).unwrap()
}

fn shared(changes: Value) -> String {
    token(&Header::default(), &EncodingKey::from_secret(SECRET.as_bytes()).unwrap(), changes)
}

struct Signer {
    id: &'static str,
    pair: rcgen::KeyPair,
}

impl Signer {
    fn new(id: &'static str) -> Self {
        Self { id, pair: rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap() }
    }

    fn key(&self) -> EncodingKey {
        EncodingKey::from_ec_pem(self.pair.serialize_pem().as_bytes()).unwrap()
    }

    fn token(&self) -> String {
        token(
            &Header { kid: Some(self.id.to_owned()), ..Header::new(Algorithm::ES256) },
            &self.key(),
            json!({}),
        )
    }

    fn jwk(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.key(), Algorithm::ES256).unwrap());
        jwk["kid"] = self.id.into();
        jwk
    }
}

#[test]
fn issuer_audience_times_and_algorithm_are_all_checked() {
    let agent = Agent::ok();
    let jwt = format!("jwt: {{{ISSUER}, secret: {SECRET}, algorithms: [HS256], caller: app}}");
    let usher = Usher::start(&(simple(&agent, "", "") + &jwt));
    usher.chat_as(&shared(json!({"aud": ["other", "usher"]})), &ask("hi")).ok();
    assert!(!agent.last_call().headers.contains_key("authorization"));

    let [right_key, wrong_key] = [SECRET, &SECRET.replace('0', "1")]
        .map(|s| EncodingKey::from_secret(s.as_bytes()).unwrap());
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", shared(json!({})).split('.').nth(1).unwrap());
    for (token, cause) in [
        (shared(json!({"iss": "https://other.test"})), "not trusted"),
        (shared(json!({"aud": "other"})), "another audience"),
        (shared(json!({"aud": null})), "`aud`"),
        (shared(json!({"exp": 1_700_000_000})), "expired"),
        (shared(json!({"exp": null})), "`exp`"),
        (shared(json!({"nbf": 4_000_000_000_u64})), "not valid yet"),
        (token(&Header::new(Algorithm::HS512), &right_key, json!({})), "algorithm"),
        (token(&Header::default(), &wrong_key, json!({})), "wrong signature"),
        (unsigned, "not known"),
    ] {
        let message = usher.chat_as(&token, &ask("hi")).error(401, "unauthenticated");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn claims_choose_the_caller_the_team_and_the_user_whose_limits_apply() {
    let agent = Agent::ok();
    let usher = Usher::start(&format!(
        "{}teams: {{shop: {{}}}}\njwt: {{{ISSUER}, secret: {SECRET}, claims: {{caller: azp, team: org.groups}}}}",
        simple(&agent, "per_user: {rate: {requests: 1/hour}}", "")
    ));
    let of = |user: Value| {
        shared(json!({"azp": "app", "org": {"groups": ["staff", "shop"]}, "sub": user}))
    };
    usher.chat_as(&of(json!("u1")), &ask_with("hi", json!({"user": "someone else"}))).ok();
    let call = usher.only_call();
    assert_eq!([&call["caller"], &call["team"], &call["user"]], ["app", "shop", "u1"]);

    assert!(
        usher.chat_as(&of(json!("u1")), &ask("hi")).error(429, "rate_limited").contains("app/u1")
    );
    usher.chat_as(&of(json!("u2")), &ask("hi")).ok();
    usher.chat_as(&of(Value::Null), &ask("hi")).error(401, "unauthenticated");
    usher.chat_as(&shared(json!({"azp": "stranger"})), &ask("hi")).error(403, "forbidden");
    usher
        .chat_as(&shared(json!({"azp": "app", "org": {"groups": "staff"}})), &ask("hi"))
        .error(403, "forbidden");
}

#[test]
fn a_public_key_checks_signatures_and_never_serves_as_a_secret() {
    let (agent, signer) = (Agent::ok(), Signer::new("a"));
    let project = Project::new(
        &(simple(&agent, "", "")
            + &format!("jwt: {{{ISSUER}, public_key_file: issuer.pem, caller: app}}")),
    );
    project.write("issuer.pem", signer.pair.public_key_pem());
    let usher = Usher::serve(project);

    usher.chat_as(&signer.token(), &ask("hi")).ok();
    usher.chat_as(&Signer::new("a").token(), &ask("hi")).error(401, "unauthenticated");
    let as_secret = EncodingKey::from_secret(signer.pair.public_key_pem().as_bytes()).unwrap();
    usher
        .chat_as(&token(&Header::default(), &as_secret, json!({})), &ask("hi"))
        .error(401, "unauthenticated");
}

#[test]
fn a_key_set_follows_rotation_and_outlasts_an_outage() {
    let (agent, [old, new, forged]) = (Agent::ok(), ["old", "new", "forged"].map(Signer::new));
    let published = Arc::new(Mutex::new(Some(json!({"keys": [{"kty": "unheard-of"}, old.jwk()]}))));
    let served = Arc::clone(&published);
    let issuer = Agent::new(move |_, wire| match served.lock().clone() {
        Some(set) => wire.reply(200, "", set),
        None => wire.reply(500, "", ""),
    });
    let policy = simple(&agent, "", "")
        + &format!("jwt: {{{ISSUER}, jwks_url: '{}', caller: app}}", issuer.url());
    let usher = Usher::start(&policy);
    usher.chat_as(&old.token(), &ask("hi")).ok();

    *published.lock() = Some(json!({"keys": [new.jwk()]}));
    usher.chat_as(&new.token(), &ask("hi")).ok();
    usher.chat_as(&old.token(), &ask("hi")).error(401, "unauthenticated");

    *published.lock() = None;
    let forged = forged.token();
    for _ in 0..100 {
        usher.chat_as(&forged, &ask("hi")).error(401, "unauthenticated");
    }
    assert!(issuer.calls().len() < 20, "the issuer was asked {} times", issuer.calls().len());
    usher.reload(&format!("{policy}\n# edited"));
    usher.chat_as(&new.token(), &ask("hi")).ok();
}

#[test]
fn operators_get_their_role_from_their_own_issuer_and_never_from_a_callers() {
    let (agent, project) = (Agent::ok(), Project::empty());
    let admin = format!(
        "admin:\n  listen: 127.0.0.1:0\n  roles: {{admin: platform, read_only: [finance]}}\n  \
         jwt: {{issuer: https://issuer.test, audience: console, secret: {SECRET}, claims: {{user: email}}}}"
    );
    let callers =
        format!("jwt: {{{ISSUER}, secret: {SECRET}, caller: app}}\n{}", simple(&agent, "", ""));
    project.write("usher.yaml", format!("version: 1\nlisten: 127.0.0.1:0\n{admin}\n{callers}"));
    let usher = Usher::serve(project);
    let operator =
        |group| shared(json!({"aud": "console", "email": "ops@example.test", "groups": [group]}));
    let session = |token: &str| usher.admin_get("/api/session", token);

    assert_eq!(
        pick(&session(&operator("platform")).ok().json(), ["name", "role"]),
        json!(["ops@example.test", "admin"])
    );
    assert_eq!(session(&operator("finance")).ok().json()["role"], "read_only");
    session(&operator("interns")).error(403, "forbidden");
    session(&shared(json!({"email": "ops@example.test", "groups": ["platform"]})))
        .error(401, "unauthenticated");
    usher.chat_as(&operator("platform"), &ask("hi")).error(401, "unauthenticated");
}

#[test]
fn an_end_user_reads_its_own_budget_and_nobodys_usage() {
    let agent = Agent::ok();
    let policy = simple(&agent, "per_user: {budget: {tokens: 9000, per: day}}", "");
    let usher =
        Usher::start(&format!("jwt: {{{ISSUER}, secret: {SECRET}, caller: app}}\n{policy}"));
    usher.chat_as(&shared(json!({"sub": "u2"})), &ask("hi")).ok();
    let own = |user: &str| {
        let request = Usher::client().get(format!("http://{}/v1/usage?user=u2", usher.address));
        Reply::from(request.bearer_auth(shared(json!({"sub": user})))).ok().json()
    };
    assert_eq!(
        [each(&own("u1")["budgets"], "spent"), each(&own("u2")["budgets"], "spent")],
        [json!(["0"]), json!(["15"])]
    );
    assert_eq!(pick(&own("u2"), ["rows", "total"]), json!([null, null]));
}
