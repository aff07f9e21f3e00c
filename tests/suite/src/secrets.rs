//! The secrets that the operator was given, and the search for them in what it gives out.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::Regex;

/// Shorter values, such as `wrong`, turn up in innocent text.
const SHORTEST: usize = 12;
/// A message may quote only the start of a long key.
const COMPARED: usize = 120;

/// A secret setting in YAML, JSON or INI.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)(?:token|password|secret|secret-key|key-data)"?[ \t]*[:=][ \t]*"?([^\s",}]+)"#).expect("a regex")
});

#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<Mutex<BTreeSet<String>>>);

impl Secrets {
    pub fn add(&self, secret: &str) {
        self.0.lock().insert(secret.chars().take(COMPARED).collect());
    }

    /// Notes what is secret in the data of a Secret: a lone word other than a user name, or the settings of a file.
    pub fn add_data(&self, data: &[(&str, &str)]) {
        for (key, text) in data {
            let text = text.trim();
            let word = (*key != "user" && !text.contains(char::is_whitespace)).then_some(text);
            let settings = SETTING.captures_iter(text).map(|found| found.extract::<1>().1[0]);
            settings.chain(word).filter(|secret| secret.len() >= SHORTEST).for_each(|secret| self.add(secret));
        }
    }

    /// The first line of `text` that has a secret.
    pub fn leak_in<'a>(&self, text: &'a str) -> Option<&'a str> {
        let secrets = self.0.lock();
        let leaked = secrets.iter().find(|secret| text.contains(*secret))?;
        Some(text.lines().find(|line| line.contains(leaked)).unwrap_or(text))
    }
}

#[cfg(test)]
mod tests {
    use super::Secrets;

    #[test]
    fn finds_words_and_settings_but_not_the_rest_of_a_file() {
        let secrets = Secrets::default();
        secrets.add_data(&[
            ("token", "a-plain-token\n"),
            ("user", "a-robot-user-name"),
            ("kubeconfig", "server: https://127.0.0.1:6443\ntoken: \"in-a-kubeconfig\"\n"),
            ("json", r#"{"tenantId": "a-public-tenant", "aadClientSecret": "in-a-json-file"}"#),
            ("ini", "[Global]\nsecret-key = in-an-ini-file\n"),
        ]);
        for secret in ["a-plain-token", "in-a-kubeconfig", "in-a-json-file", "in-an-ini-file"] {
            let line = format!("refused {secret}.");
            assert_eq!(secrets.leak_in(&format!("fine\n{line}\n")), Some(line.as_str()));
        }
        assert_eq!(secrets.leak_in("a-robot-user-name a-public-tenant https://127.0.0.1:6443"), None);
    }
}
