//! Keeps an operator who has only some teams to those teams' costs and requests.

use http::Uri;
use url::form_urlencoded::{Serializer, parse};
use usher_policies::{Caller, Operator};

/// These take the filter `team`.
const REPORTS: [&str; 7] = [
    "/api/usage",
    "/api/calls",
    "/api/failures",
    "/api/series",
    "/api/requests",
    "/api/guards",
    "/api/cache",
];
/// These, and each request's own path, ask [`sees`] themselves.
const OTHERS: [&str; 3] = ["/api/session", "/api/names", "/api/budgets"];

/// Refuses any other path or team. A report that names no team is given the first of `teams`.
pub(super) fn confine(uri: &mut Uri, teams: &[String]) -> Result<(), &'static str> {
    const REFUSAL: &str = "your role sees only its own teams' costs and requests";
    let path = uri.path();
    if !REPORTS.contains(&path) {
        return (OTHERS.contains(&path) || path.starts_with("/api/requests/"))
            .then_some(())
            .ok_or(REFUSAL);
    }
    let (named, others): (Vec<_>, Vec<_>) =
        parse(uri.query().unwrap_or_default().as_bytes()).partition(|(name, _)| name == "team");
    let team =
        named.first().map_or(teams.first(), |(_, named)| teams.iter().find(|own| *own == named));
    let query = Serializer::new(String::new())
        .extend_pairs(others)
        .append_pair("team", team.ok_or(REFUSAL)?)
        .finish();
    *uri = format!("{path}?{query}").parse().map_err(|_| REFUSAL)?;
    Ok(())
}

pub(super) fn sees(operator: &Operator, team: Option<&str>) -> bool {
    operator.teams.as_ref().is_none_or(|teams| teams.iter().any(|own| Some(&**own) == team))
}

pub(super) fn team_of(caller: &Caller) -> Option<&str> {
    caller.team.as_ref().map(|team| &*team.scope.name)
}
