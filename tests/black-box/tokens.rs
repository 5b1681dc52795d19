//! Callers that bring a JWT.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};

use crate::support::*;

const SECRET: &str = "0123456789abcdef0123456789abcdef";
const ISSUER: &str = "issuer: https://issuer.test, audience: usher";

/// Valid claims, with `changes` applied. A null removes its claim.
fn claims(changes: Value) -> Value {
    let expiry = jiff::Timestamp::now().as_second() + 600;
    let mut claims =
        json!({"iss": "https://issuer.test", "aud": "usher", "sub": "u1", "exp": expiry});
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    claims
}

fn shared(changes: Value) -> String {
    hmac_token("HS256", SECRET, &claims(changes))
}

struct Signer {
    id: &'static str,
    pair: rcgen::KeyPair,
}

impl Signer {
    fn new(id: &'static str) -> Self {
        Self { id, pair: rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap() }
    }

    fn token(&self) -> String {
        let random = SystemRandom::new();
        let pkcs8 = self.pair.serialized_der();
        let key =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pkcs8, &random).unwrap();
        let header = json!({"alg": "ES256", "kid": self.id});
        signed_token(header, &claims(json!({})), |message| key.sign(&random, message).unwrap())
    }

    fn jwk(&self) -> Value {
        // An uncompressed point is one tag byte, and then its two coordinates.
        let (x, y) = self.pair.public_key_raw()[1..].split_at(32);
        let [x, y] = [x, y].map(|coordinate| BASE64_URL_SAFE_NO_PAD.encode(coordinate));
        json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "kid": self.id, "x": x, "y": y})
    }
}

#[test]
fn issuer_audience_times_and_algorithm_are_all_checked() {
    let agent = Agent::ok();
    let jwt = format!("jwt: {{{ISSUER}, secret: {SECRET}, algorithms: [HS256], caller: app}}");
    let usher = Usher::start(&(simple(&agent, "", "") + &jwt));
    usher.chat_as(&shared(json!({"aud": ["other", "usher"]})), &ask("hi")).ok();
    assert!(!agent.last_call().headers.contains_key("authorization"));
    // PyJWT writes `time.time()` as it is.
    let fractions = json!({"exp": 4_000_000_000.25, "nbf": 1_700_000_000.25});
    usher.chat_as(&shared(fractions), &ask("hi")).ok();

    let wrong_secret = SECRET.replace('0', "1");
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", shared(json!({})).split('.').nth(1).unwrap());
    for (token, cause) in [
        (shared(json!({"iss": "https://other.test"})), "not trusted"),
        (shared(json!({"aud": "other"})), "another audience"),
        (shared(json!({"aud": null})), "`aud`"),
        (shared(json!({"exp": 1_700_000_000})), "expired"),
        (shared(json!({"exp": null})), "`exp`"),
        (shared(json!({"nbf": 4_000_000_000_u64})), "not valid yet"),
        (shared(json!({"exp": 1_700_000_000.25})), "expired"),
        (shared(json!({"exp": "4000000000"})), "`exp`"),
        (shared(json!({"nbf": 4_000_000_000.25})), "not valid yet"),
        (shared(json!({"nbf": "now"})), "`nbf`"),
        (hmac_token("HS512", SECRET, &claims(json!({}))), "algorithm"),
        (hmac_token("HS256", &wrong_secret, &claims(json!({}))), "wrong signature"),
        (unsigned, "algorithm"),
        (signed_token(json!({"alg": "ES512"}), &claims(json!({})), |_| "x"), "ES512"),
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
    let agent = Agent::ok();
    let signer = Signer::new("a");
    let project = Project::new(
        &(simple(&agent, "", "")
            + &format!("jwt: {{{ISSUER}, public_key_file: issuer.pem, caller: app}}")),
    );
    project.write("issuer.pem", signer.pair.public_key_pem());
    let usher = Usher::serve(project);

    usher.chat_as(&signer.token(), &ask("hi")).ok();
    usher.chat_as(&Signer::new("a").token(), &ask("hi")).error(401, "unauthenticated");
    let as_secret = hmac_token("HS256", &signer.pair.public_key_pem(), &claims(json!({})));
    usher.chat_as(&as_secret, &ask("hi")).error(401, "unauthenticated");
}

#[test]
fn a_key_set_follows_rotation_and_outlasts_an_outage() {
    let agent = Agent::ok();
    let [old, new, forged] = ["old", "new", "forged"].map(Signer::new);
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
    let agent = Agent::ok();
    let project = Project::empty();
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

#[test]
fn the_audience_can_be_in_another_claim_as_at_cognito() {
    let jwt =
        format!("jwt: {{{ISSUER}, audience_claim: client_id, secret: {SECRET}, caller: app}}");
    let usher = Usher::start(&(simple(&Agent::ok(), "", "") + &jwt));
    usher.chat_as(&shared(json!({"aud": null, "client_id": "usher"})), &ask("hi")).ok();
    for claims in [json!({}), json!({"client_id": "other"})] {
        assert!(
            usher
                .chat_as(&shared(claims), &ask("hi"))
                .error(401, "unauthenticated")
                .contains("audience")
        );
    }
}

#[test]
fn an_mcp_client_is_told_which_scopes_to_ask_for() {
    let jwt = format!(
        "jwt: {{{ISSUER}, secret: {SECRET}, caller: app, scopes: ['api://usher/use', offline_access]}}"
    );
    let usher = Usher::start(&(simple(&Agent::ok(), "", "") + &jwt));
    let refusal = Reply::from(usher.rpc("/mcp", "tools/list", json!({})));
    assert!(
        refusal.header("www-authenticate").ends_with(r#", scope="api://usher/use offline_access""#)
    );
    let metadata = usher.get("/.well-known/oauth-protected-resource/mcp").json();
    assert_eq!(metadata["scopes_supported"], json!(["api://usher/use", "offline_access"]));
}
