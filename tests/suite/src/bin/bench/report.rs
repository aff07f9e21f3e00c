//! Figures, their targets, and the tables that show them.

use std::time::Duration;
use std::{fmt, fs, thread};

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    value: f64,
    unit: &'static str,
}

impl Figure {
    pub fn time(time: Duration) -> Self {
        Self { value: time.as_secs_f64(), unit: "s" }
    }

    pub fn seconds(seconds: u64) -> Self {
        Self::time(Duration::from_secs(seconds))
    }

    pub fn bytes(bytes: u64) -> Self {
        Self { value: bytes as f64, unit: "B" }
    }

    /// Milliseconds of CPU for each second that passed.
    pub fn load(cpu: Duration, window: Duration) -> Self {
        Self { value: 1000.0 * cpu.div_duration_f64(window), unit: "ms/s" }
    }

    pub fn count(count: usize, unit: &'static str) -> Self {
        Self { value: count as f64, unit }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, ..self }
    }

    pub fn per(self, count: usize) -> Self {
        Self { value: self.value / count as f64, ..self }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { value: self.value - other.value, ..self }
    }

    /// The upper one of an even number.
    pub fn median(figures: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut figures: Vec<Self> = figures.into_iter().collect();
        figures.sort_by(|a, b| a.value.total_cmp(&b.value));
        figures.get(figures.len() / 2).copied()
    }

    /// `None` unless both are above zero: a figure that drowned in noise must not meet a target.
    fn over(self, other: Self) -> Option<f64> {
        (self.value > 0.0 && other.value > 0.0).then(|| self.value / other.value)
    }
}

/// Three significant digits, or more before the point.
fn rounded(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).max(0.0) };
    format!("{value:.*}", decimals as usize)
}

impl fmt::Display for Figure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        const MIB: f64 = 1024.0 * 1024.0;
        let (value, unit) = match self.unit {
            "s" if self.value.abs() < 1.0 => (self.value * 1000.0, "ms"),
            "B" if self.value.abs() < MIB => (self.value / 1024.0, "KiB"),
            "B" => (self.value / MIB, "MiB"),
            unit => (self.value, unit),
        };
        write!(formatter, "{} {unit}", rounded(value))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Table {
    Comparison,
    Growth,
    Alone,
}

const TABLES: [(Table, &str, &str); 3] = [
    (Table::Comparison, "Beside the stock CCM", "| Stock | cloudseed | Stock over ours "),
    (Table::Growth, "Growth", "| Before | After | After over before "),
    (Table::Alone, "Other figures", "| cloudseed "),
];

struct Row {
    table: Table,
    what: String,
    /// Stock's figure, or the one before the growth.
    base: Option<Figure>,
    figure: Figure,
    ratio: Option<f64>,
    target: Option<String>,
    /// `None` without a target, or without the means to judge it.
    met: Option<bool>,
}

impl Row {
    fn verdict(&self) -> &'static str {
        match (self.met, &self.target) {
            (Some(true), _) => "met",
            (Some(false), _) => "**missed**",
            (None, Some(_)) => "not judged",
            (None, None) => "",
        }
    }

    fn cells(&self) -> Vec<String> {
        let base = self.base.map(|base| base.to_string()).unwrap_or_default();
        let ratio = self.ratio.map(|ratio| format!("{}x", rounded(ratio))).unwrap_or_default();
        let figure = self.figure.to_string();
        let figures = if self.table == Table::Alone { vec![figure] } else { vec![base, figure, ratio] };
        let ending = [self.target.clone().unwrap_or_default(), self.verdict().to_owned()];
        [self.what.clone()].into_iter().chain(figures).chain(ending).collect()
    }

    fn json(&self) -> Value {
        json!({
            "table": format!("{:?}", self.table).to_lowercase(), "what": self.what, "unit": self.figure.unit,
            "base": self.base.map(|base| base.value), "value": self.figure.value, "ratio": self.ratio,
            "target": self.target, "met": self.met, "cells": self.cells(),
        })
    }
}

/// What one scenario found.
pub struct Sheet {
    scenario: &'static str,
    rows: Vec<Row>,
    notes: Vec<String>,
}

impl Sheet {
    pub fn new(scenario: &'static str) -> Self {
        Self { scenario, rows: Vec::new(), notes: Vec::new() }
    }

    /// Stock's figure should be at least `factor` times ours.
    pub fn compare(&mut self, what: impl Into<String>, stock: Option<Figure>, ours: Figure, factor: Option<f64>) {
        let ratio = stock.and_then(|stock| stock.over(ours));
        let (target, met) =
            (factor.map(|it| format!("at least {it}x")), ratio.zip(factor).map(|(is, least)| is >= least));
        self.push(Row { table: Table::Comparison, what: what.into(), base: stock, figure: ours, ratio, target, met });
    }

    /// `after` should be at most `factor` times `before`.
    pub fn growth(&mut self, what: impl Into<String>, before: Figure, after: Figure, factor: f64) {
        let ratio = after.over(before);
        let (target, met) = (Some(format!("at most {factor}x")), ratio.map(|ratio| ratio <= factor));
        self.push(Row {
            table: Table::Growth,
            what: what.into(),
            base: Some(before),
            figure: after,
            ratio,
            target,
            met,
        });
    }

    pub fn figure(&mut self, what: impl Into<String>, figure: Figure, at_most: Option<Figure>) {
        let target = at_most.map(|most| format!("at most {most}"));
        let met = at_most.filter(|_| figure.value >= 0.0).map(|most| figure.value <= most.value);
        self.push(Row { table: Table::Alone, what: what.into(), base: None, figure, ratio: None, target, met });
    }

    /// What the figures leave out, or what was checked.
    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    fn push(&mut self, row: Row) {
        eprintln!("    {}", row.cells().join(" | "));
        self.rows.push(row);
    }
}

pub struct Report {
    conditions: String,
    /// With whether the scenario ran to its end.
    sheets: Vec<(Sheet, bool)>,
}

impl Report {
    pub fn new(small: bool) -> Self {
        let cores = thread::available_parallelism().expect("count the cores");
        let load = fs::read_to_string("/proc/loadavg").expect("read the load");
        let load = load.split(' ').next().unwrap_or_default();
        let warning = if small || cfg!(debug_assertions) { " A trial run: the figures mean nothing." } else { "" };
        let conditions =
            format!("{cores} cores, with a load of {load} at the start. The clouds are simulated.{warning}");
        Self { conditions, sheets: Vec::new() }
    }

    pub fn add(&mut self, sheet: Sheet, passed: bool) {
        self.sheets.push((sheet, passed));
    }

    pub fn passed(&self) -> bool {
        self.sheets.iter().all(|(_, passed)| *passed)
    }

    pub fn json(&self) -> Value {
        let scenarios = self.sheets.iter().map(|(sheet, passed)| {
            let rows: Value = sheet.rows.iter().map(Row::json).collect();
            json!({"name": sheet.scenario, "passed": passed, "rows": rows, "notes": sheet.notes})
        });
        json!({"conditions": self.conditions, "scenarios": scenarios.collect::<Value>()})
    }
}

/// Markdown, as the manual has it.
impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "\n{}", self.conditions)?;
        for (table, title, columns) in TABLES {
            let rows = self.sheets.iter().flat_map(|(sheet, _)| sheet.rows.iter().map(|row| (sheet.scenario, row)));
            let mut rows = rows.filter(|(_, row)| row.table == table).peekable();
            if rows.peek().is_some() {
                let header = format!("| Scenario | What {columns}| Target | Result ");
                writeln!(out, "\n### {title}\n\n{header}|\n{}|", "|---".repeat(header.matches('|').count()))?;
            }
            for (scenario, row) in rows {
                writeln!(out, "| `{scenario}` | {} |", row.cells().join(" | "))?;
            }
        }
        writeln!(out)?;
        for (sheet, passed) in &self.sheets {
            let failure = (!passed).then_some("**Failed**; the cause is printed above.");
            for note in sheet.notes.iter().map(String::as_str).chain(failure) {
                writeln!(out, "- `{}`: {note}", sheet.scenario)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Figure, Row, Sheet};

    #[test]
    fn a_target_is_met_only_by_a_figure_that_was_measured() {
        let (mut sheet, calls) = (Sheet::new("any"), |count| Figure::count(count, "calls"));
        sheet.compare("", Some(calls(480)), calls(30), Some(16.0));
        sheet.compare("", Some(calls(480)), calls(31), Some(16.0));
        sheet.compare("", None, calls(30), Some(16.0));
        sheet.compare("", Some(calls(480)), calls(0), Some(16.0));
        sheet.growth("", calls(10), calls(100), 10.0);
        sheet.growth("", calls(10), calls(101), 10.0);
        sheet.figure("", calls(0), Some(calls(0)));
        sheet.figure("", calls(1), Some(calls(0)));
        sheet.figure("", calls(1).minus(calls(2)), Some(calls(5)));
        let (met, missed, open) = ("met", "**missed**", "not judged");
        let verdicts: Vec<_> = sheet.rows.iter().map(Row::verdict).collect();
        assert_eq!(verdicts, [met, missed, open, open, met, missed, met, missed, open]);
    }
}
