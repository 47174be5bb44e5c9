//! Kubernetes quantities, compared by exact magnitude. No float is involved, and no exponent is
//! ever expanded.

use std::{cmp::Ordering, str::FromStr};

use super::text::clip;

/// Several times the length of any amount that a machine can have.
const LONGEST: usize = 128;

/// `0.<digits> × 10^exponent`. The digits neither start nor end with zero, so equal magnitudes are
/// equal values. The default, without digits, is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quantity {
    sign: i8,
    exponent: i64,
    digits: Box<[u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a valid quantity")]
pub struct InvalidQuantity(String);

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        parse(text).ok_or_else(|| InvalidQuantity(clip(text, 64)))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    if text.len() > LONGEST {
        return None;
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, rest) = split_digits(unsigned);
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    let (tens, kibis) = scale(suffix)?;
    let mut digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).map(|byte| byte - b'0').collect();
    if digits.is_empty() {
        return None;
    }
    (0..kibis).for_each(|_| times_1024(&mut digits));

    let significant = |digit: &u8| *digit != 0;
    let Some((first, last)) = digits.iter().position(significant).zip(digits.iter().rposition(significant))
    else {
        return Some(Quantity::default());
    };
    Some(Quantity {
        sign: if text.starts_with('-') { -1 } else { 1 },
        exponent: (digits.len() - first) as i64 - fraction.len() as i64 + i64::from(tens),
        digits: digits[first..=last].into(),
    })
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The powers of 10 and of 1024 that a suffix stands for.
fn scale(suffix: &str) -> Option<(i32, usize)> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    if let Some((tens, _)) = (-9..).step_by(3).zip(DECIMAL).find(|(_, known)| *known == suffix) {
        return Some((tens, 0));
    }
    match BINARY.iter().position(|known| *known == suffix) {
        Some(kibis) => Some((0, kibis)),
        None => Some((suffix.strip_prefix(['e', 'E'])?.parse().ok()?, 0)),
    }
}

fn times_1024(digits: &mut Vec<u8>) {
    digits.splice(..0, [0; 4]);
    let mut carry = 0;
    for digit in digits.iter_mut().rev() {
        let product = u32::from(*digit) * 1024 + carry;
        (*digit, carry) = ((product % 10) as u8, product / 10);
    }
}

impl Quantity {
    /// Rounded away from zero, as Kubernetes does. An amount beyond the range gives the nearest end of it.
    pub fn thousandths(&self) -> i128 {
        // An i128 has 39 digits, so more than these change nothing.
        let places = (self.exponent + 3).clamp(0, 40) as usize;
        let digits = self.digits.iter().copied().chain(std::iter::repeat(0)).take(places);
        let whole = digits.fold(0_i128, |sum, digit| sum.saturating_mul(10).saturating_add(digit.into()));
        whole.saturating_add((self.digits.len() > places).into()) * i128::from(self.sign)
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { size.reverse() } else { size })
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn magnitudes_are_compared_exactly() {
        let rising =
            "-1Ki -1k -0.5 0 1n 8 10500m 1G 1Gi 9007199254740992 9007199254740993 1E 1Ei 1e2000000000";
        assert!(rising.split(' ').map(quantity).is_sorted_by(|less, more| less < more));
        for (one, same) in [("1e3", "1k"), ("1E+3", "+1000."), (".5Ki", "512"), ("-0", "0Gi"), ("1e-3", "1m")]
        {
            assert_eq!(quantity(one), quantity(same), "{one} and {same}");
        }
    }

    #[test]
    fn thousandths_stay_within_their_range() {
        let amounts = ["0", "1n", "1e2000000000", "-1e2000000000"].map(|text| quantity(text).thousandths());
        assert_eq!(amounts, [0, 1, i128::MAX, -i128::MAX]);
    }

    #[test]
    fn what_is_no_quantity_is_named() {
        for bad in
            ["", ".", "-", "Mi", "1K", "1ki", "1e", "1e1.5", "1e99999999999", "1 ", "--1", "1.2.3", "٣"]
        {
            assert_eq!(bad.parse::<Quantity>(), Err(InvalidQuantity(bad.into())));
        }
        assert!("1".repeat(LONGEST + 1).parse::<Quantity>().is_err());
    }

    /// A quantity, and the same in millionths.
    fn with_millionths() -> impl Strategy<Value = (String, i128)> {
        let scales = vec![
            ("m", 1),
            ("", 1000),
            ("e2", 100_000),
            ("k", 1_000_000),
            ("Ki", 1_024_000),
            ("Gi", 1000 << 30),
        ];
        (-3000..3000_i128, prop::sample::select(scales)).prop_map(|(milli, (suffix, scale))| {
            let (sign, size) = (if milli < 0 { "-" } else { "" }, milli.abs());
            (format!("{sign}{}.{:03}{suffix}", size / 1000, size % 1000), milli * scale)
        })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_order_is_that_of_integers((a, exact_a) in with_millionths(), (b, exact_b) in with_millionths()) {
            prop_assert_eq!(quantity(&a).cmp(&quantity(&b)), exact_a.cmp(&exact_b));
            prop_assert_eq!(quantity(&a).thousandths(), (exact_a.abs() + 999) / 1000 * exact_a.signum());
            prop_assert_eq!(quantity(&a), quantity(&format!("{exact_a}u")));
        }
    }
}
