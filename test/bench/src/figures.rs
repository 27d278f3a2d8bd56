//! Named samples, in seconds, bytes or counts, and their files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use machinist_harness::sha256_digest;

#[derive(Default)]
pub(crate) struct Figures(BTreeMap<String, Vec<f64>>);

impl Figures {
    pub(crate) fn add(&mut self, name: &str, sample: f64) {
        self.0.entry(name.into()).or_default().push(sample);
    }

    pub(crate) fn add_time(&mut self, name: &str, sample: Duration) {
        self.add(name, sample.as_secs_f64());
    }

    pub(crate) fn median(&self, name: &str) -> Option<f64> {
        self.0.get(name).map(|samples| quantile(samples, 0.5))
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, samples)| {
            let [least, median, most] = [0.0, 0.5, 1.0].map(|rank| quantile(samples, rank));
            let count = samples.len();
            writeln!(formatter, "    {name:32} {median:.6} ({count}: {least:.6} to {most:.6})")
        })
    }
}

/// Interpolates between the two nearest samples.
pub(crate) fn quantile(samples: &[f64], rank: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let position = rank * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

/// A file for each measure, in a folder for each binary, so that no report mixes two builds.
pub(crate) struct Results(PathBuf);

impl Results {
    pub(crate) fn of(binary: &Path, out: &Path) -> Self {
        let digest = sha256_digest(&fs::read(binary).expect("the machinist binary"));
        let folder = out.join("results").join(&digest["sha256:".len()..][..12]);
        fs::create_dir_all(&folder).expect("a folder for results");
        Self(folder)
    }

    pub(crate) fn save(&self, measure: &str, figures: &Figures) {
        let text = serde_json::to_string_pretty(&figures.0).unwrap();
        fs::write(self.0.join(format!("{measure}.json")), text).expect("write results");
    }

    pub(crate) fn load(&self) -> Figures {
        let files = fs::read_dir(&self.0).unwrap().map(|file| fs::read(file.unwrap().path()));
        let parse = |text: Vec<u8>| serde_json::from_slice::<BTreeMap<_, _>>(&text).unwrap();
        Figures(files.map(Result::unwrap).flat_map(parse).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_sort_and_interpolate() {
        assert_eq!(quantile(&[7.0], 0.99), 7.0);
        assert_eq!(quantile(&[9.0, 1.0, 2.0], 0.5), 2.0);
        assert_eq!(quantile(&[4.0, 1.0, 9.0, 2.0], 0.5), 3.0);
        assert_eq!(quantile(&[4.0, 1.0, 9.0, 2.0], 1.0), 9.0);
    }
}
