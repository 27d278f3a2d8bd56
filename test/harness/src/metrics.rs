//! Reading the Prometheus text format.

/// One scrape of `/metrics`.
#[derive(Debug)]
pub struct Metrics {
    /// The page as served.
    pub text: String,
}

impl Metrics {
    /// The sum of the series called `name` that have all of `labels`, if there are any.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has = |series: &str, (label, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{label}=\"{value}\"")))
        };
        self.text
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .filter(|(series, _)| labels.iter().all(|label| has(series, label)))
            .map(|(series, value)| {
                value.parse::<f64>().unwrap_or_else(|_| panic!("{series} has the value {value}"))
            })
            .reduce(|sum, value| sum + value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_only_the_series_that_match_whole_names_and_labels() {
        let text = "# TYPE a counter\na{x=\"1\",y=\"2\"} 3\na{xx=\"1\",ax=\"1\"} 4\nab 5\n".into();
        let metrics = Metrics { text };
        assert_eq!(metrics.value("a", &[]), Some(7.0));
        assert_eq!(metrics.value("a", &[("x", "1")]), Some(3.0));
        assert_eq!(metrics.value("a", &[("x", "2")]), None);
    }
}
