use std::path::Path;

use serde::Deserialize;

use super::*;
use crate::vectors::dot;

#[derive(Deserialize)]
struct Case {
    model: String,
    text: String,
    vector: Vec<f32>,
}

fn matches_the_reference(model: &str) {
    let cases: Vec<Case> =
        serde_json::from_str(include_str!("../../../tests/reference.json")).unwrap();
    let cases: Vec<&Case> = cases.iter().filter(|case| case.model == model).collect();
    assert_eq!(cases.len(), 8);
    let encoder = Builtin::load(&ModelFiles::find(model, Path::new("")).unwrap()).unwrap();

    let mut texts: Vec<&str> = cases.iter().map(|case| case.text.as_str()).collect();
    texts.extend(["one of many other triggers"; 50]);
    for (case, among_others) in cases.iter().zip(encoder.embed(&texts).unwrap()) {
        let alone = encoder.embed(&[&case.text]).unwrap().remove(0);
        let cosine = dot(&alone.meaning, &case.vector);
        assert!(cosine > 0.98, "cosine {cosine} for {:?}", case.text);
        assert!(alone == among_others, "the batch moved {:?}", case.text);
    }
}

#[test]
fn the_english_model_matches_fp32_in_any_batch() {
    matches_the_reference("sentence-transformers/all-MiniLM-L6-v2");
}

#[test]
fn the_multilingual_model_matches_fp32_in_any_batch() {
    matches_the_reference("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2");
}
