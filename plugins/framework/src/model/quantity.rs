use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, de};

/// A resource amount such as `250m` or `1.5Gi`, held exactly in thousandths.
///
/// Finer fractions round up, as the API server rounds them. Amounts too large to hold saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Quantity {
    milli: u128,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a quantity: write a number of at least 0 with an optional suffix, like 250m, 2 or 1.5Gi"
)]
/// Text that is no [`Quantity`]. Its message quotes the text and says what to write.
pub struct InvalidQuantity(String);

impl Quantity {
    /// From thousandths: 1,000 is one CPU, or one byte.
    pub const fn from_milli(milli: u128) -> Self {
        Self { milli }
    }

    /// Thousandths, or `i64::MAX` if there are more.
    pub fn milli(self) -> i64 {
        self.milli.try_into().unwrap_or(i64::MAX)
    }

    /// Thousandths, for amounts too large for [`milli`](Self::milli).
    pub fn exact_milli(self) -> u128 {
        self.milli
    }

    /// Whole units, rounded up.
    pub fn units(self) -> i64 {
        self.milli.div_ceil(1000).try_into().unwrap_or(i64::MAX)
    }

    /// The sum is exact unless it is beyond 10³⁵ units.
    pub fn saturating_add(self, other: Self) -> Self {
        Self { milli: self.milli.saturating_add(other.milli) }
    }

    /// Parses `text` into billionths, the API's full precision. Unlike a [`Quantity`], the result may be negative.
    ///
    /// Finer fractions round away from zero. Amounts too large to hold saturate.
    pub fn parse_nano(text: &str) -> Result<i128, InvalidQuantity> {
        let (negative, magnitude) =
            Self::parse_scaled(text, 9).ok_or_else(|| InvalidQuantity(text.into()))?;
        let magnitude = i128::try_from(magnitude).unwrap_or(i128::MAX);
        Ok(if negative { -magnitude } else { magnitude })
    }

    /// Whether `text` has a minus sign, and its magnitude times 10 to the power of `decimal_places`.
    fn parse_scaled(text: &str, decimal_places: i64) -> Option<(bool, u128)> {
        let negative = text.starts_with('-');
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(number_end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 || fraction.contains('.') {
            return None;
        }
        let (binary_factor, exponent) = scale(suffix)?;
        let digits = whole.bytes().chain(fraction.bytes()).map(|digit| u128::from(digit - b'0'));
        let shift = i64::from(exponent) + decimal_places - i64::try_from(fraction.len()).ok()?;
        Some((negative, scaled(digits, binary_factor, shift)))
    }
}

/// A suffix as a binary factor and a power of ten.
fn scale(suffix: &str) -> Option<(u128, i32)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some((_, power)) = BINARY.into_iter().zip(1..).find(|(known, _)| *known == suffix) {
        return Some((1024u128.pow(power), 0));
    }
    if let Some((_, power)) = DECIMAL.into_iter().zip(-3..).find(|(known, _)| *known == suffix) {
        return Some((1, power * 3));
    }
    Some((1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

/// `digits × factor × 10^shift`, rounded up. Long multiplication from the right keeps it exact at any length.
fn scaled(digits: impl DoubleEndedIterator<Item = u128>, factor: u128, shift: i64) -> u128 {
    let power = |exponent: i64| 10u128.saturating_pow(exponent.min(64) as u32);
    let (mut whole, mut carry, mut inexact, mut place) = (0u128, 0u128, false, shift);
    for digit in digits.rev() {
        if place < 0 {
            carry += digit * factor;
            inexact |= !carry.is_multiple_of(10);
            carry /= 10;
        } else {
            whole = whole.saturating_add((digit * factor).saturating_mul(power(place)));
        }
        place += 1;
    }
    let divisor = power((-place).max(0));
    inexact |= !carry.is_multiple_of(divisor);
    whole.saturating_add(carry / divisor).saturating_add(inexact.into())
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        match Self::parse_scaled(text.trim(), 3) {
            Some((negative, milli)) if milli == 0 || !negative => Ok(Self { milli }),
            _ => Err(InvalidQuantity(text.into())),
        }
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrNumber)
    }
}

struct StringOrNumber;

impl de::Visitor<'_> for StringOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a quantity, like 250m, 2 or 1.5Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_unit<E: de::Error>(self) -> Result<Quantity, E> {
        Ok(Quantity::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn milli(text: &str) -> u128 {
        text.parse::<Quantity>().unwrap().milli
    }

    #[test]
    fn every_notation_is_exact() {
        for (text, expected) in [
            ("0", 0),
            ("-0", 0),
            ("+2", 2000),
            ("250m", 250),
            (".5", 500),
            ("5.", 5000),
            ("1e3", 1_000_000),
            ("12E-1", 1200),
            ("1E", 10u128.pow(21)),
            ("1.5Gi", 1536 * 1024 * 1024 * 1000),
            ("0.1Ki", 102_400),
            ("16Ei", (1 << 64) * 1000),
            ("9007199254740993", 9_007_199_254_740_993_000),
        ] {
            assert_eq!(milli(text), expected, "{text}");
        }
    }

    #[test]
    fn fractions_of_a_thousandth_round_up() {
        assert_eq!(milli("100n"), 1);
        assert_eq!(milli("1500u"), 2);
        assert_eq!(milli("0.0001Ki"), 103);
        assert_eq!(milli("1e-2000000000"), 1);
        assert_eq!(milli(&format!("1.{}1", "0".repeat(200))), 1001);
        assert_eq!("1001m".parse::<Quantity>().unwrap().units(), 2);
    }

    #[test]
    fn billionths_are_exact_and_signed() {
        for (text, expected) in [("1n", 1), ("-1500u", -1_500_000), ("-0.1n", -1), ("1e40", i128::MAX)] {
            assert_eq!(Quantity::parse_nano(text), Ok(expected), "{text}");
        }
        assert!(Quantity::parse_nano("-+1").is_err());
    }

    #[test]
    fn huge_amounts_saturate() {
        for text in ["1e2000000000", "16Ei", &"9".repeat(200)] {
            let huge: Quantity = text.parse().unwrap();
            assert_eq!(huge.saturating_add(huge).units(), i64::MAX, "{text}");
        }
        assert_eq!(milli("0e2000000000"), 0);
    }

    #[test]
    fn malformed_and_negative_amounts_are_refused() {
        for text in ["", ".", "Gi", "1.2.3", "1GB", "1K", "1 Gi", "1e", "1e1.5", "-1", "--0"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
