//! Kubernetes quantities.

/// Reads a quantity, such as `1500m`, `2Ki` or `1e3`.
pub fn quantity(written: &str) -> Option<f64> {
    let number = written.trim_end_matches(|last: char| last.is_ascii_alphabetic());
    let suffix = &written[number.len()..];
    if let Some(at) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|own| *own == suffix) {
        return Some(number.parse::<f64>().ok()? * 1024f64.powi(at as i32 + 1));
    }
    match ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|own| *own == suffix)? as i32 - 3 {
        0 => number.parse().ok(),
        power => format!("{number}e{}", 3 * power).parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_quantity_is_read() {
        let read = ["99500m", "7", "2Ki", "12e3", "3k", "x", "1Xi"].map(quantity);
        assert_eq!(read, [Some(99.5), Some(7.0), Some(2048.0), Some(12_000.0), Some(3000.0), None, None]);
    }
}
