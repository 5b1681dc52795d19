//! A sample agent that searches Usher's manual, which is built into the binary.

use std::collections::HashSet;
use std::sync::LazyLock;

macro_rules! pages {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../../docs/", $name)))),*] };
}

static PARAGRAPHS: LazyLock<Vec<Paragraph>> = LazyLock::new(|| {
    let pages = pages![
        "reference/admin-api.md",
        "reference/api.md",
        "reference/audit.md",
        "how-to/budgets.md",
        "how-to/callers.md",
        "reference/models.md",
        "how-to/operations.md",
        "how-to/policy-changes.md",
        "reference/policy.md",
        "how-to/recording.md",
        "reference/routing.md",
        "how-to/telemetry.md",
        "how-to/triggers.md",
        "how-to/usage.md"
    ];
    pages.into_iter().flat_map(|(name, text)| paragraphs(name, text)).collect()
});

struct Paragraph {
    source: String,
    text: String,
    terms: Vec<String>,
}

/// A page's prose. Tables and examples make poor answers on their own.
fn paragraphs(name: &str, page: &str) -> Vec<Paragraph> {
    let (mut heading, mut paragraphs) = ("", Vec::new());
    for block in page.split("```").step_by(2).flat_map(|prose| prose.split("\n\n")).map(str::trim) {
        if block.starts_with('#') {
            heading = block.trim_start_matches(['#', ' ']);
        } else if !block.is_empty() && !block.starts_with('|') {
            let terms = terms(&format!("{heading} {block}"));
            paragraphs.push(Paragraph {
                source: format!("docs/{name}, \"{heading}\""),
                text: block.replace('\n', " "),
                terms,
            });
        }
    }
    paragraphs
}

fn terms(text: &str) -> Vec<String> {
    let words = text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| word.len() > 2)
        .map(str::to_lowercase);
    let is_filler = |word: &String| {
        ["how", "can", "does", "what", "the", "give", "set"].contains(&word.as_str())
    };
    words
        .filter(|word| !is_filler(word))
        .map(|word| word.trim_end_matches('s').to_owned())
        .collect()
}

/// The paragraph that ranks first by BM25.
pub(super) fn answer(question: &str) -> String {
    let total = PARAGRAPHS.len() as f64;
    let mean_length =
        PARAGRAPHS.iter().map(|paragraph| paragraph.terms.len() as f64).sum::<f64>() / total;
    let mut scores = vec![0.0; PARAGRAPHS.len()];
    for term in terms(question).into_iter().take(50).collect::<HashSet<_>>() {
        let counts: Vec<f64> = PARAGRAPHS
            .iter()
            .map(|p| p.terms.iter().filter(|t| **t == term).count() as f64)
            .collect();
        let found_in = counts.iter().filter(|count| **count > 0.0).count() as f64;
        let rarity = ((total - found_in + 0.5) / (found_in + 0.5)).ln_1p();
        for ((score, count), paragraph) in scores.iter_mut().zip(counts).zip(&*PARAGRAPHS) {
            *score += rarity * count * 2.2
                / (count + 1.2 * (0.25 + 0.75 * paragraph.terms.len() as f64 / mean_length));
        }
    }
    match PARAGRAPHS.iter().zip(scores).max_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((best, score)) if score > 0.0 => format!("{} (From {}.)", best.text, best.source),
        _ => "The manual says nothing about that.".to_owned(),
    }
}
