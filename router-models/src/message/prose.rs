//! Tells prose from logs and code, and splits it into sentences.

use std::collections::HashMap;

/// A longer line may mix prose with a paste.
const MAX_WHOLE_LINE_BYTES: usize = 400;
/// Mail programs wrap lines at about 72 characters.
const MIN_WRAPPED_BYTES: usize = 50;
const ABBREVIATIONS: [&str; 12] =
    ["mr", "mrs", "ms", "dr", "st", "no", "vs", "etc", "approx", "inc", "ltd", "dept"];
const MACHINE_STARTS: [&str; 10] = [
    "at ",
    "File \"",
    "Traceback",
    "Caused by",
    "TRACE",
    "DEBUG",
    "INFO",
    "WARN",
    "ERROR",
    "FATAL",
];

/// Lines of a log or a table repeat each other but for their numbers.
pub(super) struct Repeats(HashMap<String, usize>);

impl Repeats {
    pub(super) fn among(lines: &[&str]) -> Self {
        let mut counts = HashMap::new();
        for unit in lines.iter().flat_map(|line| units_of(line)) {
            *counts.entry(Self::shape(unit)).or_default() += 1;
        }
        Self(counts)
    }

    pub(super) fn has(&self, unit: &str) -> bool {
        self.0.get(&Self::shape(unit)).is_some_and(|count| *count >= 3)
    }

    fn shape(unit: &str) -> String {
        unit.chars().filter(|c| c.is_alphabetic()).take(24).collect()
    }
}

/// A short line whole, and a long one by sentences, with any plain words at its ends split off.
pub(super) fn units_of(line: &str) -> Vec<&str> {
    if line.len() <= MAX_WHOLE_LINE_BYTES {
        return vec![line];
    }
    let offset = |piece: &str| piece.as_ptr().addr() - line.as_ptr().addr();
    let mut cuts: Vec<usize> = sentences(line).map(offset).chain([0, line.len()]).collect();
    if !is_prose(line) {
        let is_machine_word =
            |word: &&str| word.contains(|c: char| c.is_ascii_digit() || "=[]{}<>".contains(c));
        cuts.extend(line.split(' ').find(is_machine_word).map(offset));
        let end = line.rsplit(' ').find(is_machine_word).map(|word| offset(word) + word.len());
        // Last words that the paste has had before are its own.
        cuts.extend(end.filter(|end| !line[..*end].contains(line[*end..].trim())));
    }
    cuts.sort_unstable();
    cuts.dedup();
    cuts.windows(2).map(|cut| line[cut[0]..cut[1]].trim()).collect()
}

/// Whether a line reads like something that a person wrote, and not like a log or code.
pub(super) fn is_prose(line: &str) -> bool {
    let count = |is_counted: fn(char) -> bool| line.chars().filter(|c| is_counted(*c)).count();
    let letters = count(char::is_alphabetic);
    let visible = count(|c| !c.is_whitespace());
    let starts_with_time = line.split(' ').take(3).any(|word| word.matches(':').count() >= 2);
    let is_stack_frame =
        |start: &&str| line.starts_with(start) && (*start != "at " || line.contains('('));
    letters >= 2
        && letters * 2 >= visible
        && (line.ends_with('?') || count(|c| "=[]{}<>|\\".contains(c)) * 25 <= visible)
        && !starts_with_time
        && !line.contains("\":\"")
        && !MACHINE_STARTS.iter().any(is_stack_frame)
}

/// Whether the next line may hold the rest of this one's sentence.
pub(super) fn may_be_wrapped(line: &str) -> bool {
    line.len() >= MIN_WRAPPED_BYTES && !line.ends_with(['.', '?', '!', ':', '。', '？', '！'])
}

pub(super) fn starts_anew(line: &str) -> bool {
    line.starts_with(char::is_uppercase) && !line.starts_with("I ")
}

pub(super) fn sentences(mut paragraph: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let marks = paragraph.match_indices(['.', '?', '!', '。', '？', '！']);
        let mut ends = marks.map(|(at, mark)| at + mark.len());
        let end = ends.find(|end| ends_sentence(paragraph, *end)).unwrap_or(paragraph.len());
        let (sentence, rest) = paragraph.split_at(end);
        paragraph = rest.trim_start();
        (!sentence.is_empty()).then(|| sentence.trim())
    })
}

fn ends_sentence(paragraph: &str, end: usize) -> bool {
    let (before, after) = paragraph.split_at(end);
    let Some(before) = before.strip_suffix('.') else {
        return after.starts_with(' ') || !before.ends_with(['?', '!']);
    };
    let is_abbreviation = || {
        let word = before.rsplit([' ', '.']).next().unwrap_or_default();
        let is_initial = word.len() == 1 && word.starts_with(char::is_alphabetic);
        is_initial || ABBREVIATIONS.iter().any(|short| short.eq_ignore_ascii_case(word))
    };
    after.starts_with(' ') && !is_abbreviation()
}
