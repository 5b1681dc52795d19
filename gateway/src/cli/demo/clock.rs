//! A sample agent for time zones, on the IANA database.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;

pub(super) fn answer(question: &str) -> String {
    answer_at(question, Timestamp::now())
}

fn answer_at(question: &str, now: Timestamp) -> String {
    let question = question[..question.floor_char_boundary(500)].to_lowercase();
    let words: Vec<&str> = question
        .split(|c: char| !c.is_alphanumeric() && c != ':')
        .filter(|w| !w.is_empty())
        .collect();
    let places = places(&words);
    let Some((_, first_zone)) = places.first() else {
        return "I know the cities that time zones are named after, such as Tokyo or New York."
            .to_owned();
    };
    // A time of day in the question is today's, in the first place that it names.
    let today = first_zone.to_datetime(now).date();
    let stated =
        time_of_day(&words).and_then(|time| first_zone.to_timestamp(today.to_datetime(time)).ok());
    let local = |(city, zone): &(String, TimeZone)| {
        format!(
            "{} in {city}",
            stated.unwrap_or(now).to_zoned_datetime(zone.clone()).strftime("%H:%M on %A (%Z)")
        )
    };
    let times: Vec<String> = places.iter().map(local).collect();
    match times.split_first() {
        Some((first, rest)) if stated.is_some() && !rest.is_empty() => {
            format!("{first} is {}.", rest.join(" and "))
        }
        _ => format!("It is {}.", times.join(" and ")),
    }
}

/// The cities in the question, in its order.
fn places(words: &[&str]) -> Vec<(String, TimeZone)> {
    let text = format!(" {} ", words.join(" "));
    let mut found: Vec<_> = jiff::tz::db()
        .available()
        .filter_map(|name| {
            let city = name.as_str().rsplit('/').next()?.replace('_', " ");
            Some((
                text.find(&format!(" {} ", city.to_lowercase()))?,
                city,
                TimeZone::get(name.as_str()).ok()?,
            ))
        })
        .collect();
    found.sort_by_key(|(position, ..)| *position);
    found.dedup_by_key(|(position, ..)| *position);
    found.into_iter().map(|(_, city, zone)| (city, zone)).collect()
}

fn time_of_day(words: &[&str]) -> Option<Time> {
    let start = words.iter().position(|word| word.starts_with(|c: char| c.is_ascii_digit()))?;
    let spellings = [words[start..].iter().take(2).copied().collect(), words[start].to_owned()];
    let parse = |text: &String| {
        ["%I:%M%p", "%I%p", "%H:%M"].iter().find_map(|format| Time::strptime(format, text).ok())
    };
    spellings.iter().find_map(parse)
}

#[cfg(test)]
mod tests {
    use super::answer_at;

    #[test]
    fn tells_and_converts_the_time() {
        let now = "2026-07-01T12:00:00Z".parse().unwrap();
        assert_eq!(answer_at("Time in Tokyo?", now), "It is 21:00 on Wednesday (JST) in Tokyo.");
        assert_eq!(
            answer_at("When it is 9 pm in New York, what time is it in Berlin?", now),
            "21:00 on Wednesday (EDT) in New York is 03:00 on Thursday (CEST) in Berlin."
        );
    }
}
