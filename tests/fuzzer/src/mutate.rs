use fastrand::Rng;

const SYNTAX: &[&str] = &[
    "\"",
    "'",
    "\\",
    "\n",
    "\r\n",
    "\n  ",
    "\t",
    " ",
    ":",
    ": ",
    ",",
    "=",
    "#",
    ";",
    "/",
    "..",
    "[",
    "]",
    "{",
    "}",
    "(",
    ")",
    "- ",
    "? ",
    "|\n",
    ">\n",
    "\n---\n",
    "&a ",
    "*a",
    "<<: *a",
    "!!binary ",
    "!!int ",
    "! ",
    "%",
    "@",
    "\0",
    "\\u0000",
    "\\ud800",
    "null",
    "~",
    "true",
    "[]",
    "{}",
    "",
];
const NUMBERS: &[&str] = &[
    "0",
    "-0",
    "-1",
    "+1",
    "255",
    "256",
    "65535",
    "65536",
    "2147483648",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "18446744073709551616",
    "340282366920938463463374607431768211456",
    "1e999",
    "1e-999",
    "0.5",
    "0x7f",
    "0o17",
    "1_000",
    ".inf",
    ".nan",
    "2562047788015215h",
    "9223372036854775807s",
];
/// Of two to four bytes. Some change their length with their case, are invisible, or count as space or digit.
const WIDE: &[&str] = &["é", "İ", "ß", "٣", "\u{85}", "\u{a0}", "€", "“", "\u{212a}", "\u{2028}", "\u{feff}", "🦀"];
/// The lengths at which parsers cut or refuse text.
const CUTS: &[usize] = &[3, 32, 40, 60, 63, 80, 90, 100, 128, 200, 253, 1024];
const NESTS: &[(&str, &str)] = &[("[", "]"), ("{\"a\":", "}"), ("{a: ", "}"), ("- ", ""), ("? ", ""), ("(", ")")];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Words, and the single characters between them.
pub fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: char| c.is_alphanumeric() || "-_".contains(c);
    let mut rest = text;
    std::iter::from_fn(move || {
        let first = rest.chars().next()?.len_utf8();
        let (token, after) = rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()).max(first));
        rest = after;
        Some(token)
    })
}

/// One entry of the corpus, changed in one to four places.
pub fn mutation(rng: &mut Rng, corpus: &[&str], words: &[&str]) -> String {
    let mut text = pick(rng, corpus).to_owned();
    for _ in 0..pick(rng, &[1, 1, 1, 2, 2, 3, 4]) {
        text = match rng.u8(..10) {
            _ if text.is_empty() || text.len() > 5000 => break,
            0..2 => change_bytes(rng, text.into_bytes()),
            2 => change_lines(rng, &text, corpus),
            _ => change_token(rng, &text, words),
        };
    }
    text
}

fn change_bytes(rng: &mut Rng, mut bytes: Vec<u8>) -> String {
    let at = rng.usize(..bytes.len());
    match rng.u8(..4) {
        0 => bytes[at] ^= 1 << rng.u8(..8),
        1 => bytes.insert(at, rng.u8(..)),
        2 => bytes.truncate(at),
        _ => drop(bytes.drain(at..bytes.len().min(at + rng.usize(1..30)))),
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn change_lines(rng: &mut Rng, text: &str, corpus: &[&str]) -> String {
    let mut lines: Vec<&str> = text.split('\n').collect();
    let (at, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    match rng.u8(..3) {
        0 => drop(lines.remove(at)),
        1 => lines.swap(at, other),
        _ => {
            let foreign: Vec<&str> = pick(rng, corpus).split('\n').collect();
            lines.insert(at, pick(rng, &foreign));
        }
    }
    lines.join("\n")
}

fn change_token(rng: &mut Rng, text: &str, words: &[&str]) -> String {
    let mut tokens: Vec<&str> = tokens(text).collect();
    // Changing a word keeps the structure, and so gets further into a parser.
    let candidates = [(); 3].map(|()| rng.usize(..tokens.len()));
    let at = candidates.into_iter().find(|at| tokens[*at].starts_with(char::is_alphanumeric)).unwrap_or(candidates[0]);
    let new = match rng.u8(..40) {
        0..12 => pick(rng, words).to_owned(),
        12..22 => pick(rng, SYNTAX).to_owned(),
        22..28 => pick(rng, NUMBERS).to_owned(),
        28..31 => pick(rng, WIDE).to_owned(),
        31..34 => "a".repeat(pick(rng, CUTS) - rng.usize(..4)) + &pick(rng, WIDE).repeat(3),
        34 | 35 => tokens[at].to_uppercase(),
        36 => pick(rng, WIDE).repeat(pick(rng, CUTS)),
        37 => format!("{:.40}{}", tokens[at], pick(rng, &["", ","])).repeat(pick(rng, &[2, 101, 1000])),
        38 => {
            let ((open, close), depth) = (pick(rng, NESTS), pick(rng, &[3, 30, 60, 127, 200, 10_000]));
            open.repeat(depth) + tokens[at] + &close.repeat(depth * rng.usize(..2))
        }
        _ => aliases(pick(rng, &[1, 2, 2, 2, 30])),
    };
    match rng.u8(..4) {
        0 => tokens.insert(at, &new),
        1 => tokens.insert(at + 1, &new),
        _ => tokens[at] = &new,
    }
    tokens.concat()
}

/// YAML that grows threefold with each level.
fn aliases(levels: usize) -> String {
    let level = |level| format!(", &n{} [*n{level}, *n{level}, *n{level}]", level + 1);
    format!("[&n0 x{}]", (0..levels).map(level).collect::<String>())
}
