//! A ratio of two programs' times, shown with no more digits than the noise allows.

use std::fmt;

pub struct Ratio {
    median: f64,
    /// Half of the distance between the rounds' highest and lowest ratios. One round does not show it.
    noise: Option<f64>,
}

impl Ratio {
    /// Takes each side's figure in each round. The two ran in turn, so a round's ratio is free of the machine's drift.
    pub fn of(ours: &[f64], other: &[f64]) -> Ratio {
        let mut ratios: Vec<f64> = ours.iter().zip(other).map(|(ours, other)| ours / other).collect();
        ratios.sort_by(f64::total_cmp);
        let (middle, last) = (ratios.len() / 2, ratios.len() - 1);
        let noise = (last > 0).then(|| (ratios[last] - ratios[0]) / 2.0);
        Ratio { median: ratios[middle].midpoint(ratios[last - middle]), noise }
    }

    pub fn divided_by(self, divisor: f64) -> Ratio {
        Ratio { median: self.median / divisor, noise: self.noise.map(|noise| noise / divisor) }
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(noise) = self.noise else { return write!(out, "about {:.1}", self.median) };
        // A few rounds may agree by chance, so a large ratio loses its decimals even then.
        let decimals = match (self.median, noise) {
            (5.0.., _) | (_, 1.0..) => 0,
            (2.0.., _) | (_, 0.1..) => 1,
            _ => 2,
        };
        let last_digit = 0.1f64.powi(decimals as i32);
        write!(out, "{:.decimals$} ±{:.decimals$}", self.median, noise.max(last_digit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_keeps_the_digits_that_its_rounds_agree_on() {
        let shown = |ours: &[f64], other: &[f64]| Ratio::of(ours, other).to_string();
        assert_eq!(shown(&[1.08, 2.1, 1.11], &[1.0, 2.0, 1.0]), "1.08 ±0.03");
        assert_eq!(shown(&[1.08, 1.31, 0.93], &[1.0; 3]), "1.1 ±0.2");
        assert_eq!(shown(&[15.7, 15.7, 15.8], &[1.0; 3]), "16 ±1");
        assert_eq!(shown(&[2.2, 2.6], &[1.0; 2]), "2.4 ±0.2");
        assert_eq!(shown(&[1.08], &[1.0]), "about 1.1");
    }
}
