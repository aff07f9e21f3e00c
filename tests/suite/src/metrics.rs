/// One scrape of `/metrics`.
#[derive(Clone, Debug)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The values of the series with this name and at least these labels.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let has = |series: &str, (label, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{label}=\"{value}\"")))
        };
        self.text
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .filter(|(series, _)| labels.iter().all(|label| has(series, label)))
            .map(|(series, value)| value.parse().unwrap_or_else(|_| panic!("{series} has the value {value}")))
            .collect()
    }

    /// The sum of [`Self::values`], or `None` if there is no such series.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.values(name, labels).into_iter().reduce(|sum, value| sum + value)
    }

    /// The names of all metric families.
    pub fn families(&self) -> Vec<&str> {
        self.text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect()
    }
}
