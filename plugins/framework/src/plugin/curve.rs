use serde::Deserialize;

use crate::{InvalidArgs, MAX_SCORE};

/// A shape's scores run to this, and are stretched to [`MAX_SCORE`].
const MAX_SHAPE_SCORE: i64 = 10;

/// One point of a `shape` in a plugin's args.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CurvePoint {
    utilization: i64,
    score: i64,
}

/// The score for each whole percentage of use.
pub struct Curve(Vec<i64>);

impl Curve {
    /// Joins the shape's points with straight lines, and stays level beyond its ends.
    /// `path` is where the shape stands in the args.
    pub fn new(shape: &[CurvePoint], path: &str) -> Result<Self, InvalidArgs> {
        let mut scores = Vec::new();
        let mut previous: Option<(i64, i64)> = None;
        for (i, point) in shape.iter().enumerate() {
            let next = scores.len() as i64;
            let x =
                InvalidArgs::check_range(format!("{path}[{i}].utilization"), point.utilization, next..=100)?;
            let y = InvalidArgs::check_range(format!("{path}[{i}].score"), point.score, 0..=MAX_SHAPE_SCORE)?;
            let y = y * (MAX_SCORE / MAX_SHAPE_SCORE);
            scores.extend(
                (next..=x).map(|at| previous.map_or(y, |(x0, y0)| y0 + (y - y0) * (at - x0) / (x - x0))),
            );
            previous = Some((x, y));
        }
        let (_, last) = previous.ok_or_else(|| InvalidArgs::new(path, "needs at least one point"))?;
        scores.resize(101, last);
        Ok(Self(scores))
    }

    /// `percent` lies in `0..=100`.
    #[inline]
    pub fn at(&self, percent: i64) -> i64 {
        self.0[percent as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(points: &[(i64, i64)]) -> Result<Vec<i64>, InvalidArgs> {
        let points: Vec<_> =
            points.iter().map(|&(utilization, score)| CurvePoint { utilization, score }).collect();
        Curve::new(&points, "shape").map(|curve| curve.0)
    }

    #[test]
    fn a_curve_interpolates_between_points_and_is_level_outside_them() {
        let scores = shape(&[(20, 2), (60, 10), (90, 4)]).unwrap();
        assert_eq!([0, 20, 40, 60, 75, 90, 100].map(|at| scores[at]), [20, 20, 60, 100, 70, 40, 40]);
    }

    #[test]
    fn a_shape_must_have_points_in_rising_order() {
        assert!(shape(&[]).is_err());
        assert!(shape(&[(50, 1), (50, 2)]).unwrap_err().path.ends_with("shape[1].utilization"));
    }
}
