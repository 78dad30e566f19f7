//! Numbers with a decimal comma, or with their thousands marked.

/// The decimal marks under which the text is a number: a point, and a comma.
pub fn readings(text: &str, thousands: Option<char>) -> [Option<String>; 2] {
    ['.', ','].map(|decimal| plain(text, decimal, thousands))
}

/// The number with a point and no other mark. `thousands` is the only mark allowed for those, if given.
pub fn plain(text: &str, decimal: char, thousands: Option<char>) -> Option<String> {
    let (sign, unsigned) = text
        .strip_prefix(['-', '\u{2212}'])
        .map_or(("", text.strip_prefix('+').unwrap_or(text)), |rest| {
            ("-", rest)
        });
    let (mantissa, exponent) =
        unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once(decimal).unwrap_or((mantissa, ""));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let mut digits = whole.to_owned();
    if let Some(mark) = whole.chars().find(|character| !character.is_ascii_digit()) {
        let is_space = |mark| matches!(mark, ' ' | '\u{a0}' | '\u{202f}');
        let is_allowed = match thousands {
            Some(given) => mark == given || is_space(mark) && is_space(given),
            None => matches!(mark, '.' | ',' | '\'' | '\u{2019}') || is_space(mark),
        };
        let (first, rest) = whole.split_once(mark)?;
        let is_grouped = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.split(mark).all(|group| group.len() == 3);
        digits = (is_allowed && is_grouped).then(|| whole.replace(mark, ""))?;
    }
    let has_exponent_right = exponent.is_empty() || exponent[1..].parse::<i32>().is_ok();
    let point = if fraction.is_empty() { "" } else { "." };
    (is_digits(&digits)
        && is_digits(fraction)
        && digits.len() + fraction.len() > 0
        && has_exponent_right)
        .then(|| [sign, &digits, point, fraction, exponent].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_readings() {
        for (text, point, comma) in [
            ("1.5", "1.5", ""),
            ("-1,5", "", "-1.5"),
            ("1,234", "1234", "1.234"),
            ("0,125", "", "0.125"),
            ("1.234.567,80", "", "1234567.80"),
            ("1\u{a0}234", "1234", "1234"),
            ("1'234.5", "1234.5", ""),
            ("1,5E+3", "", "1.5E+3"),
            ("12,34,56", "", ""),
            ("€5", "", ""),
            ("-", "", ""),
        ] {
            assert_eq!(
                readings(text, None).map(Option::unwrap_or_default),
                [point, comma],
                "{text}"
            );
        }
    }
}
