//! A seeded mutation fuzzer. `FUZZ_CASES` sets how many inputs each parser gets, and `FUZZ_SEED` which.

mod mutate;

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use fastrand::Rng;

/// Stands for every credential in a corpus. No error may show half of it, in any letter case.
pub const SECRET: &str = "zq7xzq7xzq7xzq7x";
/// Below the length at which a status cuts a message, and with it the remedy.
const MESSAGE_LIMIT: usize = 800;
/// What Kubernetes allows for an annotation's key.
const KEY_LIMIT: usize = 317;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Feeds `parse` mutations of a valid corpus. It returns its complaints, and none for an input that it accepts.
/// `words` is a dictionary, separated by white space.
pub fn fuzz(corpus: &[impl AsRef<str>], words: &str, parse: impl Fn(&str) -> Vec<String>) {
    let corpus: Vec<&str> = corpus.iter().map(AsRef::as_ref).collect();
    for valid in &corpus {
        assert_eq!(parse(valid), [""; 0], "the corpus must be valid:\n{valid}");
    }
    let tokens = corpus.iter().flat_map(|text| mutate::tokens(text));
    let words: Vec<&str> = words.split_whitespace().chain(tokens).collect();
    let (cases, seed) = (setting("FUZZ_CASES", 1000), setting("FUZZ_SEED", 1));
    let (mut rng, mut refused) = (Rng::with_seed(seed), 0);
    for case in 0..cases {
        let input = mutate::mutation(&mut rng, &corpus, &words);
        let complaints = catch_unwind(AssertUnwindSafe(|| parse(&input)));
        refused += u64::from(complaints.as_ref().is_ok_and(|complaints| !complaints.is_empty()));
        if let Some(fault) = complaints.map_or(Some("it panicked".to_owned()), |complaints| fault(&complaints)) {
            panic!("FUZZ_SEED={seed}, case {case}: {fault}\non {:.3000}", format!("{input:?}"));
        }
    }
    println!("{cases} cases, {refused} refused");
    assert!(cases < 1000 || (1..cases).contains(&refused), "the mutations must reach both outcomes");
}

fn fault(complaints: &[String]) -> Option<String> {
    complaints.iter().find_map(|message| {
        if message.to_lowercase().contains(&SECRET[..SECRET.len() / 2]) {
            Some(format!("it showed the secret: {message}"))
        } else {
            (message.chars().count() > MESSAGE_LIMIT).then(|| format!("its message is too long: {message:.1000}"))
        }
    })
}

/// Reads lines of `name=value` as annotations with this prefix.
pub fn annotations(prefix: &str, text: &str) -> BTreeMap<String, String> {
    let pairs = text.lines().map(|line| line.split_once('=').unwrap_or((line, "")));
    let key = |name: &str| prefix.chars().chain(name.trim().chars()).take(KEY_LIMIT).collect();
    pairs.map(|(name, value)| (key(name), value.to_owned())).collect()
}

/// A dictionary of all that a page of the manual sets as code.
pub fn code_in(page: &str) -> String {
    page.split('`').skip(1).step_by(2).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fuzzes a parser that complains in this way of anything but a user's name and password.
    fn fuzz_login(complain: fn(&str) -> String) {
        let is_login = |text: &str| text.starts_with("user=") && text.is_ascii() && text.len() < 100;
        fuzz(&[format!("user=a\npassword={SECRET}")], "", |text| {
            Vec::from_iter((!is_login(text)).then(|| complain(text)))
        });
    }

    #[test]
    #[should_panic(expected = "it panicked")]
    fn a_cut_inside_a_character_is_found() {
        fuzz_login(|text| text[..text.len().min(3)].to_owned());
    }

    #[test]
    #[should_panic(expected = "it showed the secret")]
    fn a_quoted_secret_is_found() {
        fuzz_login(|text| format!("{text:.60}"));
    }

    #[test]
    #[should_panic(expected = "its message is too long")]
    fn an_unbounded_message_is_found() {
        fuzz_login(|text| "x".repeat(text.len()));
    }
}
