//! The comparisons with the stock CCM as a bar chart.

use std::fmt::Write;

use sandbox::Object;
use serde_json::Value;

const WIDTH: usize = 760;
const MARGIN: usize = 20;
const HEADER: usize = 70;
const ROW: usize = 64;
const LONGEST_BAR: f64 = 440.0;
const STOCK: &str = "#9aa3ad";
const OURS: &str = "#1769c2";
const MISSED: &str = "#b3261e";

struct Pair<'a> {
    what: &'a str,
    stock: &'a str,
    ours: &'a str,
    /// Stock over ours.
    ratio: f64,
    verdict: String,
    missed: bool,
}

/// `None` unless the row is a comparison that was judged.
fn pair(row: &Value) -> Option<Pair<'_>> {
    let (ratio, missed) = (row["ratio"].as_f64().filter(|_| row["table"] == "comparison")?, !row["met"].as_bool()?);
    let cell = |column: usize| row["cells"][column].as_str();
    let verdict = format!("{}{}", cell(3)?, if missed { ", target missed" } else { "" });
    Some(Pair { what: cell(0)?, stock: cell(1)?, ours: cell(2)?, ratio, verdict, missed })
}

/// Each pair has a scale of its own, on which its longer bar has the full length.
pub fn svg(results: &[Value]) -> String {
    let scenarios = results.iter().flat_map(|result| result.items("/scenarios"));
    let pairs: Vec<Pair> = scenarios.flat_map(|scenario| scenario.items("/rows")).filter_map(pair).collect();
    let (height, right) = (HEADER + ROW * pairs.len() + 4, WIDTH - MARGIN);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="{MARGIN}" y="30" font-size="16" font-weight="bold">Beside the stock Hetzner CCM, on a simulated cloud</text>
<rect x="{MARGIN}" y="42" width="12" height="12" fill="{STOCK}"/><text x="38" y="53">stock</text>
<rect x="90" y="42" width="12" height="12" fill="{OURS}"/><text x="108" y="53">cloudseed</text>
<text x="200" y="53">Shorter is better. Each pair has its own scale.</text>
<text x="{right}" y="53" text-anchor="end">Stock over ours</text>
"##
    );
    for (number, pair) in pairs.iter().enumerate() {
        let top = HEADER + ROW * number;
        let mut line = |element: String| writeln!(svg, "{element}").expect("write to a string");
        line(format!(r#"<text x="{MARGIN}" y="{}">{}</text>"#, top + 14, escaped(pair.what)));
        let bars = [(top + 21, STOCK, pair.ratio, pair.stock), (top + 38, OURS, 1.0 / pair.ratio, pair.ours)];
        for (y, colour, share, label) in bars {
            let length = (LONGEST_BAR * share.min(1.0)).ceil() as usize;
            line(format!(r#"<rect x="{MARGIN}" y="{y}" width="{length}" height="14" fill="{colour}"/>"#));
            line(format!(r#"<text x="{}" y="{}">{label}</text>"#, MARGIN + length + 6, y + 12));
        }
        let (colour, verdict) = (if pair.missed { MISSED } else { OURS }, escaped(&pair.verdict));
        line(format!(
            r#"<text x="{right}" y="{}" text-anchor="end" font-weight="bold" fill="{colour}">{verdict}</text>"#,
            top + 41
        ));
    }
    svg + "</svg>\n"
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
