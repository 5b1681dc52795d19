//! The range and filters of a report, as a URL's query gives them.

use jiff::tz::TimeZone;
use serde::Deserialize;
use usher_policies::{Window, Zone};
use utoipa::IntoParams;

use super::{Bound, Dimension, Filters};

/// An empty name selects the calls that have none, such as no team.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SelectionQuery {
    /// The first day, such as 2026-12-01, or a time on a quarter of an hour.
    from: Option<String>,
    /// The last day, or the time at which the range ends.
    to: Option<String>,
    /// The zone that days are counted in. The default is the policy's.
    #[param(value_type = Option<String>)]
    timezone: Option<Zone>,
    agent: Option<String>,
    skill: Option<String>,
    caller: Option<String>,
    team: Option<String>,
    stage: Option<String>,
}

pub struct Selection {
    pub window: Window,
    pub zone: TimeZone,
    pub filters: Filters,
}

impl SelectionQuery {
    pub fn resolve(self, default_zone: &TimeZone) -> Result<Selection, String> {
        let bound = |name, text: Option<String>| {
            text.map(|text| text.parse::<Bound>().map_err(|cause| format!("`{name}`: {cause}")))
                .transpose()
        };
        let zone = self.timezone.map_or_else(|| default_zone.clone(), |zone| zone.0);
        let window = super::window(bound("from", self.from)?, bound("to", self.to)?, &zone);
        let filters = [
            (Dimension::Agent, self.agent),
            (Dimension::Skill, self.skill),
            (Dimension::Caller, self.caller),
            (Dimension::Team, self.team),
            (Dimension::Stage, self.stage),
        ];
        let filters = filters.into_iter().filter_map(|(dimension, name)| Some((dimension, name?)));
        Ok(Selection {
            window: window.map_err(|error| error.to_string())?,
            zone,
            filters: filters.collect(),
        })
    }
}

/// Reads a list such as `agent,day`.
pub fn dimensions(list: Option<&str>) -> Result<Vec<Dimension>, String> {
    let read = |name| clap::ValueEnum::from_str(name, true);
    let by: Result<_, _> = list.unwrap_or("agent").split(',').map(read).collect();
    by.map_err(|_| "`by` takes agent, model, caller, team, skill, stage or day".to_owned())
}
