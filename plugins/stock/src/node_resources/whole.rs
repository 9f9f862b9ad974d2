//! Whole-number arithmetic on a batch of non-negative floats, in forms that every processor does by the vector.

use berth_framework::Batch;
pub use wide::f64x8 as Floats;

/// From here on, floats have no fractions.
const WHOLE: f64 = (1u64 << 52) as f64;

#[inline(always)]
fn nearest(values: Floats) -> Floats {
    values + WHOLE - WHOLE
}

#[inline(always)]
pub fn floor(values: Floats) -> Floats {
    let nearest = nearest(values);
    nearest - (nearest.simd_gt(values) & Floats::ONE)
}

/// Rounded down, as integers divide. It is 0 where the divisor is.
#[inline(always)]
pub fn quotient(dividend: Floats, divisor: Floats) -> Floats {
    let nearest = nearest(dividend / divisor);
    // Multiplying back stays right where the division's own rounding would cross a whole number.
    (nearest - ((nearest * divisor).simd_gt(dividend) & Floats::ONE)) & divisor.simd_gt(Floats::ZERO)
}

/// For values that are whole already.
#[inline(always)]
pub fn integers(values: Floats) -> [i64; Batch::SIZE] {
    (values + WHOLE).to_array().map(|value| (value.to_bits() ^ WHOLE.to_bits()) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_are_those_of_integer_arithmetic() {
        for whole in (1..400).chain([(1 << 46) - 1, 1_000 << 40, (1 << 50) + 100, (1 << 52) - 1]) {
            let parts: [i64; 8] =
                [0, 1, whole / 4, whole / 3, whole / 2, whole / 100 * 37, whole - whole / 1_000, whole];
            let floats = Floats::from_array(parts.map(|part| part as f64));
            let percents = integers(quotient(floats * 100.0, Floats::splat(whole as f64)));
            assert_eq!(percents, parts.map(|part| part * 100 / whole), "of {whole}");
        }
    }

    #[test]
    fn nothing_is_left_of_a_division_by_zero() {
        assert_eq!(integers(quotient(Floats::ONE, Floats::ZERO)), [0; 8]);
    }

    #[test]
    fn floor_rounds_down() {
        let values = Floats::from_array([0.0, 0.5, 1.0, 1.5, 2.5, 3.5, 99.999_999_999_999, 100.0]);
        assert_eq!(integers(floor(values)), [0, 0, 1, 1, 2, 3, 99, 100]);
    }
}
